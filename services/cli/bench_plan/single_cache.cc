#include "services/cli/bench_plan/single_cache.h"

#include <optional>
#include <utility>

#include "absl/log/check.h"

namespace baton::planning {

SingleCache::SingleCache(int block_size, int num_blocks, KvCache::Options options)
    : cache_({{{.tokens_per_block = block_size, .num_blocks = num_blocks}}}, std::move(options)) {}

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
