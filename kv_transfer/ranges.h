// What every transport does to a pull's ranges before it moves them.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "base/byte_range.h"

namespace baton {

// Whether `bytes` at `offset` lie in a pool of `pool_bytes`. Does not overflow.
constexpr bool LiesInPool(uint64_t offset, uint64_t bytes, uint64_t pool_bytes) {
  return offset <= pool_bytes && bytes <= pool_bytes - offset;
}

// OutOfRange, naming the first range that leaves either pool.
absl::Status CheckRanges(std::span<const ByteRange> ranges, uint64_t source_pool_bytes,
                         uint64_t destination_pool_bytes);

// The same copy in fewer operations: sorted by source, without empty ranges, and with those joined that are
// neighbours on both sides. The ranges have passed CheckRanges.
std::vector<ByteRange> MergeNeighbours(std::vector<ByteRange> ranges);

// Takes at most `max_bytes` from the first of `ranges`.
ByteRange TakeFront(std::deque<ByteRange>& ranges, uint64_t max_bytes);

}  // namespace baton
