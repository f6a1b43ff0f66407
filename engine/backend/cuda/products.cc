#include "engine/backend/cuda/products.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

#include "absl/log/log.h"
#include "base/numbers.h"
#include "base/status.h"
#include "engine/backend/cuda/product_probe.h"
#include "engine/backend/cuda/product_trial.h"
#include "engine/backend/cuda/resources.h"
#include "kernels/cuda/canonical_product.h"
#include "kernels/cuda/few_rows_product.h"

namespace baton::cuda {
namespace {

constexpr int kRowCountsPerDoubling = 16;

}  // namespace

int PaddedRows(int rows) {
  const auto power_of_two = static_cast<int>(std::bit_floor(static_cast<unsigned>(rows)));
  return RoundUp(rows, std::max(kMinCublasRows, power_of_two / kRowCountsPerDoubling));
}

Products::Products(std::unique_ptr<CublasProducts> cublas, Stream stream)
    : cublas_(std::move(cublas)), stream_(stream) {}

absl::Status Products::Prepare(const ProductShape& shape, const ProductUse& use) {
  ABSL_ASSIGN_OR_RETURN(const auto probe, ProductProbe::Create(shape, use, stream_));
  ProductTrial trial(*cublas_, stream_, use, *probe);
  std::map<int, Choice>& choices = choices_[shape];
  for (int rows = 4; rows <= kMaxFewRows; rows *= 2) choices[rows] = {};
  // Every thread block reads all of the input, so rows of padding cost time.
  choices[(kMaxFewRows + kMinCublasRows) / 2] = {};
  for (int rows = kMinCublasRows; rows <= PaddedRows(use.max_rows); rows = PaddedRows(rows + 1))
    choices[rows] = {};

  TimedKernel plain;
  int missing = 0;
  for (auto& [rows, choice] : std::views::reverse(choices)) {
    ABSL_ASSIGN_OR_RETURN(plain, trial.FindFastestEqual(rows, plain));
    choice.plain = plain.kernel;
    if (plain.kernel.launch == LaunchCanonicalProduct) ++missing;
    ABSL_ASSIGN_OR_RETURN(choice.gated, trial.FindFasterGated(rows, plain.ms));
  }
  LOG_IF(WARNING, missing > 0) << "cuBLASLt has no bit-equal algorithm for a " << shape.outputs << " x "
                               << shape.inputs << " matrix at " << missing << " of " << choices.size()
                               << " row counts; those run on a much slower kernel";
  return CudaStatus(cudaStreamSynchronize(stream_.handle), "checking matrix products");
}

const Products::Choice* Products::Find(const ProductParams& product) const {
  const auto shape = choices_.find(
      {product.inputs, product.outputs, product.bias != nullptr, product.out_is_fp32, product.operands});
  if (shape == choices_.end() || product.rows > shape->second.rbegin()->first) return nullptr;
  return &shape->second.lower_bound(product.rows)->second;
}

bool Products::ShouldGate(const ProductParams& product) const {
  const Choice* choice = Find(product);
  return choice != nullptr && choice->gated.has_value();
}

absl::StatusOr<const ProductKernel*> Products::KernelFor(const ProductParams& product) const {
  if (const Choice* choice = Find(product)) {
    if (!product.is_gated) return &choice->plain;
    if (choice->gated) return &*choice->gated;
  }
  return absl::FailedPreconditionError(absl::StrCat("a product of ", product.rows, " rows with a ",
                                                    product.outputs, " x ", product.inputs,
                                                    " matrix was not prepared at the start"));
}

absl::Status Products::Run(const ProductParams& product) const {
  if (product.rows == 0) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const ProductKernel* kernel, KernelFor(product));
  return kernel->Enqueue(product, *cublas_, stream_);
}

absl::Status ProductKernel::Enqueue(ProductParams product, const CublasProducts& cublas,
                                    Stream stream) const {
  if (launch != nullptr) return CudaStatus(launch(product, stream), "launching a product");
  if (tiling != nullptr)
    return CudaStatus(LaunchTiledProduct(*tiling, product, stream), "launching a product");
  product.rows = cublas_rows;
  return cublas.Run(product, algorithm);
}

}  // namespace baton::cuda
