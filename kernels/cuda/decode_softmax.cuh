// The arithmetic of decode attention: a softmax over one piece of a sequence, and the fold that joins pieces.
#pragma once

#include <cstdint>

#include "kernels/cuda/attention_tiles.cuh"

namespace baton::cuda {

// Some columns of one query's softmax over a run of pieces. Fold is the only code that joins pieces, in
// either kernel, and it is exact when either side is empty.
template <int kColumns>
struct Partial {
  float largest = kNoScore;
  float weight = 0;
  float sums[kColumns] = {};

  __device__ void Fold(const Partial& next) {
    const float joint = fmaxf(largest, next.largest);
    const float own_share = Exp2(largest - joint);
    const float next_share = Exp2(next.largest - joint);
    largest = joint;
    weight = fmaf(weight, own_share, next.weight * next_share);
#pragma unroll
    for (int i = 0; i < kColumns; ++i) sums[i] = fmaf(sums[i], own_share, next.sums[i] * next_share);
  }
};

// A thread block's softmax for kTileQueries of a group's queries, over the tiles of one piece. Its warps
// divide a tile's keys to score them, exchange the weights, and divide the columns to sum the values. A lane
// has a share of two queries, which are called its slots.
template <int kWidth>
class PieceSoftmax {
  using Rows = SharedRows<kWidth>;
  static constexpr int kKeysPerWarp = kTileTokens / kAttentionWarps;

 public:
  static constexpr int kSlots = 2;
  static constexpr int kColumnTiles = kWidth / 8 / kAttentionWarps;
  using Columns = Partial<2 * kColumnTiles>;

  __device__ PieceSoftmax(const AttentionParams& params, const QueryGroup& group, int first_query)
      : params_(params), group_(group), first_query_(first_query), shared_keys_(params, group) {}

  __device__ int QueryOf(int slot) const { return first_query_ + slot * 8 + Lane() / 4; }
  // The first of the lane's two columns in column tile `n`.
  static __device__ int ColumnOf(int n) { return (Warp() * kColumnTiles + n) * 8 + Lane() % 4 * 2; }

  // Every thread of the block takes a tile through these three steps, with a barrier after each.

  __device__ void Score(const TileView& tile) {
    const uint32_t query_offset = Rows::Offset(Lane() % 16, Lane() / 16);
    const uint32_t key_offset =
        Rows::Offset(Warp() * kKeysPerWarp + Lane() % 8 + Lane() / 16 * 8, Lane() / 8 % 2);
#pragma unroll
    for (int i = 0; i < 8; ++i) score(i) = 0;
#pragma unroll
    for (int chunk = 0; chunk < Rows::kChunks; chunk += 2) {
      uint32_t queries[4];
      uint32_t keys[4];
      LoadMatrices(queries, tile.queries + Rows::Move(query_offset, first_query_, chunk));
      LoadMatrices(keys, tile.keys + Rows::Move(key_offset, 0, chunk));
      MultiplyAdd(scores_[0], queries, keys[0], keys[1]);
      MultiplyAdd(scores_[1], queries, keys[2], keys[3]);
    }
    CapScores(params_, scores_);
    if (!shared_keys_.Cover(tile.index * kTileTokens, kTileTokens))
      Mask(tile.index * kTileTokens + Warp() * kKeysPerWarp + Lane() % 4 * 2);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const float of_lane = fmaxf(fmaxf(scores_[0][2 * slot], scores_[0][2 * slot + 1]),
                                  fmaxf(scores_[1][2 * slot], scores_[1][2 * slot + 1]));
      const float largest = ReduceLanes(of_lane, 4, Largest{});
      if (Lane() % 4 == 0) LargestOfWarps(slot)[Warp()] = largest;
    }
  }

  __device__ void Weigh(const TileView& tile) {
    RaiseLargest();
#pragma unroll
    for (int i = 0; i < 8; ++i) score(i) = Exp2(fmaf(score(i), ScoreScale(params_), -largest_[i % 4 / 2]));
    WeightsOf(tile, Warp()) = {PackBf16(score(0), score(1)), PackBf16(score(2), score(3)),
                               PackBf16(score(4), score(5)), PackBf16(score(6), score(7))};
  }

  __device__ void AddValues(const TileView& tile) {
#pragma unroll
    for (int warp = 0; warp < kAttentionWarps; warp += 2) {
      AddValues(tile, warp * kKeysPerWarp, WeightsOf(tile, warp), WeightsOf(tile, warp + 1));
    }
  }

  // Returns the slot's result, and starts its next piece.
  __device__ Columns Take(int slot) {
    Columns columns{largest_[slot], weight_[2 * slot]};
    largest_[slot] = kNoScore;
    weight_[2 * slot] = 0;
#pragma unroll
    for (int i = 0; i < 2 * kColumnTiles; ++i) {
      columns.sums[i] = sum(slot, i);
      sum(slot, i) = 0;
    }
    return columns;
  }

 private:
  static __device__ int Warp() { return threadIdx.x / kWarpSize; }

  __device__ float& score(int i) { return scores_[i / 4][i % 4]; }
  __device__ float& sum(int slot, int i) { return sums_[i / 2][2 * slot + i % 2]; }

  __device__ float* LargestOfWarps(int slot) const {
    __shared__ __align__(16) float largest[DecodeGroupQueries(kWidth)][kAttentionWarps];
    return largest[QueryOf(slot)];
  }

  // Weights replace the tile's keys. With room of their own, one block fewer would fit a multiprocessor.
  __device__ uint4& WeightsOf(const TileView& tile, int warp) const {
    auto* weights = static_cast<uint4*>(__cvta_shared_to_generic(tile.keys));
    return weights[first_query_ / kTileQueries * kAttentionThreads + warp * kWarpSize + Lane()];
  }

  __device__ void Mask(int first_key) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int position = group_.PositionOf(QueryOf(i % 4 / 2), params_.heads.heads_per_kv());
      if (!IsVisible(position - (first_key + i / 4 * 8 + i % 2), WindowAt(params_, position)))
        score(i) = -INFINITY;
    }
  }

  // Takes in every warp's scores, and shrinks what has been summed to match.
  __device__ void RaiseLargest() {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const float* each = LargestOfWarps(slot);
      const float in_tile = fmaxf(fmaxf(each[0], each[1]), fmaxf(each[2], each[3]));
      const float largest = fmaxf(largest_[slot], in_tile * ScoreScale(params_));
      const float shrink = Exp2(largest_[slot] - largest);
      largest_[slot] = largest;
      weight_[2 * slot] *= shrink;
#pragma unroll
      for (int i = 0; i < 2 * kColumnTiles; ++i) sum(slot, i) *= shrink;
    }
  }

  // Adds 32 tokens, whose weights came from two warps.
  __device__ void AddValues(const TileView& tile, int first_token, uint4 first, uint4 second) {
    constexpr uint32_t kTwoOnes = 0x3f803f80;
    constexpr int kBatch = kColumnTiles < 8 ? kColumnTiles : 8;
    const uint32_t weights[2][4] = {{first.x, first.y, first.z, first.w},
                                    {second.x, second.y, second.z, second.w}};
#pragma unroll
    for (int start = 0; start < kColumnTiles; start += kBatch) {
      uint32_t values[kBatch][4];
#pragma unroll
      for (int n = 0; n < kBatch; ++n) {
        LoadMatricesTransposed(
            values[n], tile.values + Rows::Offset(first_token + Lane(), Warp() * kColumnTiles + start + n));
      }
#pragma unroll
      for (int step = 0; step < 2; ++step) {
        if (start == 0) MultiplyAdd(weight_, weights[step], kTwoOnes, kTwoOnes);
#pragma unroll
        for (int n = 0; n < kBatch; ++n) {
          MultiplyAdd(sums_[start + n], weights[step], values[n][2 * step], values[n][2 * step + 1]);
        }
      }
    }
  }

  const AttentionParams& params_;
  const QueryGroup& group_;
  int first_query_;
  SharedKeys shared_keys_;
  float scores_[2][4];  // [half of the warp's keys][slot, key], as a tensor core leaves them.
  float largest_[kSlots] = {kNoScore, kNoScore};
  // A product with values of one, which gives every lane the total. Only elements 2 * slot are kept up.
  float weight_[4] = {};
  float sums_[kColumnTiles][4] = {};
};

}  // namespace baton::cuda
