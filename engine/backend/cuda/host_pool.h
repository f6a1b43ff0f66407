// The pinned memory of the host tier, and the copies between it and the pool.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/backend/cuda/resources.h"
#include "engine/core/host_copies.h"

namespace baton::cuda {

// Copies run on the copy engines, from a stream of their own, so they launch no kernel and no step waits for
// them.
class HostPool {
 public:
  static absl::StatusOr<HostPool> Create(uint64_t bytes);

  // Blocks until the batch has finished.
  absl::Status Copy(const HostCopies& copies, std::byte* pool) const;

 private:
  PinnedBuffer memory_;
  OwnedStream stream_;
  OwnedEvent finished_;
};

}  // namespace baton::cuda
