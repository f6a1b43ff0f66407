// What both attention kernels are made of: a stream of KV tiles through shared memory, and a warp's online
// softmax.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/device.cuh"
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

// Adding zero turns -0 into +0: the sign of a zero is the one thing that an unseen tile can change.
__device__ inline uint32_t NormalisedPair(float first, float second, float inverse_weight) {
  return PackBf16(fmaf(first, inverse_weight, 0), fmaf(second, inverse_weight, 0));
}

// Rows of kHeadDim values in shared memory. A row's 16-byte chunks are permuted so that the same chunk of
// eight consecutive rows covers every bank.
template <int kHeadDim>
struct SharedRows {
  static constexpr int kChunks = kHeadDim / kChunkValues;
  static constexpr int kRowBytes = kHeadDim * sizeof(Bf16);
  static constexpr int kPermutedBits = kChunks % 8 == 0 ? 7 : 3;

  static __device__ uint32_t Offset(int row, int chunk) {
    const int twist = (kPermutedBits == 7 ? row : row / 2) & kPermutedBits;
    return row * kRowBytes + (chunk ^ twist) * 16;
  }

  // Offset(row + rows, chunk + chunks) from Offset(row, chunk), in a form that compiles to an immediate.
  // `rows` is a multiple of 8, and `chunks` shares no bit with `chunk`.
  static __device__ uint32_t Move(uint32_t offset, int rows, int chunks) {
    return (offset ^ ((chunks & kPermutedBits) * 16)) + (chunks & ~kPermutedBits) * 16 + rows * kRowBytes;
  }
};

// One tile, ready in shared memory.
struct TileView {
  int index;
  uint32_t queries;
  uint32_t keys;
  uint32_t values;
};

// Brings a group's queries, and then tile after tile of one KV head, to a thread block. It holds two tiles.
template <int kHeadDim, int kQueries>
class TileStream {
  using Rows = SharedRows<kHeadDim>;
  static constexpr int kQueryBytes = kQueries * Rows::kRowBytes;
  static constexpr int kKeyBytes = kTileTokens * Rows::kRowBytes;

 public:
  static constexpr int kSharedBytes = kQueryBytes + 4 * kKeyBytes;

  __device__ TileStream(const AttentionParams& params, const QueryGroup& group, int kv_head)
      : params_(params),
        group_(group),
        kv_head_(kv_head),
        table_(params.block_tables->data + group.table_start),
        first_key_(group.FirstKey(params.heads.heads_per_kv(), params.window)),
        end_key_(group.EndKey(params.heads.heads_per_kv())) {}

  __device__ int first_tile() const { return first_key_ / kTileTokens; }
  __device__ int end_tile() const { return BlocksFor(end_key_, kTileTokens); }

  template <typename Visit>
  __device__ void ForEachTile(int first, int end, Visit visit) const {
    const int first_block = BlockOf(first);
    const int second_block = BlockOf(first + 1);
    WaitForEarlierKernels();
    FetchQueries();
    FetchTile(first, first_block);
    CloseCopyGroup();
    if (first + 1 < end) FetchTile(first + 1, second_block);
    CloseCopyGroup();

    for (int tile = first; tile < end; ++tile) {
      const int later_block = BlockOf(tile + 2);  // Early, to hide the load.
      WaitForOlderCopyGroups();
      __syncthreads();
      visit(TileView{tile, Shared(), KeysOf(tile), KeysOf(tile) + kKeyBytes});
      __syncthreads();
      if (tile + 2 < end) FetchTile(tile + 2, later_block);
      CloseCopyGroup();
    }
  }

 private:
  static __device__ uint32_t Shared() {
    extern __shared__ __align__(128) char shared[];
    return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
  }
  static __device__ uint32_t KeysOf(int tile) { return Shared() + kQueryBytes + (tile & 1) * 2 * kKeyBytes; }

  // Each warp fetches 16 tokens of a tile, which lie in one block.
  static __device__ int WarpRow() { return threadIdx.x / kWarpSize * kBlockTokenMultiple; }

  __device__ int BlockOf(int tile) const {
    const int position = tile * kTileTokens + WarpRow();
    const bool needed = position < end_key_ && position + kBlockTokenMultiple > first_key_;
    return needed ? table_[static_cast<unsigned>(position) / params_.cache.tokens_per_block] : 0;
  }

  __device__ void FetchQueries() const {
    for (int i = threadIdx.x; i < kQueries * Rows::kChunks; i += kAttentionThreads) {
      const int query = i / Rows::kChunks;
      const int chunk = i % Rows::kChunks;
      const bool exists = query < group_.num_queries;
      const int64_t offset =
          QueryOffset(params_.heads, group_, kv_head_, exists ? query : 0, params_.heads.qkv_width());
      CopyOrZero(Shared() + Rows::Offset(query, chunk), params_.qkv + offset + chunk * kChunkValues, exists);
    }
  }

  // Positions outside the group's keys become zeros: they may hold NaN, which a weight of 0 would not remove.
  __device__ void FetchTile(int tile, int block) const {
    const unsigned tokens_per_block = params_.cache.tokens_per_block;
    const unsigned lane = threadIdx.x % kWarpSize;
    const unsigned position = tile * kTileTokens + WarpRow();
    const Bf16* keys =
        params_.cache.Keys(block, kv_head_) + position % tokens_per_block * kHeadDim + lane * kChunkValues;
    const Bf16* values = keys + tokens_per_block * kHeadDim;
    const uint32_t target = KeysOf(tile) + WarpRow() * Rows::kRowBytes;
#pragma unroll
    for (int i = 0; i < kBlockTokenMultiple * Rows::kChunks; i += kWarpSize) {
      const unsigned row = (i + lane) / Rows::kChunks;
      const uint32_t address = target + Rows::Offset(row, (i + lane) % Rows::kChunks);
      const bool wanted = position + row - first_key_ < static_cast<unsigned>(end_key_ - first_key_);
      CopyOrZero(address, keys + i * kChunkValues, wanted);
      CopyOrZero(address + kKeyBytes, values + i * kChunkValues, wanted);
    }
  }

  const AttentionParams& params_;
  const QueryGroup& group_;
  int kv_head_;
  const int32_t* table_;
  int first_key_;
  int end_key_;
};

// One warp's softmax over the tiles so far, for 16 * kQueryTiles queries and 8 * kColumnTiles output columns.
// A lane has a share of 2 * kQueryTiles queries, which are called its slots.
template <int kHeadDim, int kQueryTiles, int kColumnTiles>
class OnlineSoftmax {
  using Rows = SharedRows<kHeadDim>;
  static constexpr int kKeyTiles = kTileTokens / 8;
  using Scores = float[kQueryTiles][kKeyTiles][4];

 public:
  static constexpr int kSlots = 2 * kQueryTiles;

  __device__ OnlineSoftmax(const AttentionParams& params, const QueryGroup& group, int first_query,
                           int first_column_tile)
      : params_(params),
        group_(group),
        first_query_(first_query),
        first_column_tile_(first_column_tile),
        first_shared_key_(group.EndKey(params.heads.heads_per_kv()) - params.window),
        last_shared_key_(group.PositionOf(0, params.heads.heads_per_kv())) {
    Clear();
  }

  __device__ void Clear() {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      largest_[slot] = kNoScore;
      weight_[slot] = 0;
#pragma unroll
      for (int n = 0; n < kColumnTiles; ++n) sum(slot, n, 0) = sum(slot, n, 1) = 0;
    }
  }

  __device__ void Add(const TileView& tile) {
    Scores scores = {};
    Score(tile, scores);
    const int first_key = tile.index * kTileTokens;
    if (first_key < first_shared_key_ || first_key + kTileTokens - 1 > last_shared_key_)
      Mask(first_key, scores);
    TurnIntoWeights(scores);
    AddValues(tile, scores);
  }

  __device__ int QueryOf(int slot) const { return first_query_ + slot * 8 + Lane() / 4; }
  // The first of the lane's two columns in column tile `n`.
  __device__ int ColumnOf(int n) const { return (first_column_tile_ + n) * 8 + Lane() % 4 * 2; }

  // The largest scaled score, in powers of two. Weights are relative to it.
  __device__ float largest(int slot) const { return largest_[slot]; }
  // Every lane of the warp must call this.
  __device__ float TotalWeight(int slot) const { return ReduceLanes(weight_[slot], 4, Sum{}); }
  __device__ float& sum(int slot, int n, int column) { return sums_[slot / 2][n][slot % 2 * 2 + column]; }

 private:
  static __device__ int Lane() { return threadIdx.x % kWarpSize; }

  __device__ void Score(const TileView& tile, Scores& scores) const {
    const uint32_t query_offset = Rows::Offset(first_query_ + Lane() % 16, Lane() / 16);
    const uint32_t key_offset = Rows::Offset(Lane() % 8 + Lane() / 16 * 8, Lane() / 8 % 2);
#pragma unroll
    for (int chunk = 0; chunk < Rows::kChunks; chunk += 2) {
      uint32_t queries[kQueryTiles][4];
#pragma unroll
      for (int m = 0; m < kQueryTiles; ++m) {
        LoadMatrices(queries[m], tile.queries + Rows::Move(query_offset, m * 16, chunk));
      }
#pragma unroll
      for (int n = 0; n < kKeyTiles; n += 2) {
        uint32_t keys[4];
        LoadMatrices(keys, tile.keys + Rows::Move(key_offset, n * 8, chunk));
#pragma unroll
        for (int m = 0; m < kQueryTiles; ++m) {
          MultiplyAdd(scores[m][n], queries[m], keys[0], keys[1]);
          MultiplyAdd(scores[m][n + 1], queries[m], keys[2], keys[3]);
        }
      }
    }
  }

  __device__ void Mask(int first_key, Scores& scores) const {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int position = group_.PositionOf(QueryOf(slot), params_.heads.heads_per_kv());
      const int distance = position - first_key - Lane() % 4 * 2;
#pragma unroll
      for (int i = 0; i < 2 * kKeyTiles; ++i) {
        // A later key's distance wraps around to a large number.
        if (static_cast<unsigned>(distance - i / 2 * 8 - i % 2) >= static_cast<unsigned>(params_.window)) {
          scores[slot / 2][i / 2][slot % 2 * 2 + i % 2] = -INFINITY;
        }
      }
    }
  }

  __device__ void TurnIntoWeights(Scores& scores) {
    const float scale = params_.scale * static_cast<float>(M_LOG2E);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const auto score = [&](int i) -> float& { return scores[slot / 2][i / 2][slot % 2 * 2 + i % 2]; };
      float in_tile = score(0);
#pragma unroll
      for (int i = 1; i < 2 * kKeyTiles; ++i) in_tile = fmaxf(in_tile, score(i));
      const float largest = fmaxf(largest_[slot], ReduceLanes(in_tile, 4, Largest{}) * scale);
      const float shrink = Exp2(largest_[slot] - largest);
      largest_[slot] = largest;

      weight_[slot] *= shrink;
#pragma unroll
      for (int i = 0; i < 2 * kKeyTiles; ++i) {
        score(i) = Exp2(fmaf(score(i), scale, -largest));
        weight_[slot] += score(i);
      }
#pragma unroll
      for (int i = 0; i < 2 * kColumnTiles; ++i) sum(slot, i / 2, i % 2) *= shrink;
    }
  }

  // Takes 32 tokens at a time, which is two tensor-core steps for each load.
  __device__ void AddValues(const TileView& tile, const Scores& weights) {
#pragma unroll
    for (int token = 0; token < kTileTokens; token += 32) {
      uint32_t packed[2][kQueryTiles][4];
#pragma unroll
      for (int i = 0; i < 8 * kQueryTiles; ++i) {
        const int m = i / 8;
        const float* pair = &weights[m][token / 8 + i % 8 / 2][i % 2 * 2];
        packed[i % 8 / 4][m][i % 4] = PackBf16(pair[0], pair[1]);
      }
#pragma unroll
      for (int n = 0; n < kColumnTiles; ++n) {
        uint32_t values[4];
        const uint32_t offset = Rows::Move(Rows::Offset(Lane(), 0), token, first_column_tile_ + n);
        LoadMatricesTransposed(values, tile.values + offset);
#pragma unroll
        for (int i = 0; i < 2 * kQueryTiles; ++i) {
          const int step = i / kQueryTiles;
          const int m = i % kQueryTiles;
          MultiplyAdd(sums_[m][n], packed[step][m], values[2 * step], values[2 * step + 1]);
        }
      }
    }
  }

  const AttentionParams& params_;
  const QueryGroup& group_;
  int first_query_;
  int first_column_tile_;
  // Every query of the group sees the keys between these, so tiles within them need no mask.
  int first_shared_key_;
  int last_shared_key_;

  float largest_[kSlots];
  float weight_[kSlots];  // This lane's share.
  float sums_[kQueryTiles][kColumnTiles][4];
};

}  // namespace baton::cuda
