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

absl::StatusOr<float> TimeOnDevice(cudaStream_t stream, absl::FunctionRef<absl::Status()> enqueue) {
  const auto check = [](cudaError_t error) { return CudaStatus(error, "timing kernels"); };
  ABSL_ASSIGN_OR_RETURN(const OwnedEvent start, NewEvent(cudaEventDefault));
  ABSL_ASSIGN_OR_RETURN(const OwnedEvent end, NewEvent(cudaEventDefault));
  ABSL_RETURN_IF_ERROR(check(cudaEventRecord(start.get(), stream)));
  ABSL_RETURN_IF_ERROR(enqueue());
  ABSL_RETURN_IF_ERROR(check(cudaEventRecord(end.get(), stream)));
  ABSL_RETURN_IF_ERROR(check(cudaEventSynchronize(end.get())));
  float ms = 0;
  ABSL_RETURN_IF_ERROR(check(cudaEventElapsedTime(&ms, start.get(), end.get())));
  return ms;
}

absl::StatusOr<OwnedGraph> CaptureGraph(cudaStream_t stream, absl::FunctionRef<absl::Status()> enqueue) {
  const auto check = [](cudaError_t error) { return CudaStatus(error, "capturing a graph"); };
  ABSL_RETURN_IF_ERROR(check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal)));
  absl::Status status = enqueue();
  cudaGraph_t captured = nullptr;
  status.Update(check(cudaStreamEndCapture(stream, &captured)));
  const Owned<cudaGraph_t, cudaGraphDestroy> captured_owner(captured);
  ABSL_RETURN_IF_ERROR(status);

  cudaGraphExec_t executable = nullptr;
  ABSL_RETURN_IF_ERROR(check(cudaGraphInstantiate(&executable, captured)));
  OwnedGraph graph(executable);
  ABSL_RETURN_IF_ERROR(check(cudaGraphUpload(executable, stream)));
  return graph;
}

absl::StatusOr<void*> DeviceArena::AllocateBytes(uint64_t bytes, std::string_view what) {
  ABSL_ASSIGN_OR_RETURN(DeviceBuffer buffer, AllocateOnDevice(bytes, what));
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaMemsetAsync(buffer.get(), 0, bytes, stream_), "zeroing new memory"));
  bytes_ += bytes;
  void* data = buffer.get();
  allocations_[data] = {std::move(buffer), bytes};
  return data;
}

void DeviceArena::Free(const void* data) {
  if (const auto freed = allocations_.extract(data)) {
    cudaStreamSynchronize(stream_);  // A failure shows in the next call.
    bytes_ -= freed.mapped().bytes;
  }
}

}  // namespace baton::cuda
