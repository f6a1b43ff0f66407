#include "engine/backend/cuda/host_pool.h"

#include "base/status.h"

namespace baton::cuda {

absl::StatusOr<HostPool> HostPool::Create(uint64_t bytes) {
  HostPool host;
  ABSL_ASSIGN_OR_RETURN(host.memory_, AllocatePinned(bytes, "--kv-offloading-size"));
  ABSL_ASSIGN_OR_RETURN(host.stream_, NewStream());
  // Waiting sleeps: the thread that waits for steps spins already.
  ABSL_ASSIGN_OR_RETURN(host.finished_, NewEvent(cudaEventDisableTiming | cudaEventBlockingSync));
  return host;
}

absl::Status HostPool::Copy(const HostCopies& copies, std::byte* pool) const {
  const bool offloads = copies.direction == HostCopies::Direction::kOffload;
  const std::byte* source = offloads ? pool : memory_.get();
  std::byte* destination = offloads ? memory_.get() : pool;
  const cudaMemcpyKind kind = offloads ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice;
  const auto check = [&](cudaError_t error) {
    return CudaStatus(error, offloads ? "copying KV to host memory" : "copying KV from host memory");
  };

  for (const ByteRange& range : copies.ranges) {
    ABSL_RETURN_IF_ERROR(
        check(cudaMemcpyAsync(destination + range.destination_offset, source + range.source_offset,
                              range.bytes, kind, stream_.get())));
  }
  ABSL_RETURN_IF_ERROR(check(cudaEventRecord(finished_.get(), stream_.get())));
  return check(cudaEventSynchronize(finished_.get()));
}

}  // namespace baton::cuda
