#include "services/cli/bench_plan/single_cache.h"

#include <optional>

#include "absl/log/check.h"
#include "services/cli/bench_plan/simulated_worker.h"

namespace baton::planning {
namespace {

KvCache::Options InOneTier(KvCache::Options options) {
  options.host_tokens = 0;
  return options;
}

}  // namespace

SingleCache::SingleCache(const WorkerSettings& worker, int workers)
    : cache_({{{.tokens_per_block = worker.block_size, .num_blocks = workers * NumBlocksWithHost(worker)}}},
             InOneTier(CacheOptions(worker))) {}

int SingleCache::Serve(std::span<const TokenId> tokens, int prompt_length) {
  const int length = static_cast<int>(tokens.size());
  HashChain chain;
  cache_.Hash(tokens, prompt_length, /*salt=*/"", chain);
  const int cached = cache_.CachedTokens(chain, length - 1);
  std::optional<SequenceBlocks> blocks =
      cache_.Reserve(chain, {.first_position = cached, .reusable_tokens = cached, .positions = length});
  CHECK(blocks);
  cache_.Advance(*blocks, chain, length);
  return cached;
}

}  // namespace baton::planning
