#include "engine/backend/cuda/gpu.h"

#include <cuda_runtime_api.h>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "engine/backend/cuda/resources.h"

namespace baton::cuda {
namespace {

constexpr int kOldestArchitecture = 80;

template <typename... Pieces>
absl::Status Unusable(const Pieces&... pieces) {
  return absl::FailedPreconditionError(absl::StrCat(pieces...));
}

absl::Status CheckDriver() {
  constexpr int kMajor = 1000;  // In CUDA's version numbers.
  int version = 0;
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaDriverGetVersion(&version), "looking for the NVIDIA driver"));
  if (version == 0) return Unusable("no NVIDIA driver is installed (libcuda.so.1 was not found)");
  if (version / kMajor < CUDART_VERSION / kMajor) {
    return Unusable("the NVIDIA driver supports CUDA ", version / kMajor, " but this build needs CUDA ",
                    CUDART_VERSION / kMajor, "; upgrade the driver");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Gpu> FindGpu(int index) {
  ABSL_RETURN_IF_ERROR(CheckDriver());
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    return Unusable("no GPU is usable (", cudaGetErrorString(error),
                    "); check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  if (index < 0 || index >= count) {
    return Unusable("there is no GPU ", index, ": this process sees ", count, ", numbered from 0");
  }
  cudaDeviceProp properties{};
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaGetDeviceProperties(&properties, index), "describing the GPU"));
  Gpu gpu{.index = index,
          .name = properties.name,
          .architecture = properties.major * 10 + properties.minor,
          .multiprocessors = properties.multiProcessorCount};
  if (gpu.architecture < kOldestArchitecture) {
    return Unusable("GPU ", index, " (", gpu.name, ") has compute capability ", properties.major, ".",
                    properties.minor, " but bf16 kernels need 8.0 or later");
  }
  return gpu;
}

}  // namespace baton::cuda
