#include "engine/backend/cuda/packed_ops.h"

#include <cstdint>

#include "engine/backend/cuda/packed_matrices.h"
#include "kernels/cuda/packed_product.h"

namespace baton::cuda {

void PackedOps::SurveyLinear(Activation in, const Matrix& weight, const std::optional<Vector>& /*bias*/,
                             Activation /*out*/, Survey& survey) {
  const int64_t reordered = weight.column_order != nullptr ? survey.max_rows() * in.width : 0;
  survey.NeedScratch(kPackedPartialBytes + reordered * int64_t{sizeof(Bf16)});
}

void PackedOps::EnqueueLinear(Activation in, const Matrix& weight, const std::optional<Vector>& bias,
                              Activation out, Pass& pass) {
  PackedProductParams product{.in = Values(in),
                              .weights = PackedWeightsOf(weight),
                              .bias = Values(bias),
                              .out = Values(out),
                              .rows = pass.rows(),
                              .outputs = Stride(out),
                              .scratch = reinterpret_cast<Bf16*>(pass.scratch() + kPackedPartialBytes),
                              .partials = reinterpret_cast<float*>(pass.scratch())};
  const auto launch = [product, &pass](Bf16* gated) mutable {
    product.is_gated = gated != nullptr;
    if (product.is_gated) product.out = gated;
    pass.Run("launching a packed product", LaunchPackedProduct, product);
  };
  pass.Defer(GatableLaunch{out.data, launch});
  if (!CanGatePacked(out.width)) pass.LaunchDeferred();
}

}  // namespace baton::cuda
