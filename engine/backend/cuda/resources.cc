#include "engine/backend/cuda/resources.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/numbers.h"

namespace baton::cuda {

absl::Status CudaStatus(cudaError_t error, std::string_view doing) {
  if (error == cudaSuccess) return absl::OkStatus();
  return {
      error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted : absl::StatusCode::kInternal,
      absl::StrCat("CUDA failed while ", doing, ": ", cudaGetErrorString(error), " (",
                   cudaGetErrorName(error), ")")};
}

absl::StatusOr<DeviceBuffer> AllocateOnDevice(uint64_t bytes, std::string_view what) {
  void* data = nullptr;
  const cudaError_t error = cudaMalloc(&data, std::max<uint64_t>(bytes, 1));
  size_t free = 0;
  size_t total = 0;
  if (error == cudaErrorMemoryAllocation && cudaMemGetInfo(&free, &total) == cudaSuccess) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "cannot allocate ", HumanBytes(bytes), " of GPU memory for ", what, ": ", HumanBytes(free), " of ",
        HumanBytes(total),
        " is free; use a smaller model, lower --kv-cache-tokens or --max-num-batched-tokens, or stop "
        "other programs on this GPU"));
  }
  ABSL_RETURN_IF_ERROR(CudaStatus(error, absl::StrCat("allocating ", HumanBytes(bytes), " for ", what)));
  return DeviceBuffer(static_cast<std::byte*>(data));
}

absl::StatusOr<PinnedBuffer> AllocatePinned(uint64_t bytes, std::string_view what) {
  void* data = nullptr;
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaMallocHost(&data, std::max<uint64_t>(bytes, 1)),
                                  absl::StrCat("pinning ", HumanBytes(bytes), " of host memory for ", what)));
  return PinnedBuffer(static_cast<std::byte*>(data));
}

absl::StatusOr<OwnedStream> NewStream() {
  cudaStream_t stream = nullptr;
  ABSL_RETURN_IF_ERROR(
      CudaStatus(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream"));
  return OwnedStream(stream);
}

absl::StatusOr<OwnedEvent> NewEvent(unsigned flags) {
  cudaEvent_t event = nullptr;
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaEventCreateWithFlags(&event, flags), "creating an event"));
  return OwnedEvent(event);
}

absl::StatusOr<void*> DeviceArena::AllocateBytes(uint64_t bytes, std::string_view what) {
  ABSL_ASSIGN_OR_RETURN(DeviceBuffer buffer, AllocateOnDevice(bytes, what));
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaMemsetAsync(buffer.get(), 0, bytes, stream_), "zeroing new memory"));
  bytes_ += bytes;
  return buffers_.emplace_back(std::move(buffer)).get();
}

}  // namespace baton::cuda
