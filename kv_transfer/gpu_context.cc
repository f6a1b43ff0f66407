#include "kv_transfer/gpu_context.h"

#include <dlfcn.h>

#include <cstdint>

#include "base/status.h"

namespace baton {
namespace {

constexpr unsigned kNonBlockingStream = 1;  // CU_STREAM_NON_BLOCKING

}  // namespace

template <typename... Arguments>
absl::Status GpuContext::Call(const char* name, Arguments... arguments) const {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver_, name));
  if (function == nullptr) return absl::FailedPreconditionError(absl::StrCat("the CUDA driver lacks ", name));
  const int result = function(arguments...);
  if (result == 0) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(name, " failed with CUDA error ", result));
}

absl::StatusOr<std::unique_ptr<GpuContext>> GpuContext::MakeCurrent(int gpu_index) {
  // Never closed: the driver does not survive being unloaded.
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) {
    return absl::FailedPreconditionError(
        absl::StrCat("the pool is on a GPU, but the CUDA driver does not load: ", dlerror()));
  }
  std::unique_ptr<GpuContext> gpu(new GpuContext(driver));
  ABSL_RETURN_IF_ERROR(gpu->Call("cuInit", 0U));
  ABSL_RETURN_IF_ERROR(gpu->Call("cuDeviceGet", &gpu->device_, gpu_index));
  ABSL_RETURN_IF_ERROR(gpu->Call("cuDevicePrimaryCtxRetain", &gpu->context_, gpu->device_));
  ABSL_RETURN_IF_ERROR(gpu->Call("cuCtxSetCurrent", gpu->context_));
  ABSL_RETURN_IF_ERROR(gpu->Call("cuStreamCreate", &gpu->stream_, kNonBlockingStream));
  return gpu;
}

GpuContext::~GpuContext() {
  if (stream_ != nullptr) Call("cuStreamDestroy_v2", stream_).IgnoreError();
  if (context_ != nullptr) Call("cuDevicePrimaryCtxRelease_v2", device_).IgnoreError();
}

absl::Status GpuContext::CopyToGpu(std::byte* destination, std::span<const std::byte> source) const {
  ABSL_RETURN_IF_ERROR(Call("cuMemcpyHtoDAsync_v2", reinterpret_cast<uintptr_t>(destination), source.data(),
                            source.size(), stream_));
  return Call("cuStreamSynchronize", stream_);
}

}  // namespace baton
