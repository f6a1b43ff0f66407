// Divides a step's attention among thread blocks: on the host, once a step, for all layers of a cache group.
// A plan decides who computes what, and never changes a bit of the result.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/layer_cache.h"

namespace baton::cuda {

// Consecutive positions of one sequence.
struct AttentionSpan {
  int first_row = 0;
  int num_rows = 0;
  int first_position = 0;
  int table_start = 0;
  int may_move_back = 0;  // By so many positions, after it has been planned.
};

// Longest first, so that short groups fill the end of the launch.
std::vector<QueryGroup> PlanPrefill(std::span<const AttentionSpan> spans, int heads_per_kv, int window,
                                    int group_queries);
inline std::vector<QueryGroup> PlanPrefill(std::span<const AttentionSpan> spans, const HeadShape& heads,
                                           int window) {
  return PlanPrefill(spans, heads.heads_per_kv(), window, PrefillGroupQueries(heads.head_dim));
}

struct DecodeResources {
  int num_queues = 0;
  int max_partials = 0;  // With too few, long sequences are split less; with none, not at all.
  int group_queries = kTileQueries;
  int least_piece_tiles = 1;    // A power of two. Shorter pieces are joined until they have as many.
  bool folds_are_wide = false;  // A first run's result also takes the partials just before its own.
};

// A workspace of 128 MiB serves any limits, because sequences are split only as far as it allows. It holds
// the pieces of 700,000 tokens with 20 queries for each of 8 KV heads of 128.
inline constexpr int kDecodeWorkspaceFloats = 32 << 20;

// What the current device and that workspace offer.
cudaError_t FindDecodeResources(const HeadShape& heads, DecodeResources* resources);

struct DecodePlan {
  std::vector<int32_t> queue_starts;
  std::vector<DecodeTask> tasks;    // At most two for each group, and one more for each queue.
  std::vector<DecodeMerge> merges;  // At most one for every two partials.
};

// Gives every queue about the same number of tiles, splitting a sequence only where that needs it.
DecodePlan PlanDecode(std::span<const AttentionSpan> spans, const HeadShape& heads, int window,
                      const DecodeResources& resources);

}  // namespace baton::cuda
