// Copies scattered ranges from one pool to another in a few launches. A copy operation for each range would
// cost about as much to start as a block takes to move.
#pragma once

#include <cstddef>
#include <span>

#include "base/byte_range.h"

namespace baton::cuda {

// Both return a cudaError_t, and use the calling thread's context.

// CUDA would otherwise load the kernel at its first launch, which may synchronise the device.
int LoadGather();

// Only enqueues work on `stream`. Ranges may have any size and alignment, but only those that start on 16
// bytes in both pools are fast.
int LaunchGather(const std::byte* source, std::byte* destination, std::span<const ByteRange> ranges,
                 void* stream);

}  // namespace baton::cuda
