#include "engine/core/kv_cache.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

namespace baton {
namespace {

using Kind = CacheGroup::Kind;

// How many entries at the start of a block table no later position writes.
int FullBlocksAt(const CacheGroup& group, int position) {
  return group.kind == Kind::kState ? 0 : position / group.tokens_per_block;
}

int EmptyEntries(const BlockList& table, int first) {
  return static_cast<int>(std::ranges::count(std::span(table).subspan(first), kNoBlock, &BlockLease::block));
}

int HashInterval(const KvLayout& layout) {
  int interval = 0;
  for (const CacheGroup& group : layout.groups) interval = std::gcd(interval, group.tokens_per_block);
  return interval;
}

}  // namespace

KvCache::KvCache(KvLayout layout, Options options)
    : layout_(std::move(layout)),
      options_(options),
      hash_interval_(HashInterval(layout_)),
      hasher_(hash_interval_) {
  for (const CacheGroup& group : layout_.groups) {
    const bool reports = std::ssize(pools_) == layout_.RepresentativeGroup();
    pools_.emplace_back(group.num_blocks, reports ? &events_ : nullptr);
    resume_interval_ = std::lcm(resume_interval_, group.tokens_per_block);
  }
  if (options.host_tokens > 0) {
    host_ = std::make_unique<HostTier>(layout_, options.host_tokens, &pools_, &events_);
  }
}

void KvCache::Hash(std::span<const TokenId> tokens, int prompt_length, std::string_view salt,
                   HashChain& chain, std::string_view adapter) {
  if (!options_.prefix_caching) return;
  hasher_.Extend(tokens, options_.hash_prompt_length ? std::optional(prompt_length) : std::nullopt, salt,
                 chain, adapter);
}

const BlockHash& KvCache::HashOfBlock(const HashChain& chain, int group, int index) const {
  return chain[(index + 1) * (layout_.groups[group].tokens_per_block / hash_interval_) - 1];
}

bool KvCache::Contains(int group, const BlockHash& hash, Tiers tiers) const {
  return pools_[group].Contains(hash) ||
         (tiers == Tiers::kPoolAndHost && host_ != nullptr && host_->Contains(group, hash));
}

bool KvCache::CanResumeAt(const HashChain& chain, int group, int position, Tiers tiers) const {
  const CacheGroup& shape = layout_.groups[group];
  // Backwards, since the newest block is the likeliest to be missing.
  for (int index = FullBlocksAt(shape, position) - 1; index >= shape.FirstBlockNeededAt(position); --index) {
    if (!Contains(group, HashOfBlock(chain, group, index), tiers)) return false;
  }
  return true;
}

int KvCache::CachedTokens(const HashChain& chain, int limit, Tiers tiers) const {
  limit = std::min(limit, HashedTokens(chain));
  // A full group can resume anywhere before its first missing block; the others must be tried at each length.
  std::vector<int> others;
  for (int group = 0; group < num_groups(); ++group) {
    const CacheGroup& shape = layout_.groups[group];
    if (shape.kind != Kind::kFull) {
      others.push_back(group);
      continue;
    }
    int found = 0;
    while (found < FullBlocksAt(shape, limit) && Contains(group, HashOfBlock(chain, group, found), tiers)) {
      ++found;
    }
    limit = found * shape.tokens_per_block;
  }
  int length = limit - limit % resume_interval_;
  while (!std::ranges::all_of(others, [&](int group) { return CanResumeAt(chain, group, length, tiers); })) {
    length -= resume_interval_;
  }
  return length;
}

int KvCache::MaxForks(int positions) const {
  int forks = std::numeric_limits<int>::max();
  for (const CacheGroup& group : layout_.groups) {
    forks = std::min(forks, group.num_blocks - group.BlocksFor(positions));
  }
  return forks;
}

std::optional<SequenceBlocks> KvCache::Reserve(const HashChain& chain, const Reservation& reservation) {
  SequenceBlocks blocks;
  const int reusable = std::min(reservation.reusable_tokens, HashedTokens(chain));
  // Cached blocks are taken first, so that they are not counted as available, nor evicted, below.
  for (int group = 0; group < num_groups(); ++group) {
    const CacheGroup& shape = layout_.groups[group];
    BlockList& table = blocks.tables.emplace_back();
    table.resize(shape.BlocksFor(reservation.positions));
    const int first = shape.FirstBlockNeededAt(reservation.first_position);
    for (int index = first; index < FullBlocksAt(shape, reusable); ++index) {
      table[index] = pools_[group].Find(HashOfBlock(chain, group, index));
    }
    if (EmptyEntries(table, first) + reservation.forks > pools_[group].available_blocks())
      return std::nullopt;
  }
  for (int group = 0; group < num_groups(); ++group) {
    if (host_ != nullptr) Restore(chain, reservation, group, blocks.tables[group]);
    const int first = layout_.groups[group].FirstBlockNeededAt(reservation.first_position);
    for (BlockLease& lease : std::span(blocks.tables[group]).subspan(first)) {
      if (!lease) lease = pools_[group].Allocate();
      AwaitCopies(group, lease, blocks);
    }
  }
  blocks.spares.resize(reservation.forks);
  for (BlockList& spare : blocks.spares) {
    for (int group = 0; group < num_groups(); ++group) spare.push_back(Allocate(group, blocks));
  }
  return blocks;
}

void KvCache::Restore(const HashChain& chain, const Reservation& reservation, int group, BlockList& table) {
  const CacheGroup& shape = layout_.groups[group];
  const int first = shape.FirstBlockNeededAt(reservation.first_position);
  const int end = FullBlocksAt(shape, std::min(reservation.reusable_tokens, HashedTokens(chain)));
  std::vector<HostTier::Gap> gaps;
  for (int index = first; index < end; ++index) {
    const BlockHash& hash = HashOfBlock(chain, group, index);
    if (!table[index] && host_->Contains(group, hash)) gaps.push_back({&hash, &table[index]});
  }
  host_->Restore(group, gaps, EmptyEntries(table, first) + reservation.forks);
}

void KvCache::AwaitCopies(int group, const BlockLease& lease, SequenceBlocks& blocks) const {
  if (host_ == nullptr) return;
  blocks.ready_after = std::max(blocks.ready_after, host_->LastBatch(group, lease.block()));
}

BlockLease KvCache::Allocate(int group, SequenceBlocks& blocks) {
  if (host_ != nullptr) host_->MakeRoom(group, 1);
  BlockLease lease = pools_[group].Allocate();
  AwaitCopies(group, lease, blocks);
  return lease;
}

bool KvCache::Grow(SequenceBlocks& blocks, int positions) {
  const auto missing = [&](int group) {
    return layout_.groups[group].BlocksFor(positions) - std::ssize(blocks.tables[group]);
  };
  for (int group = 0; group < num_groups(); ++group) {
    if (missing(group) > pools_[group].available_blocks()) return false;
  }
  for (int group = 0; group < num_groups(); ++group) {
    while (missing(group) > 0) blocks.tables[group].push_back(Allocate(group, blocks));
  }
  return true;
}

void KvCache::Advance(SequenceBlocks& blocks, const HashChain& chain, int computed) {
  const int hashed = std::min(computed, HashedTokens(chain));
  for (int group = 0; group < num_groups(); ++group) {
    const CacheGroup& shape = layout_.groups[group];
    BlockList& table = blocks.tables[group];
    for (int index = FullBlocksAt(shape, blocks.published_tokens); index < FullBlocksAt(shape, hashed);
         ++index) {
      if (table[index]) pools_[group].Publish(table[index], HashOfBlock(chain, group, index));
    }
    for (int index = shape.FirstBlockNeededAt(computed) - 1; index >= 0 && table[index]; --index) {
      table[index] = {};
    }
  }
  blocks.published_tokens = hashed;
}

std::optional<SequenceBlocks> KvCache::Fork(SequenceBlocks& parent, int position) {
  if (parent.spares.empty()) return std::nullopt;
  BlockList spare = std::move(parent.spares.back());
  parent.spares.pop_back();

  SequenceBlocks child;
  child.published_tokens = parent.published_tokens;
  for (int group = 0; group < num_groups(); ++group) {
    const CacheGroup& shape = layout_.groups[group];
    const int shared = FullBlocksAt(shape, position);
    BlockList& table = child.tables.emplace_back();
    for (int index = 0; index < shared; ++index) table.push_back(parent.tables[group][index].Share());
    if (shape.BlocksFor(position) > shared) {
      child.copies.push_back({group, parent.tables[group][shared].Share(), spare[group].Share()});
    }
    table.push_back(std::move(spare[group]));
  }
  return child;
}

std::vector<PlacedBlock> KvCache::BlocksBetween(const SequenceBlocks& blocks, int from, int to,
                                                int end) const {
  std::vector<PlacedBlock> found;
  for (int group = 0; group < num_groups(); ++group) {
    const CacheGroup& shape = layout_.groups[group];
    const auto final_at = [&](int position) {
      return position == end ? shape.BlocksFor(end) : FullBlocksAt(shape, position);
    };
    for (int index = std::max(final_at(from), shape.FirstBlockNeededAt(end)); index < final_at(to); ++index) {
      found.push_back({group, index, blocks.tables[group][index].Share()});
    }
  }
  return found;
}

}  // namespace baton
