// The pool of another process on the same GPU, mapped by CUDA IPC and read by a kernel.
//
// Pools on other GPUs are left to UCX. There the link is the limit, and copy engines reach it without taking
// multiprocessors from a step.
#pragma once

#include <array>
#include <cstddef>
#include <deque>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/byte_range.h"
#include "kv_transfer/gpu_context.h"

namespace baton {

// All zeros for a pool that is not exported.
struct PoolExport {
  std::array<char, 16> gpu_uuid{};
  std::array<char, 64> ipc_handle{};

  bool operator==(const PoolExport&) const = default;
};

// Whether this build has the kernel, which needs nvcc.
bool HasGatherKernel();

// Readies this process to map pools and to have its own mapped.
absl::StatusOr<PoolExport> ExportPool(const GpuContext& gpu, std::byte* pool);

// Stays on the thread of `gpu`, which outlives it.
class MappedPool {
 public:
  static absl::StatusOr<std::unique_ptr<MappedPool>> Open(const GpuContext& gpu, const PoolExport& pool);
  // No gather may be in flight. A dead owner's memory is freed only now.
  ~MappedPool();
  MappedPool(const MappedPool&) = delete;
  MappedPool& operator=(const MappedPool&) = delete;

  // After an error, nothing of this gather is in flight.
  absl::Status StartGather(std::span<const ByteRange> ranges, std::byte* destination);
  // Whether the oldest gather has ended. After a yes or an error, the next one is the oldest.
  absl::StatusOr<bool> PollOldest();

 private:
  MappedPool(const GpuContext& gpu, std::byte* base) : gpu_(gpu), base_(base) {}

  const GpuContext& gpu_;
  std::byte* base_;
  std::deque<void*> end_events_;
};

}  // namespace baton
