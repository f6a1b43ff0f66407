// Copies whole KV blocks within the pool.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/types.h"

namespace baton::cuda {

// Offsets into the pool. All three are multiples of 16.
struct PoolCopy {
  uint64_t source = 0;
  uint64_t destination = 0;
  uint64_t bytes = 0;
};

struct CopyBlocksParams {
  std::byte* pool = nullptr;
  const PoolCopy* copies = nullptr;  // No destination overlaps another copy's source or destination.
  int num_copies = 0;
};

// It has finished before the next kernel starts.
cudaError_t LaunchCopyBlocks(const CopyBlocksParams& params, Stream stream);

}  // namespace baton::cuda
