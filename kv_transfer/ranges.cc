#include "kv_transfer/ranges.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"

namespace baton {
namespace {

absl::Status OutsidePool(std::string_view pool, uint64_t offset, uint64_t bytes, uint64_t pool_bytes) {
  return absl::OutOfRangeError(absl::StrCat("a range of ", bytes, " bytes at offset ", offset, " leaves the ",
                                            pool, " pool, which has ", pool_bytes, " bytes"));
}

bool Follows(const ByteRange& second, const ByteRange& first) {
  return second.source_offset == first.source_offset + first.bytes &&
         second.destination_offset == first.destination_offset + first.bytes;
}

}  // namespace

absl::Status CheckRanges(std::span<const ByteRange> ranges, uint64_t source_pool_bytes,
                         uint64_t destination_pool_bytes) {
  for (const ByteRange& range : ranges) {
    if (!LiesInPool(range.source_offset, range.bytes, source_pool_bytes)) {
      return OutsidePool("source", range.source_offset, range.bytes, source_pool_bytes);
    }
    if (!LiesInPool(range.destination_offset, range.bytes, destination_pool_bytes)) {
      return OutsidePool("destination", range.destination_offset, range.bytes, destination_pool_bytes);
    }
  }
  return absl::OkStatus();
}

std::vector<ByteRange> MergeNeighbours(std::vector<ByteRange> ranges) {
  std::ranges::sort(ranges, {}, [](const ByteRange& range) {
    return std::pair(range.source_offset, range.destination_offset);
  });
  std::vector<ByteRange> merged;
  for (const ByteRange& range : ranges) {
    if (range.bytes == 0) continue;
    if (!merged.empty() && Follows(range, merged.back())) {
      merged.back().bytes += range.bytes;
    } else {
      merged.push_back(range);
    }
  }
  return merged;
}

ByteRange TakeFront(std::deque<ByteRange>& ranges, uint64_t max_bytes) {
  ByteRange& front = ranges.front();
  const ByteRange taken{front.source_offset, front.destination_offset, std::min(front.bytes, max_bytes)};
  front.source_offset += taken.bytes;
  front.destination_offset += taken.bytes;
  front.bytes -= taken.bytes;
  if (front.bytes == 0) ranges.pop_front();
  return taken;
}

}  // namespace baton
