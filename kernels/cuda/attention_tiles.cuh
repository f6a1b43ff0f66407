// What both attention kernels share, above all the stream of KV tiles through shared memory.
#pragma once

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

// The portable kernels are compiled for these. A head between them is padded in shared memory.
inline constexpr int kWidths[] = {32, 64, 96, 128, 256, kMaxHeadDim};

// Calls `visit` with the least width that holds `head_dim`, as a compile-time constant.
template <int kIndex = 0, typename Visit>
cudaError_t WithWidthFor(int head_dim, Visit visit) {
  if constexpr (kIndex == std::extent_v<decltype(kWidths)>) {
    return cudaErrorInvalidValue;
  } else {
    if (head_dim <= kWidths[kIndex]) return visit(std::integral_constant<int, kWidths[kIndex]>{});
    return WithWidthFor<kIndex + 1>(head_dim, visit);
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

// Brings a group's queries, and then tile after tile of one KV head, to a thread block. It holds two tiles as
// they are stored, or one of the widest heads, and of a quantised cache also one that is widened.
template <int kWidth, int kQueries, bool kIsQuantized>
class TileStream {
  using Rows = SharedRows<kWidth>;
  using Staged = StagedTokens<kWidth>;
  static constexpr int kStages = kWidth <= 256 ? 2 : 1;
  static constexpr int kQueryBytes = kQueries * Rows::kRowBytes;
  static constexpr int kKeyBytes = kTileTokens * Rows::kRowBytes;

 public:
  static constexpr int kSharedBytes = kQueryBytes + (kIsQuantized ? 2 + kStages : 2 * kStages) * kKeyBytes;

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

  // Fills the first `query_rows` rows of queries, with zeros past the group's. `visit` may overwrite keys.
  template <typename Visit>
  __device__ void ForEachTile(int query_rows, int first, int end, Visit visit) const {
    // Lane i holds the place of tile i of the next 32, which keeps table loads and divisions out of the loop.
    int64_t places = PlaceOf(first + Lane());
    const auto fetch = [&](int tile) {
      if (tile < end) FetchTile(tile, __shfl_sync(kAllLanes, places, tile - first));
      CloseCopyGroup();
    };
    WaitForEarlierKernels();
    FetchQueries(query_rows);
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) fetch(first + stage);

    for (int tile = first; tile < end; ++tile) {
      WaitForCopyGroups<kStages - 1>();
      if ((tile + kStages - first) % kWarpSize == 0) places = PlaceOf(tile + kStages + Lane());
      if constexpr (kIsQuantized) {
        WidenTile(tile);
        fetch(tile + kStages);
      }
      __syncthreads();
      visit(TileView{tile, SharedBase(), KeysOf(tile), KeysOf(tile) + kKeyBytes});
      __syncthreads();
      if constexpr (!kIsQuantized) fetch(tile + kStages);
    }
  }

 private:
  static __device__ int StageOf(int tile) { return tile & (kStages - 1); }

  static __device__ uint32_t KeysOf(int tile) {
    return SharedBase() + kQueryBytes + (kIsQuantized ? 0 : StageOf(tile)) * 2 * kKeyBytes;
  }

  // Of this warp's keys, which its values follow.
  static __device__ uint32_t StagingOf(int tile) {
    return KeysOf(0) + (2 + StageOf(tile)) * kKeyBytes + threadIdx.x / kWarpSize * 2 * Staged::kBytes;
  }

  // Where it is kWidth, addresses are constants. Other heads take short loops, which cost those no registers.
  __device__ int head_dim() const { return params_.heads.head_dim; }

  __device__ void WidenTile(int tile) const {
    if (params_.cache.format == KvFormat::kNvfp4) {
      WidenSides<KvFormat::kNvfp4, Staged::kEach % 4 == 0 ? 4 : 2>(tile, head_dim());
    } else if (head_dim() == kWidth) {
      WidenSides<KvFormat::kFp8, Staged::kEach <= 16 ? Staged::kEach : 8>(tile, kWidth);
    } else {
      WidenSides<KvFormat::kFp8, 2>(tile, head_dim());
    }
  }

  template <KvFormat kFormat, int kBatch>
  static __device__ void WidenSides(int tile, int head_dim) {
#pragma unroll 1
    for (int side = 0; side < 2; ++side) {
      const uint32_t target = KeysOf(tile) + side * kKeyBytes + WarpRow() * Rows::kRowBytes;
      Staged::template Widen<kFormat, kBatch>(
          StagingOf(tile) + side * Staged::kBytes, head_dim,
          [&](int row, int chunk) { return target + Rows::Offset(row, chunk); });
    }
  }

  // Each warp fetches 16 tokens of a tile, which lie in one block.
  static __device__ int WarpRow() { return threadIdx.x / kWarpSize * kBlockTokenMultiple; }

  __device__ bool SeesAnyFrom(int position) const {
    return position < end_key_ && position + kBlockTokenMultiple > first_key_;
  }

  // Where this warp's keys of `tile` start, in bytes from the layer's first.
  __device__ int64_t PlaceOf(int tile) const {
    const int position = tile * kTileTokens + WarpRow();
    if (!SeesAnyFrom(position)) return 0;
    const LayerCache& cache = params_.cache;
    const unsigned tokens_per_block = cache.tokens_per_block;
    return cache.BytesOf(table_[position / tokens_per_block] * cache.block_stride +
                         kv_head_ * cache.head_stride + position % tokens_per_block * head_dim());
  }

  __device__ void FetchQueries(int rows) const {
    for (int i = threadIdx.x; i < rows * Rows::kChunks; i += kAttentionThreads) {
      const int query = i / Rows::kChunks;
      const int chunk = i % Rows::kChunks;
      const bool exists = query < group_.num_queries && chunk * kChunkValues < head_dim();
      const int64_t offset =
          QueryOffset(params_.heads, group_, kv_head_, exists ? query : 0, params_.heads.qkv_width());
      CopyOrZero(SharedBase() + Rows::Offset(query, chunk), params_.qkv + offset + chunk * kChunkValues,
                 exists, CachePolicy::Normal());
    }
  }

  __device__ void FetchTile(int tile, int64_t place) const {
    const LayerCache& cache = params_.cache;
    const uint8_t* keys = cache.At(0) + place;
    const uint8_t* values = keys + cache.BytesOf(cache.tokens_per_block * head_dim());
    if constexpr (kIsQuantized) {
      const int position = tile * kTileTokens + WarpRow();
      const int bytes = SeesAnyFrom(position) ? cache.BytesOf(kBlockTokenMultiple * head_dim()) : 0;
      Staged::Fetch(StagingOf(tile), keys, bytes, policy_);
      Staged::Fetch(StagingOf(tile) + Staged::kBytes, values, bytes, policy_);
    } else if (head_dim() == kWidth) {
      FetchRows<Staged::kEach <= 16 ? Staged::kEach : 8>(tile, kWidth, keys, values);
    } else {
      FetchRows<1>(tile, head_dim(), keys, values);
    }
  }

  // Positions outside the group's keys become zeros: they may hold NaN, which a weight of 0 would not remove.
  template <int kUnrolled>
  __device__ void FetchRows(int tile, unsigned head_dim, const uint8_t* keys, const uint8_t* values) const {
    const unsigned lane = Lane();
    const unsigned position = tile * kTileTokens + WarpRow();
    const uint32_t target = KeysOf(tile) + WarpRow() * Rows::kRowBytes;
#pragma unroll kUnrolled
    for (int i = 0; i < kBlockTokenMultiple * Rows::kChunks; i += kWarpSize) {
      const unsigned row = (i + lane) / Rows::kChunks;
      const unsigned chunk = (i + lane) % Rows::kChunks;
      const uint32_t address = target + Rows::Offset(row, chunk);
      const size_t offset =
          (size_t{lane} * kChunkValues + i * kChunkValues - row * (kWidth - head_dim)) * sizeof(Bf16);
      const bool wanted = position + row - first_key_ < static_cast<unsigned>(end_key_ - first_key_) &&
                          chunk * kChunkValues < head_dim;
      CopyOrZero(address, keys + offset, wanted, policy_);
      CopyOrZero(address + kKeyBytes, values + offset, wanted, policy_);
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
