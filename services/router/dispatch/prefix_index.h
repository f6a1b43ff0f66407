// Which workers hold which blocks of KV, as far as one router knows. It may be wrong, and then a request only
// runs on a worse worker.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "engine/core/cache_events.h"
#include "engine/core/request.h"

namespace baton::router {

// The blocks of a prompt that a worker could take from its cache, in order.
struct PromptKeys {
  int block_size = 0;
  std::vector<BlockKey> keys;
};

// Slow for a long prompt, so it is best called on a thread that carries no streams.
PromptKeys HashPrompt(const Request& request, int block_size);

// Workers are numbered densely, by Worker::slot.
class PrefixIndex {
 public:
  struct Match {
    // How many leading blocks the worker in `slot` holds.
    int BlocksAt(int slot) const { return slot < std::ssize(blocks) ? blocks[slot] : 0; }

    std::vector<int> blocks;
    // For each block that anyone holds: the requests under way that use it, per copy.
    std::vector<float> sharers;
  };

  // A block counts once for each worker that holds it. A full index leaves out what is new, and makes room as
  // workers evict.
  explicit PrefixIndex(int64_t max_blocks) : max_blocks_(max_blocks) {}

  void Apply(int slot, const CacheEvents& events);
  // Forgets what the worker has reported, but not what is claimed there.
  void Clear(int slot);

  // A request has been sent to the worker. Its blocks count as held there until it is released, so that a
  // burst with one new prefix computes it once. Returns how many leading keys must be released.
  int Claim(int slot, std::span<const BlockKey> keys);
  void Release(int slot, std::span<const BlockKey> keys);

  Match Find(std::span<const BlockKey> keys) const;
  int64_t size() const { return size_; }

 private:
  struct Block {
    absl::InlinedVector<int32_t, 4> holders;
    int32_t claims = 0;
  };
  struct Holding {
    int32_t claims = 0;
    bool reported = false;
  };
  using Holdings = absl::flat_hash_map<BlockKey, Holding>;

  Holdings& HoldingsOf(int slot);
  // Null if the block is new and the index is full.
  Holding* Hold(int slot, BlockKey key);
  void DropIfUnused(int slot, Holdings::iterator holding);

  int64_t max_blocks_;
  int64_t size_ = 0;
  absl::flat_hash_map<BlockKey, Block> blocks_;
  // The same facts by worker, so that losing one costs only its own blocks.
  std::vector<Holdings> holdings_;
};

}  // namespace baton::router
