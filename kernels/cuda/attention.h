// Causal attention over the paged cache: one kernel for prompt positions and one for generated ones.
//
// Both walk tiles of keys that are aligned to absolute positions, and a tile that a query cannot see leaves
// its sums exactly as they were. So a query's bits do not depend on which other queries share its thread
// block. Keys and values that no query of the block can see may hold anything. attention_plan.h makes the
// lists of work.
#pragma once

#include <cstdint>

#include "kernels/cuda/layer_cache.h"
#include "kernels/cuda/types.h"
#include "kernels/sampling_math.h"

namespace baton::cuda {

inline constexpr int kTileTokens = 64;
inline constexpr int kNoWindow = 1 << 30;

// The portable kernels are compiled for some widths. A head between them is padded.
BATON_HOST_DEVICE constexpr int PaddedWidth(int head_dim) {
  return head_dim <= 128 ? (head_dim + 31) / 32 * 32 : head_dim <= 256 ? 256 : kMaxHeadDim;
}

// The rows of a tensor core's product.
inline constexpr int kTileQueries = 16;

// The most queries in a QueryGroup, for each kernel. A decode group has room for a row and its drafts, which
// then read the cache once.
BATON_HOST_DEVICE constexpr int DecodeGroupQueries(int head_dim) { return head_dim <= 256 ? 32 : 16; }
BATON_HOST_DEVICE constexpr int PrefillGroupQueries(int head_dim) {
  return head_dim <= 128 ? 128 : head_dim <= 256 ? 64 : 32;
}

// Queries that read one KV head's tiles together. A span's queries for a KV head are numbered by row, then by
// head, so any ratio of heads fills a group.
struct QueryGroup {
  int32_t span_first_row = 0;
  int32_t span_first_position = 0;
  int32_t table_start = 0;  // Of the span's block table.
  int32_t first_query = 0;
  int32_t num_queries = 0;

  // `query` counts from the group's first.
  BATON_HOST_DEVICE int PositionOf(int query, int heads_per_kv) const {
    return span_first_position + (first_query + query) / heads_per_kv;
  }
  // The positions that some query of the group sees.
  BATON_HOST_DEVICE int FirstKey(int heads_per_kv, int window) const {
    const int first = PositionOf(0, heads_per_kv) - window + 1;
    return first > 0 ? first : 0;
  }
  BATON_HOST_DEVICE int EndKey(int heads_per_kv) const {
    return PositionOf(num_queries - 1, heads_per_kv) + 1;
  }
};

struct AttentionParams {
  const Bf16* qkv = nullptr;  // [row][queries, keys, values], of which only the queries are read.
  Bf16* out = nullptr;        // [row][head][head_dim]
  HeadShape heads;
  LayerCache cache;
  const DeviceList<int32_t>* block_tables = nullptr;
  float scale = 0;                    // Positive.
  int window = kNoWindow;             // Position p sees positions p - window + 1 to p.
  bool hides_first_position = false;  // From all later ones. Its keys and values must be finite all the same.
  float score_cap = 0;                // If set, a scaled score s becomes cap * tanh(s / cap).
  const float* sinks = nullptr;  // If set, a score for each head that joins the softmax and has no value.
};

struct PrefillAttentionParams {
  AttentionParams attention;
  const QueryGroup* groups = nullptr;
  int num_groups = 0;
};

// Takes Hopper's own kernel where there is one for the head size and there is no cap, and otherwise the
// portable one. Their last bits differ.
cudaError_t LaunchPrefillAttention(const PrefillAttentionParams& params, Stream stream);
cudaError_t LaunchPortablePrefillAttention(const PrefillAttentionParams& params, Stream stream);

// Decode attention cuts every sequence into pieces at the same absolute positions, takes a softmax over each,
// and folds the pieces from left to right. The arithmetic is the same whether one thread block folds them as
// it goes or many store them for the merge. Early pieces are short so that one short sequence still spreads
// out. Later ones are longer because each that is stored costs traffic for every query, drafts included.
BATON_HOST_DEVICE constexpr int EndOfPiece(int tile) {
  return (tile | (tile < 16 ? 1 : tile < 512 ? 3 : 7)) + 1;
}

// A run of pieces for one group.
struct DecodeTask {
  static constexpr int32_t kWhole = -1;

  QueryGroup group;
  int32_t first_tile = 0;
  int32_t end_tile = 0;
  // Where the result goes, as one partial for each query; kWhole writes the output instead.
  int32_t first_partial = kWhole;
  // The fold is not associative, so only a group's first run may fold. Later ones store a result for each
  // piece.
  bool folds = true;
};

// Folds the partials of one query, which are `group.num_queries` apart.
struct DecodeMerge {
  QueryGroup group;
  int32_t query = 0;
  int32_t first_partial = 0;
  int32_t num_partials = 0;
};

// A partial is a word for each pair of columns, the largest score, the sum of weights, and padding to a
// sector of 32 bytes. Storing partials is what drafts add to attention's time, so a piece's result is rounded
// to means in fp16, whether or not it is stored. A fold stays in fp32, and also takes the partial before its
// own.
BATON_HOST_DEVICE constexpr int PartialFloats(int head_dim) { return PaddedWidth(head_dim) / 2 + 8; }

// A queue is a list of tasks, which one thread block for each KV head works through. The grid is the same for
// every step.
struct DecodeAttentionParams {
  AttentionParams attention;
  int num_queues = 0;
  const DeviceList<int32_t>* queue_starts = nullptr;  // num_queues + 1 indices into `tasks`.
  const DeviceList<DecodeTask>* tasks = nullptr;
  const DeviceList<DecodeMerge>* merges = nullptr;
  float* partials = nullptr;  // [partial][kv head][PartialFloats]
  int rows = 1;               // At least the step's. It only sizes the merge's grid.
};

cudaError_t LaunchDecodeAttention(const DecodeAttentionParams& params, Stream stream);

// How many queues the current device runs at once; at least one.
cudaError_t CountDecodeQueues(const HeadShape& heads, int* num_queues);

}  // namespace baton::cuda
