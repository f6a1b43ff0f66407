// How a worker's one KV allocation is divided into cache groups and blocks.
#pragma once

#include <cstdint>
#include <vector>

namespace baton {

// Layers that keep the same positions. A sequence has one block table per group.
struct CacheGroup {
  enum class Kind : uint8_t {
    kFull,    // Every position.
    kWindow,  // Position p reads positions p - window_tokens + 1 to p; older blocks are freed.
    kState,   // Unpaged: one block per sequence, rewritten as it advances, never shared or cached.
  };

  Kind kind = Kind::kFull;
  // For kState, the interval at which the state is empty, so that a sequence can start there without it.
  int tokens_per_block = 0;
  int window_tokens = 0;
  uint64_t bytes_per_block = 0;
  int num_blocks = 0;

  // The length of the block table of a sequence with `tokens` positions.
  int BlocksFor(int tokens) const;
  // The first entry of the block table that computing `position` and later ones reads or writes.
  int FirstBlockNeededAt(int position) const;
};

// The groups lie one after another in the pool, each an array of its blocks.
struct KvLayout {
  std::vector<CacheGroup> groups;

  uint64_t BlockOffset(int group, int block) const;
  uint64_t TotalBytes() const;
  // The group whose blocks stand for the whole cache in its events: the first full one, or else the first
  // paged.
  int RepresentativeGroup() const;

  // This layout with as many blocks as one sequence of `tokens` needs, and state for `max_sequences`.
  KvLayout SizedForTokens(int tokens, int max_sequences) const;
  // The host tier's layout for `tokens`. State is never cached, so it has none.
  KvLayout ForHostTier(int tokens) const { return SizedForTokens(tokens, 0); }
  // The most tokens for which SizedForTokens fits in `bytes`; 0 if none does.
  int TokensThatFit(uint64_t bytes, int max_sequences) const;
};

}  // namespace baton
