// The blocks of one cache group: who holds them, and which of them can be found again by hash.
#pragma once

#include <cstdint>
#include <functional>
#include <queue>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/core/block_hash.h"
#include "engine/core/cache_event_log.h"
#include "engine/core/step.h"

namespace baton {

class BlockPool;

// Keeps one block from being reused, or is empty. Nothing else keeps a block, so none can leak.
class BlockLease {
 public:
  BlockLease() = default;
  BlockLease(BlockLease&& other) noexcept
      : pool_(std::exchange(other.pool_, nullptr)), block_(std::exchange(other.block_, kNoBlock)) {}
  BlockLease& operator=(BlockLease other) noexcept {
    std::swap(pool_, other.pool_);
    std::swap(block_, other.block_);
    return *this;
  }
  ~BlockLease();

  explicit operator bool() const { return pool_ != nullptr; }
  // kNoBlock if empty.
  int32_t block() const { return block_; }
  // Whether the block, which must exist, holds final contents that can be found by hash.
  bool is_published() const;
  // Another lease on the same block.
  BlockLease Share() const;

 private:
  friend class BlockPool;
  BlockLease(BlockPool* pool, int32_t block);

  BlockPool* pool_ = nullptr;
  int32_t block_ = kNoBlock;
};

// Leases that are given up last to first. A cached block is useless without those before it, so this makes
// the end of a sequence the first part of it to be evicted.
class BlockList : public std::vector<BlockLease> {
 public:
  BlockList() = default;
  BlockList(BlockList&&) = default;
  BlockList& operator=(BlockList&&) = default;
  ~BlockList() {
    while (!empty()) pop_back();
  }
};

// A block is in use (leased), cached (not leased, but findable until it is evicted) or free.
class BlockPool {
 public:
  struct Victim {
    int32_t block = 0;
    BlockHash hash{};
  };

  // `log`, if there is one, is told of each block that becomes or ceases to be findable.
  explicit BlockPool(int num_blocks, CacheEventLog* log = nullptr);
  BlockPool(const BlockPool&) = delete;
  BlockPool& operator=(const BlockPool&) = delete;
  // Outlives its leases.
  ~BlockPool();

  int free_blocks() const { return static_cast<int>(free_.size()); }
  int cached_blocks() const { return cached_blocks_; }
  int available_blocks() const { return free_blocks() + cached_blocks(); }
  int blocks_in_use() const { return sentinel() - available_blocks(); }

  // The lowest free block, so that a sequence's blocks tend to be neighbours and move in one transfer; or
  // else the cached block that has been idle longest. One must be available.
  BlockLease Allocate();

  // Makes the block findable. Its contents must be final. If another block has this hash, that one stays.
  void Publish(const BlockLease& lease, const BlockHash& hash);
  bool Contains(const BlockHash& hash) const { return by_hash_.contains(hash); }
  // Empty if no block has the hash.
  BlockLease Find(const BlockHash& hash);

  // The cached blocks that the next `allocations` would evict, oldest first. Each is named only once for as
  // long as it stays idle.
  std::vector<Victim> NextVictims(int allocations);
  // Makes a cached block the next to be evicted. Not for a pool that names its victims.
  void Demote(int32_t block);

 private:
  friend class BlockLease;

  struct Block {
    int32_t leases = 0;
    bool published = false;
    bool named = false;  // As a victim. Such blocks are the oldest in the ring.
    // Neighbours in the ring of cached blocks, which runs from the sentinel through oldest to newest.
    int32_t older = 0;
    int32_t newer = 0;
    BlockHash hash{};
  };

  int32_t sentinel() const { return static_cast<int32_t>(blocks_.size()) - 1; }
  void Release(int32_t block);
  void LinkAfter(int32_t older, int32_t block);
  void Unlink(int32_t block);

  CacheEventLog* log_;
  std::vector<Block> blocks_;
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> free_;
  absl::flat_hash_map<BlockHash, int32_t> by_hash_;
  int cached_blocks_ = 0;
  int named_blocks_ = 0;
  int32_t newest_named_ = sentinel();
};

}  // namespace baton
