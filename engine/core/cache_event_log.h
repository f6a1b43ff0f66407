// Turns the comings and goings of cached blocks into net changes.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/core/cache_events.h"

namespace baton {

// A key is stored while any copy of its block can be found, so a move between tiers is no event.
class CacheEventLog {
 public:
  void AddCopy(BlockKey key) { ++Touch(key).copies; }
  void RemoveCopy(BlockKey key) { --Touch(key).copies; }

  // The changes since the last call, in the order in which their keys were first touched.
  CacheEvents Take();

 private:
  struct Entry {
    int32_t copies = 0;
    bool reported = false;  // As stored.
    bool touched = false;
  };

  Entry& Touch(BlockKey key);

  absl::flat_hash_map<BlockKey, Entry> entries_;
  std::vector<BlockKey> touched_;
};

}  // namespace baton
