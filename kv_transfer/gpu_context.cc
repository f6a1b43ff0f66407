#include "kv_transfer/gpu_context.h"

#include <dlfcn.h>

#include <cstdint>

#include "base/status.h"

namespace baton {
namespace {

constexpr unsigned kNonBlockingStream = 1;  // CU_STREAM_NON_BLOCKING

}  // namespace

void* GpuContext::Find(const char* name) const { return dlsym(driver_, name); }

absl::Status GpuContext::ToStatus(int result, std::string_view action) const {
  if (result == 0) return absl::OkStatus();
  const char* name = nullptr;
  if (Try("cuGetErrorName", result, &name) != 0) name = "unknown";
  return absl::InternalError(absl::StrCat(action, " failed with CUDA error ", result, " (", name, ")"));
}

absl::StatusOr<std::unique_ptr<GpuContext>> GpuContext::MakeCurrent(int gpu_index) {
  // Never closed: the driver does not survive being unloaded.
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) {
    return absl::FailedPreconditionError(absl::StrCat("the CUDA driver does not load: ", dlerror()));
  }
  std::unique_ptr<GpuContext> gpu(new GpuContext(driver));
  ABSL_RETURN_IF_ERROR(gpu->Call("cuInit", 0U));
  ABSL_RETURN_IF_ERROR(gpu->Call("cuDeviceGet", &gpu->device_, gpu_index));
  ABSL_RETURN_IF_ERROR(gpu->Call("cuDevicePrimaryCtxRetain", &gpu->context_, gpu->device_));
  ABSL_RETURN_IF_ERROR(gpu->Bind());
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
  return AwaitStream();
}

}  // namespace baton
