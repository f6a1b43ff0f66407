// The changes to a worker's cache that one router has yet to hear of.
#pragma once

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "engine/core/cache_events.h"
#include "services/common/wire.h"

namespace baton {

class CacheFeed {
 public:
  void Add(const CacheEvents& events);

  // The first message is news even if it is empty: it tells the router to start afresh.
  bool has_news() const { return sequence_ == 0 || !changes_.empty(); }
  // The next message. It is of bounded size, and so may leave some news.
  wire::CacheEvents Take();

 private:
  absl::flat_hash_map<BlockKey, bool> changes_;  // Whether the block is now stored.
  uint64_t sequence_ = 0;
};

}  // namespace baton
