// Names a block by everything that its KV depends on. Workers and routers must agree on it.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/ids.h"
#include "base/sha256.h"
#include "engine/core/cache_events.h"

namespace baton {

using BlockHash = Sha256::Digest;

// Element i is the hash of a sequence's first i + 1 intervals.
using HashChain = std::vector<BlockHash>;

BlockKey KeyOf(const BlockHash& hash);

class BlockHasher {
 public:
  explicit BlockHasher(int interval_tokens) : interval_(interval_tokens) {}

  int interval_tokens() const { return interval_; }

  // Extends `chain` to cover the whole intervals of `tokens`. Those that reach beyond `prompt_length`, if it
  // is given, also hash it. `adapter` is as in Request.
  void Extend(std::span<const TokenId> tokens, std::optional<int> prompt_length, std::string_view salt,
              HashChain& chain, std::string_view adapter = {});

 private:
  BlockHash Root(std::string_view salt, std::string_view adapter);

  int interval_;
  Sha256 sha256_;
};

}  // namespace baton
