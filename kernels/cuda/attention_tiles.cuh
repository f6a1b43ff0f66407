// What both attention kernels share, above all the stream of KV tiles through shared memory.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/device.cuh"
#include "kernels/cuda/fp8_tokens.cuh"
#include "kernels/cuda/shared_rows.cuh"
#include "kernels/cuda/tensor_core.cuh"

namespace baton::cuda {

inline constexpr int kAttentionWarps = kTileTokens / kBlockTokenMultiple;
inline constexpr int kAttentionThreads = kAttentionWarps * kWarpSize;

// The largest score of a softmax that has seen no key. It is finite so that subtracting it from itself gives
// 0.
inline constexpr float kNoScore = -FLT_MAX;

// Calls `visit` with `head_dim` as a compile-time constant.
template <int kIndex = 0, typename Visit>
cudaError_t WithHeadDim(int head_dim, Visit visit) {
  if constexpr (kIndex == std::extent_v<decltype(kHeadDims)>) {
    return cudaErrorInvalidValue;
  } else {
    if (head_dim == kHeadDims[kIndex]) return visit(std::integral_constant<int, kHeadDims[kIndex]>{});
    return WithHeadDim<kIndex + 1>(head_dim, visit);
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

// `distance` is the query's position less the key's. A later key's wraps around to a large number.
__device__ inline bool IsVisible(int distance, int window) {
  return static_cast<unsigned>(distance) < static_cast<unsigned>(window);
}

// Adding zero turns -0 into +0: the sign of a zero is the one thing that an unseen tile can change.
__device__ inline uint32_t NormalisedPair(float first, float second, float inverse_weight) {
  return PackBf16(fmaf(first, inverse_weight, 0), fmaf(second, inverse_weight, 0));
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

// One tile, ready in shared memory.
struct TileView {
  int index;
  uint32_t queries;
  uint32_t keys;
  uint32_t values;
};

// Brings a group's queries, and then tile after tile of one KV head, to a thread block. It holds two tiles:
// of an FP8 cache, two as they are stored and one widened.
template <int kHeadDim, int kQueries, typename Value>
class TileStream {
  using Rows = SharedRows<kHeadDim>;
  using Staged = Fp8Tokens<kHeadDim>;
  static constexpr bool kIsFp8 = std::is_same_v<Value, Fp8>;
  static constexpr int kQueryBytes = kQueries * Rows::kRowBytes;
  static constexpr int kKeyBytes = kTileTokens * Rows::kRowBytes;

 public:
  static constexpr int kSharedBytes = kQueryBytes + 4 * kKeyBytes;

  __device__ TileStream(const AttentionParams& params, const QueryGroup& group, int kv_head,
                        CachePolicy policy)
      : params_(params),
        group_(group),
        kv_head_(kv_head),
        policy_(policy),
        table_(params.block_tables->data + group.table_start),
        first_key_(group.FirstKey(params.heads.heads_per_kv(), params.window)),
        end_key_(group.EndKey(params.heads.heads_per_kv())) {}

  __device__ int first_tile() const { return first_key_ / kTileTokens; }
  __device__ int end_tile() const { return BlocksFor(end_key_, kTileTokens); }

  template <typename Visit>
  __device__ void ForEachTile(int first, int end, Visit visit) const {
    // Lane i holds the place of tile i of the next 32, which keeps table loads and divisions out of the loop.
    int64_t places = PlaceOf(first + Lane());
    const auto fetch = [&](int tile) {
      if (tile < end)
        FetchTile(tile,
                  params_.cache.Keys<Value>(0, kv_head_) + __shfl_sync(kAllLanes, places, tile - first));
      CloseCopyGroup();
    };
    WaitForEarlierKernels();
    FetchQueries();
    fetch(first);
    fetch(first + 1);

    for (int tile = first; tile < end; ++tile) {
      WaitForCopyGroups<1>();
      if ((tile + 2 - first) % kWarpSize == 0) places = PlaceOf(tile + 2 + Lane());
      if constexpr (kIsFp8) {
        WidenTile(tile);
        fetch(tile + 2);
      }
      __syncthreads();
      visit(TileView{tile, SharedBase(), KeysOf(tile), KeysOf(tile) + kKeyBytes});
      __syncthreads();
      if constexpr (!kIsFp8) fetch(tile + 2);
    }
  }

 private:
  static __device__ uint32_t KeysOf(int tile) {
    return SharedBase() + kQueryBytes + (kIsFp8 ? 0 : tile & 1) * 2 * kKeyBytes;
  }

  // Of this warp's keys, which its values follow.
  static __device__ uint32_t StagingOf(int tile) {
    return KeysOf(0) + (2 + (tile & 1)) * kKeyBytes + threadIdx.x / kWarpSize * 2 * Staged::kBytes;
  }

  static __device__ void WidenTile(int tile) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const uint32_t target = KeysOf(tile) + side * kKeyBytes + WarpRow() * Rows::kRowBytes;
      Staged::Widen(StagingOf(tile) + side * Staged::kBytes,
                    [&](int row, int chunk) { return target + Rows::Offset(row, chunk); });
    }
  }

  // Each warp fetches 16 tokens of a tile, which lie in one block.
  static __device__ int WarpRow() { return threadIdx.x / kWarpSize * kBlockTokenMultiple; }

  __device__ bool SeesAnyFrom(int position) const {
    return position < end_key_ && position + kBlockTokenMultiple > first_key_;
  }

  // Where this warp's keys of `tile` start, counted from the KV head's keys in block 0.
  __device__ int64_t PlaceOf(int tile) const {
    const int position = tile * kTileTokens + WarpRow();
    if (!SeesAnyFrom(position)) return 0;
    const unsigned tokens_per_block = params_.cache.tokens_per_block;
    return table_[position / tokens_per_block] * params_.cache.block_stride +
           position % tokens_per_block * kHeadDim;
  }

  __device__ void FetchQueries() const {
    for (int i = threadIdx.x; i < kQueries * Rows::kChunks; i += kAttentionThreads) {
      const int query = i / Rows::kChunks;
      const int chunk = i % Rows::kChunks;
      const bool exists = query < group_.num_queries;
      const int64_t offset =
          QueryOffset(params_.heads, group_, kv_head_, exists ? query : 0, params_.heads.qkv_width());
      CopyOrZero(SharedBase() + Rows::Offset(query, chunk), params_.qkv + offset + chunk * kChunkValues,
                 exists, CachePolicy::Normal());
    }
  }

  __device__ void FetchTile(int tile, const Fp8* keys) const {
    const bool wanted = SeesAnyFrom(tile * kTileTokens + WarpRow());
    Staged::Fetch(StagingOf(tile), keys, wanted, policy_);
    Staged::Fetch(StagingOf(tile) + Staged::kBytes, keys + params_.cache.tokens_per_block * kHeadDim, wanted,
                  policy_);
  }

  // Positions outside the group's keys become zeros: they may hold NaN, which a weight of 0 would not remove.
  __device__ void FetchTile(int tile, const Bf16* first_key) const {
    const unsigned lane = Lane();
    const unsigned position = tile * kTileTokens + WarpRow();
    const Bf16* keys = first_key + lane * kChunkValues;
    const Bf16* values = keys + params_.cache.tokens_per_block * kHeadDim;
    const uint32_t target = KeysOf(tile) + WarpRow() * Rows::kRowBytes;
#pragma unroll
    for (int i = 0; i < kBlockTokenMultiple * Rows::kChunks; i += kWarpSize) {
      const unsigned row = (i + lane) / Rows::kChunks;
      const uint32_t address = target + Rows::Offset(row, (i + lane) % Rows::kChunks);
      const bool wanted = position + row - first_key_ < static_cast<unsigned>(end_key_ - first_key_);
      CopyOrZero(address, keys + i * kChunkValues, wanted, policy_);
      CopyOrZero(address + kKeyBytes, values + i * kChunkValues, wanted, policy_);
    }
  }

  const AttentionParams& params_;
  const QueryGroup& group_;
  int kv_head_;
  CachePolicy policy_;
  const int32_t* table_;
  int first_key_;
  int end_key_;
};

}  // namespace baton::cuda
