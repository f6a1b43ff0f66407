// CUDA's errors as statuses, and owners of what it hands out.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <type_traits>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/status.h"

namespace baton::cuda {

// `doing` completes "CUDA failed while ...".
absl::Status CudaStatus(cudaError_t error, std::string_view doing);

// Releasing fails only on a device that has failed already, and that error has been reported.
template <auto kRelease>
struct Releaser {
  template <typename T>
  void operator()(T* handle) const {
    kRelease(handle);
  }
};

template <typename Handle, auto kRelease>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

using DeviceBuffer = Owned<std::byte*, cudaFree>;
using PinnedBuffer = Owned<std::byte*, cudaFreeHost>;  // Kernels can use the same address.
using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;
using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;

// `what` names the memory's use in the error.
absl::StatusOr<DeviceBuffer> AllocateOnDevice(uint64_t bytes, std::string_view what);
absl::StatusOr<PinnedBuffer> AllocatePinned(uint64_t bytes, std::string_view what);

// It never waits for the default stream.
absl::StatusOr<OwnedStream> NewStream();
absl::StatusOr<OwnedEvent> NewEvent(unsigned flags = cudaEventDisableTiming);

// The milliseconds that the device spends on what `enqueue` puts in the stream.
absl::StatusOr<float> TimeOnDevice(cudaStream_t stream, absl::FunctionRef<absl::Status()> enqueue);

using OwnedGraph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;
// Records what `enqueue` puts in the stream, in place of running it.
absl::StatusOr<OwnedGraph> CaptureGraph(cudaStream_t stream, absl::FunctionRef<absl::Status()> enqueue);

// Device memory that lives as long as this does. Each array is its own allocation, zeroed on `stream`.
class DeviceArena {
 public:
  explicit DeviceArena(cudaStream_t stream) : stream_(stream) {}

  template <typename T>
  absl::StatusOr<T*> Allocate(uint64_t count, std::string_view what) {
    ABSL_ASSIGN_OR_RETURN(void* data, AllocateBytes(count * sizeof(T), what));
    return static_cast<T*>(data);
  }

  // Waits for the device. Does nothing for null.
  void Free(const void* data);

  uint64_t bytes() const { return bytes_; }

 private:
  absl::StatusOr<void*> AllocateBytes(uint64_t bytes, std::string_view what);

  struct Allocation {
    DeviceBuffer buffer;
    uint64_t bytes = 0;
  };

  cudaStream_t stream_;
  std::map<const void*, Allocation> allocations_;
  uint64_t bytes_ = 0;
};

}  // namespace baton::cuda
