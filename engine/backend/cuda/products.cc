#include "engine/backend/cuda/products.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <ranges>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/statusor.h"
#include "base/numbers.h"
#include "base/status.h"
#include "engine/backend/cuda/resources.h"
#include "kernels/cuda/compare_rows.h"
#include "kernels/cuda/few_rows_product.h"
#include "kernels/cuda/fill_random.h"

namespace baton::cuda {
namespace {

using Kind = ProductKernel::Kind;

constexpr int kMinRows = 64;
constexpr int kRowCountsPerDoubling = 16;

// Products up to this size are quick to try and decide the speed of decoding, so they get a wider search.
constexpr int kDecodeRows = 256;
constexpr int kDecodeRuns = 8;
constexpr int kTimedForPrefill = 3;

// What displaces an earlier candidate: more than the noise of a short timing.
constexpr float kClearlyFaster = 0.98F;

absl::Status Enqueue(const ProductKernel& kernel, ProductParams product, const CublasProducts& cublas,
                     Stream stream) {
  if (kernel.kind == Kind::kCublas) {
    product.rows = kernel.cublas_rows;
    return cublas.Run(product, kernel.algorithm);
  }
  const auto launch = kernel.kind == Kind::kFewRows ? LaunchFewRowsProduct : LaunchCanonicalProduct;
  return CudaStatus(launch(product, stream), "launching a product");
}

struct Timed {
  ProductKernel kernel;
  float ms = std::numeric_limits<float>::infinity();
};

// Tries kernels for one shape on probe data.
class Trial {
 public:
  Trial(const CublasProducts& cublas, Stream stream, const ProductUse& use)
      : cublas_(cublas), stream_(stream), use_(use), scratch_(stream.handle) {}

  absl::Status SetUp(const ProductShape& shape) {
    constexpr std::string_view kWhat = "checking matrix products";
    row_bytes_ = shape.outputs * static_cast<int>(shape.out_is_fp32 ? sizeof(float) : sizeof(Bf16));
    ABSL_ASSIGN_OR_RETURN(start_, NewEvent(cudaEventDefault));
    ABSL_ASSIGN_OR_RETURN(end_, NewEvent(cudaEventDefault));
    ABSL_ASSIGN_OR_RETURN(differs_, scratch_.Allocate<int32_t>(1, kWhat));
    ABSL_ASSIGN_OR_RETURN(expected_, scratch_.Allocate<std::byte>(int64_t{kProbeRows} * row_bytes_, kWhat));
    ABSL_ASSIGN_OR_RETURN(Bf16 * weight,
                          scratch_.Allocate<Bf16>(int64_t{shape.outputs} * shape.inputs, kWhat));
    ABSL_ASSIGN_OR_RETURN(Bf16 * bias, scratch_.Allocate<Bf16>(shape.outputs, kWhat));

    // Half of the bias stays zero, because it would drown the rounding errors that the probe is made to show.
    for (const FillRandomParams& fill :
         {FillRandomParams{weight, shape.outputs, shape.inputs, 1, 1, RandomPattern::kProbeWeight},
          FillRandomParams{use_.in, PaddedRows(use_.max_rows), shape.inputs, 1, 2,
                           RandomPattern::kProbeInput},
          FillRandomParams{bias, 1, shape.outputs / 2, 1, 3, RandomPattern::kIndependent}}) {
      ABSL_RETURN_IF_ERROR(Check(LaunchFillRandom(fill, stream_)));
    }
    probe_ = {.in = use_.in,
              .weight = weight,
              .bias = shape.has_bias ? bias : nullptr,
              .out = expected_,
              .out_is_fp32 = shape.out_is_fp32,
              .rows = kProbeRows,
              .inputs = shape.inputs,
              .outputs = shape.outputs};
    return Check(LaunchCanonicalProduct(probe_, stream_));
  }

  // `fastest` is the choice for the next larger row count, if any. It serves fewer rows as well, and is
  // sometimes the best: for few rows of many inputs, cuBLASLt may suggest nothing good that does not split
  // the inputs.
  absl::StatusOr<Timed> FindFastestEqual(int rows, Timed fastest) {
    ProductParams product = probe_;
    product.rows = rows;
    product.out = use_.out;
    ABSL_ASSIGN_OR_RETURN(const std::vector<ProductKernel> candidates, Candidates(product, fastest.kernel));

    int timed = 0;
    for (const ProductKernel& kernel : candidates) {
      ABSL_ASSIGN_OR_RETURN(const bool equal, IsBitEqual(product, kernel));
      if (!equal) continue;
      ABSL_ASSIGN_OR_RETURN(const float ms, Milliseconds(product, kernel));
      // Computing rows that nobody needs has to be clearly faster too.
      const bool wastes_rows = fastest.kernel.cublas_rows > rows;
      if (wastes_rows ? ms * kClearlyFaster < fastest.ms : ms < fastest.ms * kClearlyFaster) {
        fastest = {kernel, ms};
      }
      if (rows > kDecodeRows && ++timed == kTimedForPrefill) break;
    }
    return fastest;
  }

 private:
  static absl::Status Check(cudaError_t error) { return CudaStatus(error, "checking matrix products"); }

  absl::StatusOr<std::vector<ProductKernel>> Candidates(const ProductParams& product,
                                                        const ProductKernel& larger) const {
    if (product.rows <= kMaxFewRows) return std::vector{ProductKernel{Kind::kFewRows}};
    ABSL_ASSIGN_OR_RETURN(auto algorithms, cublas_.Suggest(product));
    if (larger.kind == Kind::kCublas) algorithms.push_back(larger.algorithm);
    std::vector<ProductKernel> kernels;
    kernels.reserve(algorithms.size());
    for (const auto& algorithm : algorithms) kernels.push_back({Kind::kCublas, product.rows, algorithm});
    return kernels;
  }

  absl::StatusOr<bool> IsBitEqual(const ProductParams& product, const ProductKernel& kernel) {
    cudaStream_t stream = stream_.handle;
    // Otherwise the last algorithm's result would stand in for rows that this one fails to write.
    ABSL_RETURN_IF_ERROR(
        Check(cudaMemsetAsync(product.out, 0x7f, int64_t{product.rows} * row_bytes_, stream)));
    ABSL_RETURN_IF_ERROR(Check(cudaMemsetAsync(differs_, 0, sizeof(*differs_), stream)));
    // A candidate may refuse the shape. A failure of the device shows in the next call.
    if (!Enqueue(kernel, product, cublas_, stream_).ok()) return false;
    ABSL_RETURN_IF_ERROR(Check(LaunchCompareRows(
        {product.out, expected_, product.rows, kProbeRows, row_bytes_, differs_}, stream_)));
    int32_t differs = 0;
    ABSL_RETURN_IF_ERROR(
        Check(cudaMemcpyAsync(&differs, differs_, sizeof(differs), cudaMemcpyDeviceToHost, stream)));
    ABSL_RETURN_IF_ERROR(Check(cudaStreamSynchronize(stream)));
    return differs == 0;
  }

  absl::StatusOr<float> Milliseconds(ProductParams product, const ProductKernel& kernel) {
    const int runs = product.rows <= kDecodeRows ? kDecodeRuns : 1;
    ABSL_RETURN_IF_ERROR(Check(cudaEventRecord(start_.get(), stream_.handle)));
    for (int run = 0; run < runs; ++run) {
      product.weight = use_.weights[next_weight_++ % use_.weights.size()];
      ABSL_RETURN_IF_ERROR(Enqueue(kernel, product, cublas_, stream_));
    }
    ABSL_RETURN_IF_ERROR(Check(cudaEventRecord(end_.get(), stream_.handle)));
    ABSL_RETURN_IF_ERROR(Check(cudaEventSynchronize(end_.get())));
    float ms = 0;
    ABSL_RETURN_IF_ERROR(Check(cudaEventElapsedTime(&ms, start_.get(), end_.get())));
    return ms / static_cast<float>(runs);
  }

  const CublasProducts& cublas_;
  Stream stream_;
  const ProductUse& use_;
  DeviceArena scratch_;
  OwnedEvent start_;
  OwnedEvent end_;
  ProductParams probe_;
  std::byte* expected_ = nullptr;
  int32_t* differs_ = nullptr;
  int row_bytes_ = 0;
  size_t next_weight_ = 0;
};

}  // namespace

int PaddedRows(int rows) {
  const auto power_of_two = static_cast<int>(std::bit_floor(static_cast<unsigned>(rows)));
  return RoundUp(rows, std::max(kMinRows, power_of_two / kRowCountsPerDoubling));
}

Products::Products(std::unique_ptr<CublasProducts> cublas, Stream stream)
    : cublas_(std::move(cublas)), stream_(stream) {}

absl::Status Products::Prepare(const ProductShape& shape, const ProductUse& use) {
  Trial trial(*cublas_, stream_, use);
  ABSL_RETURN_IF_ERROR(trial.SetUp(shape));
  std::map<int, ProductKernel>& kernels = kernels_[shape];
  for (int rows = 4; rows <= kMaxFewRows; rows *= 2) kernels[rows] = {};
  for (int rows = kMinRows; rows <= PaddedRows(use.max_rows); rows = PaddedRows(rows + 1)) kernels[rows] = {};

  Timed fastest;
  for (auto& [rows, kernel] : std::views::reverse(kernels)) {
    ABSL_ASSIGN_OR_RETURN(fastest, trial.FindFastestEqual(rows, fastest));
    kernel = fastest.kernel;
  }
  const auto missing =
      std::ranges::count(std::views::values(kernels), Kind::kCanonical, &ProductKernel::kind);
  LOG_IF(WARNING, missing > 0) << "cuBLASLt has no bit-equal algorithm for a " << shape.outputs << " x "
                               << shape.inputs << " matrix at " << missing << " of " << kernels.size()
                               << " row counts; those run on a much slower kernel";
  return CudaStatus(cudaStreamSynchronize(stream_.handle), "checking matrix products");
}

absl::Status Products::Run(const ProductParams& product) const {
  if (product.rows == 0) return absl::OkStatus();
  const auto shape =
      kernels_.find({product.inputs, product.outputs, product.bias != nullptr, product.out_is_fp32});
  if (shape == kernels_.end() || product.rows > shape->second.rbegin()->first) {
    return absl::FailedPreconditionError(absl::StrCat("a product of ", product.rows, " rows with a ",
                                                      product.outputs, " x ", product.inputs,
                                                      " matrix was not prepared at the start"));
  }
  return Enqueue(shape->second.lower_bound(product.rows)->second, product, *cublas_, stream_);
}

}  // namespace baton::cuda
