// Keeps the blocks that the pool evicts in host memory, and brings them back.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <vector>

#include "engine/core/block_pool.h"
#include "engine/core/cache_event_log.h"
#include "engine/core/host_copies.h"
#include "engine/core/kv_layout.h"
#include "engine/core/worker_stats.h"

namespace baton {

// Both tiers are kept as they will be once every copy so far has run, and a copy holds no lease. That is safe
// for later copies, since batches run in order. Anything else that is to touch a block of the pool must first
// wait for the block's LastBatch.
class HostTier {
 public:
  // An empty entry of a block table, and the hash of the block that belongs there.
  struct Gap {
    const BlockHash* hash = nullptr;
    BlockLease* entry = nullptr;
  };

  // `pools` are those of `layout`. The tier holds `tokens` tokens of each paged group.
  HostTier(const KvLayout& layout, int tokens, std::deque<BlockPool>* pools, CacheEventLog* events);

  bool Contains(int group, const BlockHash& hash) const { return groups_[group].host.Contains(hash); }

  // Offloads what the group's next `allocations` will evict.
  void MakeRoom(int group, int allocations);
  // Likewise, and spends the first of those allocations on the gaps, whose blocks this tier has.
  void Restore(int group, std::span<const Gap> gaps, int allocations);
  // Offloads early what `tokens` more tokens and a block for each of `sequences` would evict, so that they
  // need not wait.
  void OffloadAhead(int tokens, int sequences);

  CopyBatch LastBatch(int group, int32_t block) const { return groups_[group].last_batch[block]; }
  CopyBatch started_batches() const { return started_; }
  CopyBatch finished_batches() const { return finished_; }
  std::vector<HostCopies> TakeBatches();
  void OnBatchDone();

  void AddStats(WorkerStats& stats) const;

 private:
  struct Group {
    Group(int pool_blocks, int host_blocks, CacheEventLog* events)
        : host(host_blocks, events), last_batch(pool_blocks) {}

    BlockPool host;
    std::vector<CopyBatch> last_batch;  // By block of the pool.
  };

  void Copy(HostCopies::Direction direction, int group, int32_t pool_block, int32_t host_block);
  void CloseBatch();

  KvLayout pool_layout_;
  KvLayout host_layout_;
  std::deque<BlockPool>& pools_;
  std::deque<Group> groups_;

  HostCopies::Direction open_direction_ = HostCopies::Direction::kOffload;
  std::map<uint64_t, ByteRange> open_batch_;  // By destination: a later copy replaces an earlier one.
  std::vector<HostCopies> closed_batches_;
  CopyBatch started_ = 0;
  CopyBatch finished_ = 0;
  int64_t offloaded_blocks_ = 0;
  int64_t restored_blocks_ = 0;
};

}  // namespace baton
