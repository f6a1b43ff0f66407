// A pool of just the workload's blocks, in host or GPU memory.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/byte_range.h"
#include "kv_transfer/gpu_context.h"
#include "kv_transfer/transport.h"
#include "services/bench_transfer/workload.h"

namespace baton::bench {

// Every block, each to a random place, and no two that could be merged. The same in every process.
std::vector<ByteRange> ShuffledBlocks(const Workload& workload);

// Stays on one thread.
class Pool {
 public:
  static absl::StatusOr<std::unique_ptr<Pool>> Allocate(const Workload& workload, bool on_gpu);
  ~Pool();
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  PoolMemory memory() const { return memory_; }

  // With random bytes that depend only on their offset.
  absl::Status Fill();
  absl::Status Clear();
  // DataLoss unless the ranges have been copied here from a pool that was filled.
  absl::Status Verify(std::span<const ByteRange> ranges) const;

  // Copies the whole of `source` in one operation, `times` times, and waits.
  absl::Status CopyFrom(const Pool& source, int times);

 private:
  Pool() = default;

  // Only enqueues the copy, on a GPU.
  absl::Status Copy(void* destination, const void* source, size_t bytes) const;
  absl::Status Await() const;

  std::unique_ptr<GpuContext> gpu_;  // Null for host memory.
  PoolMemory memory_;
};

}  // namespace baton::bench
