#include "services/router/dispatch/prefix_index.h"

#include <algorithm>
#include <optional>

#include "engine/core/block_hash.h"

namespace baton::router {

PromptKeys HashPrompt(const Request& request, int block_size) {
  PromptKeys result = {.block_size = block_size};
  // Positions whose logits are needed are computed whatever is cached: the last, or with logprobs all.
  if (block_size <= 0 || request.prompt.empty() || request.sampling.prompt_logprobs) return result;
  HashChain chain;
  BlockHasher(block_size)
      .Extend(std::span(request.prompt).first(request.prompt.size() - 1), std::nullopt, request.cache_salt,
              chain, request.adapter);
  result.keys.resize(chain.size());
  std::ranges::transform(chain, result.keys.begin(), KeyOf);
  return result;
}

void PrefixIndex::Apply(int slot, const CacheEvents& events) {
  Holdings& holdings = HoldingsOf(slot);
  for (const BlockKey key : events.removed) {
    const auto holding = holdings.find(key);
    if (holding == holdings.end()) continue;
    holding->second.reported = false;
    DropIfUnused(slot, holding);
  }
  for (const BlockKey key : events.stored) {
    if (Holding* holding = Hold(slot, key)) holding->reported = true;
  }
}

void PrefixIndex::Clear(int slot) {
  Holdings& holdings = HoldingsOf(slot);
  for (auto holding = holdings.begin(); holding != holdings.end();) {
    holding->second.reported = false;
    DropIfUnused(slot, holding++);
  }
  holdings.rehash(0);
}

int PrefixIndex::Claim(int slot, std::span<const BlockKey> keys) {
  const Holdings& holdings = HoldingsOf(slot);
  for (const BlockKey key : keys) holdings.prefetch(key);
  int claimed = 0;
  for (const BlockKey key : keys) {
    Holding* holding = Hold(slot, key);
    if (holding == nullptr) break;
    ++holding->claims;
    ++blocks_.at(key).claims;
    ++claimed;
  }
  return claimed;
}

void PrefixIndex::Release(int slot, std::span<const BlockKey> keys) {
  Holdings& holdings = HoldingsOf(slot);
  for (const BlockKey key : keys) {
    const auto holding = holdings.find(key);
    --holding->second.claims;
    --blocks_.at(key).claims;
    DropIfUnused(slot, holding);
  }
}

// Caches evict the end of a sequence first, so whoever holds a block is taken to hold those before it. Blocks
// with as many holders as the next then have the same ones, and a long prefix that all share is read once.
PrefixIndex::Match PrefixIndex::Find(std::span<const BlockKey> keys) const {
  for (const BlockKey key : keys) blocks_.prefetch(key);
  Match match = {.blocks = std::vector<int>(holdings_.size())};
  std::vector<const Block*> found;
  for (const BlockKey key : keys) {
    const auto entry = blocks_.find(key);
    if (entry == blocks_.end()) break;
    const Block& block = *found.emplace_back(&entry->second);
    match.sharers.push_back(static_cast<float>(block.claims) / static_cast<float>(block.holders.size()));
  }
  for (size_t i = 0; i < found.size(); ++i) {
    if (i + 1 < found.size() && found[i + 1]->holders.size() == found[i]->holders.size()) continue;
    for (const int32_t slot : found[i]->holders) match.blocks[slot] = static_cast<int>(i) + 1;
  }
  return match;
}

PrefixIndex::Holdings& PrefixIndex::HoldingsOf(int slot) {
  if (slot >= std::ssize(holdings_)) holdings_.resize(slot + 1);
  return holdings_[slot];
}

PrefixIndex::Holding* PrefixIndex::Hold(int slot, BlockKey key) {
  Holdings& holdings = holdings_[slot];
  if (size_ >= max_blocks_ && !holdings.contains(key)) return nullptr;
  const auto [holding, is_new] = holdings.try_emplace(key);
  if (is_new) {
    blocks_[key].holders.push_back(slot);
    ++size_;
  }
  return &holding->second;
}

void PrefixIndex::DropIfUnused(int slot, Holdings::iterator holding) {
  if (holding->second.reported || holding->second.claims > 0) return;
  const auto block = blocks_.find(holding->first);
  auto& holders = block->second.holders;
  *std::ranges::find(holders, slot) = holders.back();
  holders.pop_back();
  if (holders.empty()) blocks_.erase(block);
  holdings_[slot].erase(holding);
  --size_;
}

}  // namespace baton::router
