#include "engine/backend/cuda/products.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <ranges>
#include <utility>

#include "absl/log/log.h"
#include "base/numbers.h"
#include "base/status.h"
#include "engine/backend/cuda/product_probe.h"
#include "engine/backend/cuda/resources.h"
#include "kernels/cuda/canonical_product.h"
#include "kernels/cuda/few_rows_product.h"
#include "kernels/cuda/fp8_product.h"

namespace baton::cuda {
namespace {

constexpr int kMinRows = 64;
constexpr int kRowCountsPerDoubling = 16;

// Products up to this size are quick to try and decide the speed of decoding, so they get a wider search.
constexpr int kDecodeRows = 256;
constexpr int kDecodeRuns = 8;
constexpr int kTimedForPrefill = 3;

// What displaces an earlier candidate: more than the noise of a short timing.
constexpr float kClearlyFaster = 0.98F;

constexpr ProductKernel kCanonical{"canonical", LaunchCanonicalProduct};
constexpr ProductKernel kFewRows{"few rows", LaunchFewRowsProduct};
constexpr ProductKernel kCanonicalFp8{"FP8", LaunchFp8Product};

std::vector<ProductKernel> OwnKernels(const ProductParams& product) {
  std::vector<ProductKernel> kernels;
  if (product.operands == Operands::kBf16) {
    if (product.rows <= kMaxFewRows) kernels.push_back(kFewRows);
    return kernels;
  }
  for (const Fp8Tiling& tiling : product.rows <= kDecodeRows ? Fp8Tilings() : Fp8Tilings().last(1)) {
    const bool suits = tiling.tile_rows <= PaddedRows(product.rows) && 2 * tiling.tile_rows >= product.rows;
    if (suits || product.rows > kDecodeRows) kernels.push_back({tiling.name, tiling.launch});
  }
  return kernels;
}

absl::Status Enqueue(const ProductKernel& kernel, ProductParams product, const CublasProducts& cublas,
                     Stream stream) {
  if (kernel.launch != nullptr) return CudaStatus(kernel.launch(product, stream), "launching a product");
  product.rows = kernel.cublas_rows;
  return cublas.Run(product, kernel.algorithm);
}

struct Timed {
  ProductKernel kernel;
  float ms = std::numeric_limits<float>::infinity();
};

// Tries kernels for one shape.
class Trial {
 public:
  Trial(const CublasProducts& cublas, Stream stream, const ProductUse& use, ProductProbe& probe)
      : cublas_(cublas), stream_(stream), use_(use), probe_(probe) {}

  // `larger` is the choice for the next larger row count. If cuBLASLt's, it serves fewer rows as well, and is
  // sometimes the best: for few rows of many inputs, cuBLASLt may suggest nothing good that does not split
  // the inputs.
  absl::StatusOr<Timed> FindFastestEqual(int rows, const Timed& larger) {
    ABSL_ASSIGN_OR_RETURN(const ProductParams product, probe_.ForRows(rows));
    ABSL_ASSIGN_OR_RETURN(const std::vector<ProductKernel> candidates, Candidates(product, larger.kernel));
    // The layout of the input's block scales depends on the padded row count.
    const int least_rows = PaddedRows(rows);
    const bool can_borrow = product.operands == Operands::kFp8Blocks
                                ? larger.kernel.cublas_rows == least_rows
                                : larger.kernel.cublas_rows >= least_rows;
    Timed fastest =
        can_borrow ? larger : Timed{product.operands == Operands::kBf16 ? kCanonical : kCanonicalFp8};

    int timed = 0;
    for (const ProductKernel& kernel : candidates) {
      ABSL_ASSIGN_OR_RETURN(const bool equal, probe_.IsPassedBy(product, [&] {
        return Enqueue(kernel, product, cublas_, stream_);
      }));
      if (!equal) continue;
      ABSL_ASSIGN_OR_RETURN(const float ms, Milliseconds(product, kernel));
      // Computing rows that nobody needs has to be clearly faster too.
      const bool wastes_rows = fastest.kernel.cublas_rows > rows;
      if (wastes_rows ? ms * kClearlyFaster < fastest.ms : ms < fastest.ms * kClearlyFaster)
        fastest = {kernel, ms};
      if (rows > kDecodeRows && ++timed == kTimedForPrefill) break;
    }
    return fastest;
  }

 private:
  absl::StatusOr<std::vector<ProductKernel>> Candidates(const ProductParams& product,
                                                        const ProductKernel& larger) const {
    std::vector<ProductKernel> kernels = OwnKernels(product);
    if (product.rows < kMinRows) return kernels;
    ABSL_ASSIGN_OR_RETURN(auto algorithms, cublas_.Suggest(product, CublasProducts::Splits::kForbidden));
    if (larger.cublas_rows > 0) algorithms.push_back(larger.algorithm);
    for (const auto& algorithm : algorithms)
      kernels.push_back({"cuBLASLt", nullptr, product.rows, algorithm});
    return kernels;
  }

  absl::StatusOr<float> Milliseconds(ProductParams product, const ProductKernel& kernel) {
    const int runs = product.rows <= kDecodeRows ? kDecodeRuns : 1;
    ABSL_ASSIGN_OR_RETURN(const float ms, TimeOnDevice(stream_.handle, [&]() -> absl::Status {
                            for (int run = 0; run < runs; ++run) {
                              product.weight = use_.weights[next_weight_++ % use_.weights.size()];
                              ABSL_RETURN_IF_ERROR(Enqueue(kernel, product, cublas_, stream_));
                            }
                            return absl::OkStatus();
                          }));
    return ms / static_cast<float>(runs);
  }

  const CublasProducts& cublas_;
  Stream stream_;
  const ProductUse& use_;
  ProductProbe& probe_;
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
  ABSL_ASSIGN_OR_RETURN(const auto probe, ProductProbe::Create(shape, use, stream_));
  Trial trial(*cublas_, stream_, use, *probe);
  std::map<int, ProductKernel>& kernels = kernels_[shape];
  for (int rows = 4; rows <= kMaxFewRows; rows *= 2) kernels[rows] = {};
  for (int rows = kMinRows; rows <= PaddedRows(use.max_rows); rows = PaddedRows(rows + 1)) kernels[rows] = {};

  Timed fastest;
  for (auto& [rows, kernel] : std::views::reverse(kernels)) {
    ABSL_ASSIGN_OR_RETURN(fastest, trial.FindFastestEqual(rows, fastest));
    kernel = fastest.kernel;
  }
  const auto missing = std::ranges::count(std::views::values(kernels), kCanonical.name, &ProductKernel::name);
  LOG_IF(WARNING, missing > 0) << "cuBLASLt has no bit-equal algorithm for a " << shape.outputs << " x "
                               << shape.inputs << " matrix at " << missing << " of " << kernels.size()
                               << " row counts; those run on a much slower kernel";
  return CudaStatus(cudaStreamSynchronize(stream_.handle), "checking matrix products");
}

absl::StatusOr<const ProductKernel*> Products::KernelFor(const ProductParams& product) const {
  const auto shape = kernels_.find(
      {product.inputs, product.outputs, product.bias != nullptr, product.out_is_fp32, product.operands});
  if (shape == kernels_.end() || product.rows > shape->second.rbegin()->first) {
    return absl::FailedPreconditionError(absl::StrCat("a product of ", product.rows, " rows with a ",
                                                      product.outputs, " x ", product.inputs,
                                                      " matrix was not prepared at the start"));
  }
  return &shape->second.lower_bound(product.rows)->second;
}

absl::Status Products::Run(const ProductParams& product) const {
  if (product.rows == 0) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const ProductKernel* kernel, KernelFor(product));
  return Enqueue(*kernel, product, *cublas_, stream_);
}

}  // namespace baton::cuda
