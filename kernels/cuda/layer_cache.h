// One layer's heads, and where its keys and values lie in the pool.
#pragma once

#include <cstdint>

#include "kernels/cuda/types.h"
#include "kernels/sampling_math.h"

namespace baton::cuda {

// A head's size is a multiple of the first, and at most the second.
inline constexpr int kHeadDimMultiple = 16;
inline constexpr int kMaxHeadDim = 512;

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

enum class KvFormat : uint8_t { kBf16, kFp8, kNvfp4 };

// For each block and KV head: keys [tokens_per_block][head_dim], then values likewise. Strides count values.
// nvfp4_cache.cuh has the order of that format's bytes.
struct LayerCache {
  void* data = nullptr;
  int64_t block_stride = 0;
  int64_t head_stride = 0;
  int tokens_per_block = 0;
  // A quantised cache holds keys and values divided by these. For a bf16 one they are 1.
  KvFormat format = KvFormat::kBf16;
  float key_scale = 1;
  float value_scale = 1;

  BATON_HOST_DEVICE bool is_quantized() const { return format != KvFormat::kBf16; }

  // Of a multiple of 16 values.
  template <typename Count>
  BATON_HOST_DEVICE Count BytesOf(Count values) const {
    return (values >> 4) * (format == KvFormat::kBf16 ? 32 : format == KvFormat::kFp8 ? 16 : 9);
  }

  BATON_HOST_DEVICE uint8_t* At(int64_t values) const {
    return static_cast<uint8_t*>(data) + BytesOf(values);
  }

  template <typename Value>
  BATON_HOST_DEVICE Value* Keys(int block, int kv_head) const {
    return static_cast<Value*>(data) + block * block_stride + kv_head * head_stride;
  }
};

}  // namespace baton::cuda
