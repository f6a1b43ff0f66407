// The yardstick for routing: one prefix cache that every prompt passes through, in no time.
#pragma once

#include <span>

#include "engine/core/kv_cache.h"
#include "services/cli/bench_plan/costs.h"

namespace baton::planning {

class SingleCache {
 public:
  // As large as the pools and the host tiers of so many workers.
  SingleCache(const WorkerSettings& worker, int workers);

  // Keeps `tokens`, which fit in the cache, and returns how many of them it had. As on a worker, the last one
  // never counts.
  int Serve(std::span<const TokenId> tokens, int prompt_length);

 private:
  KvCache cache_;
};

}  // namespace baton::planning
