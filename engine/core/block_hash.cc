#include "engine/core/block_hash.h"

#include <utility>

namespace baton {

BlockKey KeyOf(const BlockHash& hash) {
  BlockKey key = 0;
  for (size_t i = 0; i < sizeof(key); ++i) key = key << 8 | hash[i];
  return key;
}

// No salt can stand for an adapter, since the two roots begin differently.
BlockHash BlockHasher::Root(std::string_view salt, std::string_view adapter) {
  const BlockHash salted = sha256_.Add("salt").Add(salt).Finish();
  return adapter.empty() ? salted : sha256_.Add("lora").AddValues<uint8_t>(salted).Add(adapter).Finish();
}

void BlockHasher::Extend(std::span<const TokenId> tokens, std::optional<int> prompt_length,
                         std::string_view salt, HashChain& chain, std::string_view adapter) {
  for (size_t start = chain.size() * interval_; start + interval_ <= tokens.size(); start += interval_) {
    const BlockHash parent = chain.empty() ? Root(salt, adapter) : chain.back();
    sha256_.Add("link").AddValues<uint8_t>(parent).AddValues(tokens.subspan(start, interval_));
    if (prompt_length && std::cmp_greater(start + interval_, *prompt_length)) {
      sha256_.AddValues<int>({&*prompt_length, 1});
    }
    chain.push_back(sha256_.Finish());
  }
}

}  // namespace baton
