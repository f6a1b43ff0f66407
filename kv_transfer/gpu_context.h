// The little of CUDA that a transport's thread needs. The driver is loaded at run time, so that this folder
// builds and runs without CUDA.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace baton {

class GpuContext {
 public:
  // Makes the GPU's primary context current on the calling thread. That is the context of the CUDA runtime,
  // however it is linked, and so the pool's. The object stays on that thread.
  static absl::StatusOr<std::unique_ptr<GpuContext>> MakeCurrent(int gpu_index);

  ~GpuContext();
  GpuContext(const GpuContext&) = delete;
  GpuContext& operator=(const GpuContext&) = delete;

  // Returns once the bytes are on the GPU, having waited for no stream but its own.
  absl::Status CopyToGpu(std::byte* destination, std::span<const std::byte> source) const;

 private:
  explicit GpuContext(void* driver) : driver_(driver) {}

  // Calls the driver's function `name`, whose parameters have exactly the types of `arguments`.
  template <typename... Arguments>
  absl::Status Call(const char* name, Arguments... arguments) const;

  void* driver_;
  int device_ = 0;
  void* context_ = nullptr;
  void* stream_ = nullptr;
};

}  // namespace baton
