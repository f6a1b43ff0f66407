// Blocks on their way between the pool and host memory, as plain data.
#pragma once

#include <cstdint>
#include <vector>

#include "base/byte_range.h"

namespace baton {

// One batch. Batches run one after another, in order, and beside steps: no step in flight writes a block that
// a batch names, or reads one that it writes. No two ranges of a batch have the same destination.
struct HostCopies {
  enum class Direction : uint8_t {
    kOffload,  // From the pool to host memory.
    kRestore,  // And back.
  };

  Direction direction = Direction::kOffload;
  std::vector<ByteRange> ranges;
};

// Batches are numbered from 1, so 0 is one that has always finished.
using CopyBatch = uint64_t;

}  // namespace baton
