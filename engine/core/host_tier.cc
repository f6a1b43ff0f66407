#include "engine/core/host_tier.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/log/check.h"

namespace baton {
namespace {

using Direction = HostCopies::Direction;

// A block that is offloaded early is in both tiers, so only this fraction of the host's is spent on such.
constexpr int kHostBlocksPerEarlyOffload = 4;

// A destination for each source, in the same order of addresses, so that neighbours can move in one copy.
BlockList AllocateLike(std::span<const int32_t> sources, BlockPool& pool) {
  BlockList ascending;
  while (ascending.size() < sources.size()) ascending.push_back(pool.Allocate());
  std::ranges::sort(ascending, {}, &BlockLease::block);

  std::vector<size_t> order(sources.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return sources[i]; });
  BlockList destinations;
  destinations.resize(sources.size());
  for (size_t rank = 0; rank < order.size(); ++rank) destinations[order[rank]] = std::move(ascending[rank]);
  return destinations;
}

}  // namespace

HostTier::HostTier(const KvLayout& layout, int tokens, std::deque<BlockPool>* pools, CacheEventLog* events)
    : pool_layout_(layout), host_layout_(layout.ForHostTier(tokens)), pools_(*pools) {
  for (int group = 0; group < std::ssize(layout.groups); ++group) {
    groups_.emplace_back(layout.groups[group].num_blocks, host_layout_.groups[group].num_blocks,
                         group == layout.RepresentativeGroup() ? events : nullptr);
  }
}

void HostTier::MakeRoom(int group, int allocations) {
  BlockPool& host = groups_[group].host;
  std::vector<BlockPool::Victim> victims = pools_[group].NextVictims(allocations);
  // Newest first: those get the room if it is short, and a list is given up from its end.
  std::ranges::reverse(victims);

  BlockList kept;
  std::vector<int32_t> sources;
  int room = host.available_blocks();
  for (const BlockPool::Victim& victim : victims) {
    if (room == 0) break;
    --room;
    kept.push_back(host.Find(victim.hash));
    if (!kept.back()) sources.push_back(victim.block);
  }

  BlockList destinations = AllocateLike(sources, host);
  auto destination = destinations.begin();
  for (size_t i = 0; i < kept.size(); ++i) {
    if (kept[i]) continue;
    kept[i] = std::move(*destination++);
    host.Publish(kept[i], victims[i].hash);
    Copy(Direction::kOffload, group, victims[i].block, kept[i].block());
  }
}

void HostTier::Restore(int group, std::span<const Gap> gaps, int allocations) {
  BlockPool& host = groups_[group].host;
  BlockList held;  // So that making room does not overwrite them.
  std::vector<int32_t> sources;
  for (const Gap& gap : gaps) sources.push_back(held.emplace_back(host.Find(*gap.hash)).block());
  MakeRoom(group, allocations);

  BlockList destinations = AllocateLike(sources, pools_[group]);
  for (size_t i = 0; i < gaps.size(); ++i) {
    Copy(Direction::kRestore, group, destinations[i].block(), sources[i]);
    pools_[group].Publish(destinations[i], *gaps[i].hash);
    *gaps[i].entry = std::move(destinations[i]);
    // The host's copy saves a second offload, but is worth less than any block that is nowhere else.
    held[i] = {};
    host.Demote(sources[i]);
  }
}

void HostTier::OffloadAhead(int tokens, int sequences) {
  CloseBatch();  // What waits for the copies so far should not wait for these.
  for (int group = 0; group < std::ssize(groups_); ++group) {
    const CacheGroup& shape = host_layout_.groups[group];
    MakeRoom(group,
             std::min(shape.BlocksFor(tokens) + sequences, shape.num_blocks / kHostBlocksPerEarlyOffload));
  }
}

void HostTier::Copy(Direction direction, int group, int32_t pool_block, int32_t host_block) {
  if (direction != open_direction_) CloseBatch();
  open_direction_ = direction;
  if (open_batch_.empty()) ++started_;

  ByteRange range = {.source_offset = pool_layout_.BlockOffset(group, pool_block),
                     .destination_offset = host_layout_.BlockOffset(group, host_block),
                     .bytes = pool_layout_.groups[group].bytes_per_block};
  if (direction == Direction::kRestore) std::swap(range.source_offset, range.destination_offset);
  open_batch_.insert_or_assign(range.destination_offset, range);
  groups_[group].last_batch[pool_block] = started_;
}

void HostTier::CloseBatch() {
  if (open_batch_.empty()) return;
  HostCopies& batch = closed_batches_.emplace_back(open_direction_);
  for (const auto& [destination, range] : open_batch_) batch.ranges.push_back(range);
  (open_direction_ == Direction::kOffload ? offloaded_blocks_ : restored_blocks_) += std::ssize(open_batch_);
  open_batch_.clear();
}

std::vector<HostCopies> HostTier::TakeBatches() {
  CloseBatch();
  return std::exchange(closed_batches_, {});
}

void HostTier::OnBatchDone() {
  CHECK_LT(finished_, started_);
  ++finished_;
}

void HostTier::AddStats(WorkerStats& stats) const {
  for (const Group& group : groups_) {
    stats.host_blocks += group.host.available_blocks();
    stats.cached_host_blocks += group.host.cached_blocks();
  }
  stats.offloaded_blocks = offloaded_blocks_;
  stats.restored_blocks = restored_blocks_;
}

}  // namespace baton
