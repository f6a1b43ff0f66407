// Block tables and the prefix cache, over all cache groups at once.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/ids.h"
#include "engine/core/block_hash.h"
#include "engine/core/block_pool.h"
#include "engine/core/host_tier.h"
#include "engine/core/kv_layout.h"

namespace baton {

// A block with its place in a sequence's tables.
struct PlacedBlock {
  int group = 0;
  int index = 0;
  BlockLease lease;
};

// The blocks that one sequence holds.
struct SequenceBlocks {
  struct PendingCopy {
    int group = 0;
    BlockLease source;
    BlockLease destination;
  };

  std::vector<BlockList> tables;  // Per group. Entries before a window are empty.
  std::vector<BlockList> spares;  // Per fork still to come: one block of each group.
  // Left by a fork. They must run before this sequence or its parent computes anything more.
  std::vector<PendingCopy> copies;
  int published_tokens = 0;
  // Until this batch has finished, no step, transport or peer may touch the blocks.
  CopyBatch ready_after = 0;
};

class KvCache {
 public:
  struct Options {
    bool prefix_caching = true;
    // Set when a position's bits depend on whether it was prompt or generated.
    bool hash_prompt_length = false;
    int host_tokens = 0;  // The size of the host tier; 0 for none.
  };

  enum class Tiers : uint8_t { kPool, kPoolAndHost };

  struct Reservation {
    // The first position that this worker will compute. KV before it is cached, or else comes from a peer.
    int first_position = 0;
    int reusable_tokens = 0;  // Blocks that end by here are taken from the cache if they are in it.
    int positions = 0;
    int forks = 0;
  };

  KvCache(KvLayout layout, Options options);

  const KvLayout& layout() const { return layout_; }
  const std::deque<BlockPool>& pools() const { return pools_; }
  // Null if there is none.
  HostTier* host_tier() { return host_.get(); }
  const HostTier* host_tier() const { return host_.get(); }
  // Of the layout's RepresentativeGroup.
  CacheEvents TakeEvents() { return events_.Take(); }

  // Extends `chain` to cover `tokens`.
  void Hash(std::span<const TokenId> tokens, int prompt_length, std::string_view salt, HashChain& chain,
            std::string_view adapter = {});
  // The longest length, up to `limit`, at which every group can resume from cached blocks.
  int CachedTokens(const HashChain& chain, int limit, Tiers tiers = Tiers::kPoolAndHost) const;
  bool Contains(int group, const BlockHash& hash, Tiers tiers = Tiers::kPoolAndHost) const;

  // How many forks an empty pool could hold beside a sequence of `positions`.
  int MaxForks(int positions) const;
  // All of the blocks, or none. Like Grow, it may start host copies, which they must wait for.
  std::optional<SequenceBlocks> Reserve(const HashChain& chain, const Reservation& reservation);
  // Makes the tables cover `positions`; all or nothing.
  bool Grow(SequenceBlocks& blocks, int positions);
  bool IsReady(const SequenceBlocks& blocks) const {
    return host_ == nullptr || blocks.ready_after <= host_->finished_batches();
  }
  // To be called once the first `computed` positions are final: publishes full blocks, and gives up those
  // that have left a window.
  void Advance(SequenceBlocks& blocks, const HashChain& chain, int computed);
  // Tables that share the parent's first `position` positions, or nothing if it has no spare left.
  std::optional<SequenceBlocks> Fork(SequenceBlocks& parent, int position);

  // Of the blocks needed to go on from `end`, those that were not final at `from` positions but are at `to`.
  // All are final at `end`.
  std::vector<PlacedBlock> BlocksBetween(const SequenceBlocks& blocks, int from, int to, int end) const;

 private:
  const BlockHash& HashOfBlock(const HashChain& chain, int group, int index) const;
  int HashedTokens(const HashChain& chain) const { return static_cast<int>(chain.size()) * hash_interval_; }
  bool CanResumeAt(const HashChain& chain, int group, int position, Tiers tiers) const;
  // Fills what it can of the table from the host tier, and saves what the reservation will evict.
  void Restore(const HashChain& chain, const Reservation& reservation, int group, BlockList& table);
  void AwaitCopies(int group, const BlockLease& lease, SequenceBlocks& blocks) const;
  BlockLease Allocate(int group, SequenceBlocks& blocks);
  int num_groups() const { return static_cast<int>(layout_.groups.size()); }

  KvLayout layout_;
  Options options_;
  int hash_interval_;        // Divides every group's block.
  int resume_interval_ = 1;  // A multiple of every group's block.
  CacheEventLog events_;
  std::deque<BlockPool> pools_;
  std::unique_ptr<HostTier> host_;
  BlockHasher hasher_;
};

}  // namespace baton
