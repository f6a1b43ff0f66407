// The little of CUDA that a transport's thread needs. The driver is loaded at run time, so that this folder
// builds and runs without CUDA.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace baton {

// A GPU's primary context, and a stream in it that waits for no other. That is the context of the CUDA
// runtime, however it is linked, and so the pool's.
class GpuContext {
 public:
  // Makes the context current on the calling thread.
  static absl::StatusOr<std::unique_ptr<GpuContext>> MakeCurrent(int gpu_index);

  ~GpuContext();
  GpuContext(const GpuContext&) = delete;
  GpuContext& operator=(const GpuContext&) = delete;

  int device() const { return device_; }
  void* stream() const { return stream_; }

  // Any other thread calls this first.
  absl::Status Bind() const { return Call("cuCtxSetCurrent", context_); }
  absl::Status AwaitStream() const { return Call("cuStreamSynchronize", stream_); }
  // Returns once the bytes are on the GPU.
  absl::Status CopyToGpu(std::byte* destination, std::span<const std::byte> source) const;

  // Calls the driver's function `name`, whose parameters are passed exactly as `arguments` are.
  template <typename... Arguments>
  absl::Status Call(const char* name, Arguments... arguments) const {
    return ToStatus(Try(name, arguments...), name);
  }

  // The same, with the driver's own result.
  template <typename... Arguments>
  int Try(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(Find(name));
    return function == nullptr ? kNotFound : function(arguments...);
  }

  // The runtime numbers its errors as the driver does.
  absl::Status ToStatus(int result, std::string_view action) const;

 private:
  static constexpr int kNotFound = 500;  // CUDA_ERROR_NOT_FOUND

  explicit GpuContext(void* driver) : driver_(driver) {}

  void* Find(const char* name) const;

  void* driver_;
  int device_ = 0;
  void* context_ = nullptr;
  void* stream_ = nullptr;
};

}  // namespace baton
