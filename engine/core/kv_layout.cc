#include "engine/core/kv_layout.h"

#include <algorithm>

#include "base/numbers.h"

namespace baton {

int CacheGroup::BlocksFor(int tokens) const {
  return kind == Kind::kState ? 1 : CeilDiv(tokens, tokens_per_block);
}

int CacheGroup::FirstBlockNeededAt(int position) const {
  return kind == Kind::kWindow ? std::max(0, position - window_tokens + 1) / tokens_per_block : 0;
}

uint64_t KvLayout::BlockOffset(int group, int block) const {
  uint64_t offset = groups[group].bytes_per_block * block;
  for (int earlier = 0; earlier < group; ++earlier) {
    offset += groups[earlier].bytes_per_block * groups[earlier].num_blocks;
  }
  return offset;
}

uint64_t KvLayout::TotalBytes() const {
  return BlockOffset(static_cast<int>(groups.size()) - 1, groups.back().num_blocks);
}

int KvLayout::RepresentativeGroup() const {
  auto found = std::ranges::find(groups, CacheGroup::Kind::kFull, &CacheGroup::kind);
  if (found == groups.end()) found = std::ranges::find(groups, CacheGroup::Kind::kWindow, &CacheGroup::kind);
  return found == groups.end() ? 0 : static_cast<int>(found - groups.begin());
}

KvLayout KvLayout::SizedForTokens(int tokens, int max_sequences) const {
  KvLayout sized = *this;
  for (CacheGroup& group : sized.groups) {
    group.num_blocks = group.kind == CacheGroup::Kind::kState ? max_sequences : group.BlocksFor(tokens);
  }
  return sized;
}

int KvLayout::TokensThatFit(uint64_t bytes, int max_sequences) const {
  int tokens = 0;
  for (int bit = 1 << 29; bit > 0; bit /= 2) {
    if (SizedForTokens(tokens + bit, max_sequences).TotalBytes() <= bytes) tokens += bit;
  }
  return tokens;
}

}  // namespace baton
