// Multi-head latent attention with the up-projections absorbed: every head attends to the same cached rows,
// each of which is a key, and starts with its value. attention_plan.h makes the lists of work, as for one KV
// head.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_plan.h"
#include "kernels/cuda/rope_and_cache.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

inline constexpr int kMaxLatentRank = 512;
inline constexpr int kMaxLatentRotaryDim = 128;
inline constexpr int kLatentGroupQueries = 64;
inline constexpr int kLatentPartialFloats = 272;

// `rank` and half of `rotary_dim` are multiples of kChunkValues.
struct LatentShape {
  int num_heads = 0;
  int rank = 0;
  int rotary_dim = 0;

  BATON_HOST_DEVICE int width() const { return rank + rotary_dim; }
  HeadShape AsHeads() const { return {num_heads, 1, width()}; }

  // Those of Hopper's own kernel, which alone splits sequences.
  bool HasPublishedWidths() const { return rank == 512 && rotary_dim == 64; }

  // Of generated rows. Folding a piece moves bytes in proportion to the heads, so more of them take longer
  // pieces.
  BATON_HOST_DEVICE int least_piece_tiles() const { return num_heads <= 32 ? 8 : 16; }
};

// One layer's rows: [tokens_per_block][width] in each block.
struct LatentCache {
  void* data = nullptr;
  int block_stride = 0;  // In rows.
  int tokens_per_block = 0;
  bool is_fp8 = false;

  BATON_HOST_DEVICE int RowOf(int block, int position) const {
    return block * block_stride + position % tokens_per_block;
  }
};

struct StoreLatentParams {
  const Bf16* latent = nullptr;  // [row][width]
  int rows = 0;
  const DeviceList<RowPlace>* places = nullptr;  // Rows beyond the list are padding, and are left alone.
  LatentShape shape;
  LatentCache cache;

  const Bf16* norm = nullptr;
  float norm_epsilon = 0;
  const float* cos_sin = nullptr;  // [position][cosines, sines][rotary_dim / 2]
  bool pairs_are_neighbours = false;

  // If set, the end of each head is rotated too, into the end of that head of `absorbed`.
  const Bf16* queries = nullptr;  // [row][head][query_size]
  int query_size = 0;
  Bf16* absorbed = nullptr;  // [row][head][width]
};

// Normalises the start of each row, rotates its end, and caches it. What is rotated has all pairs' first
// values and then their second ones, however they came.
cudaError_t LaunchStoreLatent(const StoreLatentParams& params, Stream stream);

struct LatentAttentionParams {
  Bf16* queries = nullptr;  // [row][head][width]. A head's output replaces the start of its query.
  int rows = 0;
  LatentShape shape;
  LatentCache cache;
  const DeviceList<int32_t>* block_tables = nullptr;
  float scale = 0;                    // Positive.
  bool hides_first_position = false;  // From all later ones.
};

// Prompt rows, which are never split.
struct LatentPrefill {
  const QueryGroup* groups = nullptr;
  int num_groups = 0;
};

// Generated rows, as in DecodeAttentionParams.
struct LatentDecode {
  int num_queues = 0;
  const DeviceList<int32_t>* queue_starts = nullptr;
  const DeviceList<DecodeTask>* tasks = nullptr;
  const DeviceList<DecodeMerge>* merges = nullptr;
  float* workspace = nullptr;
};

DecodeResources LatentDecodeResources(const LatentShape& shape, Stream stream);
size_t LatentWorkspaceFloats(const DecodeResources& resources);

// Either kind of row may be left out.
struct LatentWork {
  LatentAttentionParams attention;
  LatentPrefill prefill;
  LatentDecode decode;
};

// Takes Hopper's own kernel where there is one for the widths, and otherwise the portable one. Their last
// bits differ.
cudaError_t LaunchLatentAttention(const LatentWork& work, Stream stream);

}  // namespace baton::cuda
