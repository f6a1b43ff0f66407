#include "engine/backend/cuda/product_trial.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <utility>

#include "base/status.h"
#include "engine/backend/cuda/resources.h"
#include "kernels/cuda/canonical_product.h"
#include "kernels/cuda/few_rows_product.h"
#include "kernels/cuda/quantize.h"
#include "kernels/cuda/silu_multiply.h"
#include "kernels/cuda/tiled_product.h"

namespace baton::cuda {
namespace {

// Products up to this size are quick to try and decide the speed of decoding, so they get a wider search.
constexpr int kDecodeRows = 256;
constexpr int kDecodeRuns = 8;
// Large matrices take fewer runs: as many as read this many weights, but two at least.
constexpr int64_t kTimedWeights = 600'000'000;
constexpr int kTimedForPrefill = 3;

// What displaces an earlier candidate: more than the noise of a short timing.
constexpr float kClearlyFaster = 0.98F;

// Of the best tiling's occupancy.
constexpr double kLeastOccupancy = 0.7;

constexpr ProductKernel kCanonical{"canonical", LaunchCanonicalProduct};
constexpr ProductKernel kFewRows{"few rows", LaunchFewRowsProduct};
constexpr ProductKernel kCanonicalFp8{"FP8", LaunchFp8Product};

}  // namespace

// Those that fill the GPU well, the fullest and then the largest first. For a prompt, only the largest.
std::vector<ProductKernel> ProductTrial::SuitableTilings(const ProductParams& product) const {
  std::vector<ProductKernel> kernels;
  if (!stream_.is_hopper) return kernels;
  const auto occupancy = [&](const Tiling& tiling) {
    return tiling.Accepts(product) ? tiling.Occupancy(product, stream_) : 0;
  };
  double best = 0;
  for (const Tiling& tiling : Tilings()) best = std::max(best, occupancy(tiling));
  for (const Tiling& tiling : Tilings()) {
    if (occupancy(tiling) > kLeastOccupancy * best)
      kernels.push_back({.name = tiling.name, .tiling = &tiling});
  }
  std::ranges::reverse(kernels);
  if (product.rows > kDecodeRows && !kernels.empty()) kernels.resize(1);
  std::ranges::stable_sort(kernels, std::greater(), [&](const ProductKernel& kernel) {
    return std::lround(100 * occupancy(*kernel.tiling));
  });
  return kernels;
}

absl::StatusOr<std::vector<ProductKernel>> ProductTrial::Candidates(const ProductParams& product,
                                                                    const ProductKernel& larger) const {
  std::vector<ProductKernel> kernels = SuitableTilings(product);
  // On Hopper it can win a race on its own, but in a model it delays the next product by more than it saves.
  if (!stream_.is_hopper && product.operands == Operands::kBf16 && product.rows <= kMaxFewRows)
    kernels.push_back(kFewRows);
  if (product.rows < kMinCublasRows) return kernels;
  ABSL_ASSIGN_OR_RETURN(auto algorithms, cublas_.Suggest(product, CublasProducts::Splits::kForbidden));
  if (larger.cublas_rows > 0) algorithms.push_back(larger.algorithm);
  // For a prompt, cuBLASLt is a little faster than our tiles, by less than one run can show.
  auto place = product.rows > kDecodeRows ? kernels.begin() : kernels.end();
  for (const auto& algorithm : algorithms)
    place =
        kernels.insert(place, {.name = "cuBLASLt", .cublas_rows = product.rows, .algorithm = algorithm}) + 1;
  return kernels;
}

absl::StatusOr<TimedKernel> ProductTrial::FindFastestEqual(int rows, const TimedKernel& larger) {
  ABSL_ASSIGN_OR_RETURN(const ProductParams product, probe_.ForRows(rows));
  ABSL_ASSIGN_OR_RETURN(const std::vector<ProductKernel> candidates, Candidates(product, larger.kernel));
  // The layout of the input's block scales depends on the padded row count.
  const int least_rows = PaddedRows(rows);
  const bool can_borrow = product.operands == Operands::kFp8Blocks ? larger.kernel.cublas_rows == least_rows
                                                                   : larger.kernel.cublas_rows >= least_rows;
  const TimedKernel fallback{product.operands == Operands::kBf16 ? kCanonical : kCanonicalFp8};
  return Race(product, candidates, can_borrow ? larger : fallback);
}

absl::StatusOr<std::optional<ProductKernel>> ProductTrial::FindFasterGated(int rows, float plain_ms) {
  if (use_.gated == nullptr) return std::nullopt;
  ABSL_ASSIGN_OR_RETURN(ProductParams product, probe_.ForRows(rows));
  product.is_gated = true;
  product.out = use_.gated;
  ABSL_ASSIGN_OR_RETURN(const TimedKernel gated, Race(product, SuitableTilings(product), {}));
  return gated.ms < plain_ms ? std::optional(gated.kernel) : std::nullopt;
}

absl::StatusOr<TimedKernel> ProductTrial::Race(const ProductParams& product,
                                               const std::vector<ProductKernel>& candidates,
                                               TimedKernel fastest) {
  int timed = 0;
  for (const ProductKernel& kernel : candidates) {
    ABSL_ASSIGN_OR_RETURN(const bool equal, probe_.IsPassedBy(product, [&] {
      return kernel.Enqueue(product, cublas_, stream_);
    }));
    if (!equal) continue;
    ABSL_ASSIGN_OR_RETURN(const float ms, Milliseconds(product, kernel));
    // Computing rows that nobody needs has to be clearly faster too.
    const bool wastes_rows = fastest.kernel.cublas_rows > product.rows;
    if (wastes_rows ? ms * kClearlyFaster < fastest.ms : ms < fastest.ms * kClearlyFaster)
      fastest = {kernel, ms};
    if (product.rows > kDecodeRows && ++timed == kTimedForPrefill) break;
  }
  return fastest;
}

// What is left to do before the next product, which is taken to have the same type.
cudaError_t ProductTrial::FinishSwiGlu(const ProductParams& product) const {
  if (use_.gated == nullptr) return cudaSuccess;
  const Fp8Rows quantized = probe_.quantized_gated();
  const bool quantizes = quantized.values != nullptr;
  const int width = product.outputs / 2;
  if (product.is_gated) {
    return quantizes ? LaunchQuantize({use_.gated, quantized, product.rows, width}, stream_) : cudaSuccess;
  }
  return LaunchSiluMultiply({static_cast<const Bf16*>(product.out), quantizes ? nullptr : use_.gated,
                             product.rows, width, quantized},
                            stream_);
}

absl::StatusOr<float> ProductTrial::Milliseconds(ProductParams product, const ProductKernel& kernel) {
  const int64_t enough = kTimedWeights / (int64_t{product.inputs} * product.outputs);
  const int64_t runs = product.rows <= kDecodeRows ? std::clamp<int64_t>(enough, 2, kDecodeRuns) : 1;
  const auto enqueue = [&]() -> absl::Status {
    for (int run = 0; run < runs; ++run) {
      product.weight = use_.weights[next_weight_++ % use_.weights.size()];
      ABSL_RETURN_IF_ERROR(kernel.Enqueue(product, cublas_, stream_));
      ABSL_RETURN_IF_ERROR(CudaStatus(FinishSwiGlu(product), "timing a product"));
    }
    return absl::OkStatus();
  };
  ABSL_ASSIGN_OR_RETURN(const float ms, TimeOnDevice(stream_.handle, enqueue));
  return ms / static_cast<float>(runs);
}

}  // namespace baton::cuda
