#include "engine/core/block_pool.h"

#include <algorithm>

#include "absl/log/check.h"

namespace baton {

BlockLease::BlockLease(BlockPool* pool, int32_t block) : pool_(pool), block_(block) {
  ++pool_->blocks_[block_].leases;
}

BlockLease::~BlockLease() {
  if (pool_ != nullptr) pool_->Release(block_);
}

bool BlockLease::is_published() const { return pool_->blocks_[block_].published; }

BlockLease BlockLease::Share() const { return pool_ == nullptr ? BlockLease() : BlockLease(pool_, block_); }

BlockPool::BlockPool(int num_blocks, CacheEventLog* log) : log_(log), blocks_(num_blocks + 1) {
  for (int32_t block = 0; block < num_blocks; ++block) free_.push(block);
  blocks_.back().older = blocks_.back().newer = sentinel();
}

BlockPool::~BlockPool() { CHECK_EQ(blocks_in_use(), 0); }

BlockLease BlockPool::Allocate() {
  CHECK_GT(available_blocks(), 0);
  if (!free_.empty()) {
    const int32_t block = free_.top();
    free_.pop();
    return {this, block};
  }
  const int32_t oldest = blocks_.back().newer;
  Unlink(oldest);
  by_hash_.erase(blocks_[oldest].hash);
  blocks_[oldest].published = false;
  if (log_ != nullptr) log_->RemoveCopy(KeyOf(blocks_[oldest].hash));
  return {this, oldest};
}

void BlockPool::Publish(const BlockLease& lease, const BlockHash& hash) {
  CHECK(lease.pool_ == this);
  Block& block = blocks_[lease.block()];
  CHECK(!block.published || block.hash == hash);
  if (by_hash_.try_emplace(hash, lease.block()).second) {
    block.published = true;
    block.hash = hash;
    if (log_ != nullptr) log_->AddCopy(KeyOf(hash));
  }
}

BlockLease BlockPool::Find(const BlockHash& hash) {
  const auto found = by_hash_.find(hash);
  if (found == by_hash_.end()) return {};
  if (blocks_[found->second].leases == 0) Unlink(found->second);
  return {this, found->second};
}

std::vector<BlockPool::Victim> BlockPool::NextVictims(int allocations) {
  std::vector<Victim> victims;
  for (; named_blocks_ < std::min(allocations - free_blocks(), cached_blocks_); ++named_blocks_) {
    newest_named_ = blocks_[newest_named_].newer;
    blocks_[newest_named_].named = true;
    victims.push_back({newest_named_, blocks_[newest_named_].hash});
  }
  return victims;
}

void BlockPool::Demote(int32_t block) {
  CHECK(blocks_[block].published && blocks_[block].leases == 0 && named_blocks_ == 0);
  Unlink(block);
  LinkAfter(sentinel(), block);
}

void BlockPool::Release(int32_t block) {
  Block& released = blocks_[block];
  if (--released.leases > 0) return;
  if (!released.published) {
    free_.push(block);
    return;
  }
  LinkAfter(blocks_.back().older, block);
}

void BlockPool::LinkAfter(int32_t older, int32_t block) {
  blocks_[block].older = older;
  blocks_[block].newer = std::exchange(blocks_[older].newer, block);
  blocks_[blocks_[block].newer].older = block;
  ++cached_blocks_;
}

void BlockPool::Unlink(int32_t block) {
  if (std::exchange(blocks_[block].named, false)) --named_blocks_;
  if (newest_named_ == block) newest_named_ = blocks_[block].older;
  blocks_[blocks_[block].older].newer = blocks_[block].newer;
  blocks_[blocks_[block].newer].older = blocks_[block].older;
  --cached_blocks_;
}

}  // namespace baton
