#include "engine/runtime/device.h"

#include <unistd.h>

#include "absl/log/log.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "engine/backend/cpu/cpu_backend.h"

#ifdef BATON_HAS_CUDA
#include "engine/backend/cuda/cuda_backend.h"
#endif

namespace baton {

#ifndef BATON_HAS_CUDA
namespace {

absl::Status ProbeCuda(int /*gpu_index*/) {
  return absl::FailedPreconditionError("this build has no CUDA back end; build with `./dev build --cuda`");
}

absl::StatusOr<std::unique_ptr<Backend>> CreateCudaBackend(const BackendOptions& options) {
  return ProbeCuda(options.gpu_index);
}

}  // namespace
#endif

bool CudaIsAvailable() { return ProbeCuda(0).ok(); }

absl::StatusOr<Device> ResolveDevice(std::string_view name) {
  if (name == "cpu") return Device{};
  if (name == "auto") {
    const absl::Status probe = ProbeCuda(0);
    // Falling back is a hundred times slower, so it must not be silent on a host that has a GPU.
    if (!probe.ok() && access("/dev/nvidiactl", F_OK) == 0) {
      LOG(WARNING) << "using the CPU although this host has an NVIDIA driver: " << probe.message();
    }
    return Device{.is_gpu = probe.ok()};
  }

  Device device = {.is_gpu = true};
  std::string_view index = name;
  if (name != "cuda" && !(absl::ConsumePrefix(&index, "cuda:") &&
                          absl::SimpleAtoi(index, &device.gpu_index) && device.gpu_index >= 0)) {
    return InvalidArgument("--device is '", name, "' but must be auto, cpu, cuda or cuda:N");
  }
  ABSL_RETURN_IF_ERROR(WithContext(ProbeCuda(device.gpu_index), absl::StrCat("cannot use --device ", name)));
  return device;
}

absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(Device device, BackendOptions options) {
  options.gpu_index = device.gpu_index;
  return device.is_gpu ? CreateCudaBackend(options) : CreateCpuBackend(options);
}

absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(std::string_view device,
                                                       const BackendOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Device resolved, ResolveDevice(device));
  return CreateBackend(resolved, options);
}

}  // namespace baton
