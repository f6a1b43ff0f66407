// Readies packed QKV rows for attention: per-head RMSNorm of queries and keys, rotary embedding, cache write.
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
  int rotary_dim = 0;              // A multiple of 2 * kChunkValues. Pairs are (i, i + rotary_dim / 2).

  const Bf16* query_norm = nullptr;  // Both or neither.
  const Bf16* key_norm = nullptr;
  float norm_epsilon = 0;
};

cudaError_t LaunchRopeAndCache(const RopeAndCacheParams& params, Stream stream);

}  // namespace baton::cuda
