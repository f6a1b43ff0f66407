#include "engine/core/block_hash.h"

#include <utility>

namespace baton {

BlockKey KeyOf(const BlockHash& hash) {
  BlockKey key = 0;
  for (size_t i = 0; i < sizeof(key); ++i) key = key << 8 | hash[i];
  return key;
}

void BlockHasher::Extend(std::span<const TokenId> tokens, std::optional<int> prompt_length,
                         std::string_view salt, HashChain& chain) {
  for (size_t start = chain.size() * interval_; start + interval_ <= tokens.size(); start += interval_) {
    const BlockHash parent = chain.empty() ? sha256_.Add("salt").Add(salt).Finish() : chain.back();
    sha256_.Add("link").AddValues<uint8_t>(parent).AddValues(tokens.subspan(start, interval_));
    if (prompt_length && std::cmp_greater(start + interval_, *prompt_length)) {
      sha256_.AddValues<int>({&*prompt_length, 1});
    }
    chain.push_back(sha256_.Finish());
  }
}

}  // namespace baton
