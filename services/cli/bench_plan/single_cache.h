// The yardstick for routing: one prefix cache that every prompt passes through, in no time.
#pragma once

#include <cstdint>
#include <span>

#include "engine/core/kv_cache.h"

namespace baton::planning {

class SingleCache {
 public:
  SingleCache(int block_size, int num_blocks, KvCache::Options options);

  // Keeps `tokens`, which fit in the cache, and returns how many of them it had. As on a worker, the last one
  // never counts.
  int Serve(std::span<const TokenId> tokens, int prompt_length);

 private:
  KvCache cache_;
};

}  // namespace baton::planning
