// What the attention kernels share: their sizes, masks and outputs.
#pragma once

#include <cuda_fp16.h>

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/device.cuh"
#include "kernels/cuda/shared_rows.cuh"
#include "kernels/cuda/staged_tokens.cuh"
#include "kernels/cuda/tensor_core.cuh"

namespace baton::cuda {

inline constexpr int kAttentionWarps = kTileTokens / kBlockTokenMultiple;
inline constexpr int kAttentionThreads = kAttentionWarps * kWarpSize;

// The largest score of a softmax that has seen no key. It is finite so that subtracting it from itself gives
// 0.
inline constexpr float kNoScore = -FLT_MAX;

// Calls `visit` with PaddedWidth(head_dim), as a compile-time constant.
template <int kWidth = PaddedWidth(1), typename Visit>
cudaError_t WithWidthFor(int head_dim, Visit visit) {
  if (head_dim <= kWidth) return visit(std::integral_constant<int, kWidth>{});
  if constexpr (kWidth < kMaxHeadDim) {
    return WithWidthFor<PaddedWidth(kWidth + 1)>(head_dim, visit);
  } else {
    return cudaErrorInvalidValue;
  }
}

// Where one of a group's queries starts, in a matrix whose rows of `width` begin with all heads.
__device__ inline int64_t QueryOffset(const HeadShape& heads, const QueryGroup& group, int kv_head, int query,
                                      int width) {
  const int in_span = group.first_query + query;
  const int64_t row = group.span_first_row + in_span / heads.heads_per_kv();
  return row * width + (kv_head * heads.heads_per_kv() + in_span % heads.heads_per_kv()) * heads.head_dim;
}

__device__ inline Bf16* OutputOf(const AttentionParams& params, const QueryGroup& group, int kv_head,
                                 int query) {
  const HeadShape& heads = params.heads;
  return params.out + QueryOffset(heads, group, kv_head, query, heads.num_heads * heads.head_dim);
}

// Scores are scaled to powers of two.
__device__ inline float ScoreScale(const AttentionParams& params) {
  return params.scale * params.cache.key_scale * static_cast<float>(M_LOG2E);
}

// Comes before the mask, and leaves the scores unscaled. The hardware's tanh has only 11 bits, and the cap
// would multiply its error.
template <int kTiles>
__device__ void CapScores(const AttentionParams& params, float (&scores)[kTiles][4]) {
  if (params.score_cap == 0) return;
  const float cap = __fdividef(params.score_cap, params.scale * params.cache.key_scale);
  const float to_power = __fdividef(2 * static_cast<float>(M_LOG2E), cap);
#pragma unroll
  for (int i = 0; i < 4 * kTiles; ++i) {
    float& score = scores[i / 4][i % 4];
    score = cap - __fdividef(2 * cap, Exp2(score * to_power) + 1);
  }
}

// How many positions a query sees at most, its own included.
__device__ inline int WindowAt(const AttentionParams& params, int position) {
  return params.hides_first_position ? min(params.window, max(position, 1)) : params.window;
}

// The keys that every query of a group sees. Tiles within them need no mask.
class SharedKeys {
 public:
  __device__ SharedKeys(const AttentionParams& params, const QueryGroup& group)
      : last_(group.PositionOf(0, params.heads.heads_per_kv())) {
    const int end = group.EndKey(params.heads.heads_per_kv());
    first_ = end - WindowAt(params, end - 1);
  }

  __device__ bool Cover(int first_key, int count) const {
    return first_key >= first_ && first_key + count - 1 <= last_;
  }

 private:
  int first_;
  int last_;
};

// `distance` is the query's position less the key's. A later key's wraps around to a large number.
__device__ inline bool IsVisible(int distance, int window) {
  return static_cast<unsigned>(distance) < static_cast<unsigned>(window);
}

// What turns a query's sums into its output. `weight` is their total, relative to the scaled score `base`.
__device__ inline float InverseWeight(const AttentionParams& params, const QueryGroup& group, int kv_head,
                                      int query, float base, float weight) {
  if (params.sinks != nullptr) {
    const int heads_per_kv = params.heads.heads_per_kv();
    const float sink = params.sinks[kv_head * heads_per_kv + (group.first_query + query) % heads_per_kv];
    weight += Exp2(fmaf(sink, static_cast<float>(M_LOG2E), -base));
  }
  return params.cache.value_scale / weight;
}

// Adding zero turns -0 into +0: the sign of a zero is the one thing that an unseen tile can change.
__device__ inline uint32_t NormalisedPair(float first, float second, float inverse_weight) {
  return PackBf16(fmaf(first, inverse_weight, 0), fmaf(second, inverse_weight, 0));
}

// Weighted means of values, as two fp16. That rounds an eighth as much as bf16 does, and saturates at 65,504.
__device__ inline uint32_t PackMeans(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

__device__ inline float2 UnpackMeans(uint32_t pair) {
  return {__half2float(__ushort_as_half(pair)), __half2float(__ushort_as_half(pair >> 16))};
}

__device__ inline void TransposeAmongFourLanes(uint32_t (&values)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; ++bit) {
    const bool is_high = (Lane() & bit) != 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if ((i & bit) != 0) continue;
      const uint32_t received = __shfl_xor_sync(kAllLanes, is_high ? values[i] : values[i + bit], bit);
      values[i] = is_high ? received : values[i];
      values[i + bit] = is_high ? values[i + bit] : received;
    }
  }
}

}  // namespace baton::cuda
