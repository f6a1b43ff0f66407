#pragma once

#include <cstdint>

namespace baton {

// Bytes to copy from one worker's pool to another's, as offsets from the start of each.
struct ByteRange {
  uint64_t source_offset = 0;
  uint64_t destination_offset = 0;
  uint64_t bytes = 0;

  bool operator==(const ByteRange&) const = default;
};

}  // namespace baton
