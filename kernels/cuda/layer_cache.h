// One layer's heads, and where its keys and values lie in the pool.
#pragma once

#include <cstdint>

#include "kernels/cuda/types.h"
#include "kernels/sampling_math.h"

namespace baton::cuda {

// The attention kernels are compiled for these.
inline constexpr int kHeadDims[] = {32, 64, 96, 128, 256};

// A block's token count is a multiple of this, which is how many tokens one warp fetches at a time.
inline constexpr int kBlockTokenMultiple = 16;

struct HeadShape {
  int num_heads = 0;
  int num_kv_heads = 0;
  int head_dim = 0;

  BATON_HOST_DEVICE int heads_per_kv() const { return num_heads / num_kv_heads; }
  BATON_HOST_DEVICE int qkv_width() const { return (num_heads + 2 * num_kv_heads) * head_dim; }

  bool operator==(const HeadShape&) const = default;
};

// For each block and KV head: keys [tokens_per_block][head_dim], then values likewise. Strides count values.
struct LayerCache {
  void* data = nullptr;
  int64_t block_stride = 0;
  int64_t head_stride = 0;
  int tokens_per_block = 0;
  // An FP8 cache holds keys and values divided by these. For a bf16 one they are 1.
  bool is_fp8 = false;
  float key_scale = 1;
  float value_scale = 1;

  template <typename Value>
  BATON_HOST_DEVICE Value* Keys(int block, int kv_head) const {
    return static_cast<Value*>(data) + block * block_stride + kv_head * head_stride;
  }
};

}  // namespace baton::cuda
