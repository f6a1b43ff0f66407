// Chooses a back end by --device. The only place that knows which back ends were built.
#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"

namespace baton {

// Whether this build has the CUDA back end, and this host a GPU that it can use.
bool CudaIsAvailable();

struct Device {
  bool is_gpu = false;
  int gpu_index = 0;
};

// What "auto", "cpu", "cuda" or "cuda:N" means on this host, or why it cannot be used.
absl::StatusOr<Device> ResolveDevice(std::string_view name);

// These set options.gpu_index.
absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(Device device, BackendOptions options);
absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(std::string_view device,
                                                       const BackendOptions& options);

}  // namespace baton
