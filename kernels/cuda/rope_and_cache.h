// Readies packed QKV rows for attention: RMSNorm, rotary embedding and the cache write.
#pragma once

#include <cstdint>

#include "kernels/cuda/layer_cache.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

struct RowPlace {
  int32_t position = 0;
  int32_t block = 0;  // That holds the position.
};

struct RopeAndCacheParams {
  // [row][queries, keys, values]. Queries are replaced in place; keys and values go to the cache alone.
  Bf16* qkv = nullptr;
  int rows = 0;
  const DeviceList<RowPlace>* places = nullptr;  // Rows beyond the list are padding, and are left alone.
  HeadShape heads;
  LayerCache cache;

  const float* cos_sin = nullptr;  // [position][cosines, sines][rotary_dim / 2]
  int rotary_dim = 0;
  // Pairs are (i, i + pair_distance), or if that is 0, (i, i + rotary_dim / 2). Both that distance and half
  // the rotary width are multiples of RotaryMultiple.
  int pair_distance = 0;

  // For each head, unless there are `squares`.
  const Bf16* query_norm = nullptr;  // Both or neither.
  const Bf16* key_norm = nullptr;
  const Bf16* value_norm = nullptr;  // Always for each head.
  float norm_epsilon = 0;

  // If set, one norm is over all of a row's queries and one over all its keys, with weights for each head.
  // [row][queries, keys]: what LaunchSumSquares writes, summed over the ranks.
  float* squares = nullptr;
  int ranks = 1;
};

constexpr int RotaryMultiple(int head_dim) { return (head_dim <= 256 ? 1 : 2) * kChunkValues; }

// Padding gets zeros.
cudaError_t LaunchSumSquares(const RopeAndCacheParams& params, Stream stream);

cudaError_t LaunchRopeAndCache(const RopeAndCacheParams& params, Stream stream);

}  // namespace baton::cuda
