// Matrix products through cuBLASLt, with an algorithm that the caller names.
#pragma once

#include <cublasLt.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/backend/cuda/cublas_library.h"
#include "engine/backend/cuda/resources.h"
#include "kernels/cuda/product.h"

namespace baton::cuda {

// Every matrix starts on 256 bytes.
class CublasProducts {
 public:
  using Algorithm = cublasLtMatmulAlgo_t;

  static absl::StatusOr<std::unique_ptr<CublasProducts>> Create(DeviceArena& arena, cudaStream_t stream);

  // Whether an algorithm may divide the inputs among thread blocks, which changes the order of additions.
  enum class Splits : uint8_t { kForbidden, kAllowed };

  // In cuBLASLt's order of preference. May be empty.
  absl::StatusOr<std::vector<Algorithm>> Suggest(const ProductParams& product, Splits splits) const;

  absl::Status Run(const ProductParams& product, const Algorithm& algorithm) const;

 private:
  struct Descriptors;
  using Handle = std::unique_ptr<cublasLtContext, decltype(&cublasLtDestroy)>;

  CublasProducts(const CublasLibrary& library, Handle handle, void* workspace, cudaStream_t stream);

  absl::Status Describe(const ProductParams& product, Descriptors& descriptors) const;

  const CublasLibrary& library_;
  Handle handle_;
  void* workspace_;
  cudaStream_t stream_;
};

}  // namespace baton::cuda
