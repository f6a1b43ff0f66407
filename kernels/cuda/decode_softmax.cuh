// The arithmetic of decode attention: a softmax over one piece of a sequence, and the fold that joins pieces.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "kernels/cuda/nvfp4_tile.cuh"
#include "kernels/cuda/plain_tile.cuh"
#include "kernels/cuda/tile_stream.cuh"

namespace baton::cuda {

// Some pairs of columns of one query's softmax over a piece.
template <int kPairs>
struct Piece {
  float largest = kNoScore;
  float weight = 0;
  uint32_t means[kPairs] = {};
};

// The same over a run of pieces. Add is the only code that joins pieces, in either kernel, and an empty piece
// changes nothing.
template <int kPairs>
struct Fold {
  float largest = kNoScore;
  float weight = 0;
  float2 sums[kPairs] = {};

  __device__ void Add(const Piece<kPairs>& next) {
    const float joint = fmaxf(largest, next.largest);
    const float own_share = Exp2(largest - joint);
    const float next_weight = next.weight * Exp2(next.largest - joint);
    largest = joint;
    weight = fmaf(weight, own_share, next_weight);
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const float2 means = UnpackMeans(next.means[i]);
      sums[i] = {fmaf(sums[i].x, own_share, means.x * next_weight),
                 fmaf(sums[i].y, own_share, means.y * next_weight)};
    }
  }
};

// How a query's pairs of columns are dealt to the four lanes that share it in each warp. A partial has them
// in the same order, so that a lane's are neighbours.
struct ColumnOrder {
  int pairs_each = 0;
  int run = 1;  // The pairs that are neighbours in a row too. A power of two.

  // The first column of pair `n` of owner number `owner`.
  __device__ int ColumnOf(int owner, int n) const {
    const int in_run = n & (run - 1);
    return (owner / 4 * pairs_each + n - in_run) * 8 + (owner % 4 * run + in_run) * 2;
  }
};

// Each warp's largest score of a tile. It stands apart so that a kernel has one for all its kinds of softmax.
template <int kQueries>
__device__ float* LargestScores(int query) {
  __shared__ __align__(16) float largest[kQueries][kAttentionWarps];
  return largest[query];
}

// A thread block's softmax for kQueryTiles x kTileQueries queries, over the tiles of one piece. Its warps
// divide a tile's keys to score them, exchange the weights, and divide the columns to sum the values. A lane
// has a share of two queries of each tile of queries, which are called its slots.
template <int kWidth, int kQueryTiles, TileForm kForm>
class PieceSoftmax {
  using QueryRows = SharedRows<kWidth>;
  using Tile = std::conditional_t<kForm == TileForm::kNvfp4, Nvfp4Tile<kWidth>, PlainTile<kWidth, kForm>>;
  static constexpr int kKeysPerWarp = kTileTokens / kAttentionWarps;
  static constexpr bool kIsFp8 = kForm == TileForm::kFp8;

 public:
  static constexpr int kSlots = 2 * kQueryTiles;
  static constexpr int kColumnTiles = kWidth / 8 / kAttentionWarps;
  static constexpr ColumnOrder kOrder = {kColumnTiles, PackingOf(kForm)};

  __device__ PieceSoftmax(const AttentionParams& params, const QueryGroup& group)
      : params_(params), group_(group), shared_keys_(params, group) {
#pragma unroll
    for (float& largest : largest_) largest = kNoScore;
  }

  static __device__ int QueryOf(int slot) { return slot * 8 + Lane() / 4; }
  static __device__ int Owner() { return Warp() * 4 + Lane() % 4; }
  static __device__ int ColumnOf(int n) { return ColumnOrder{kOrder}.ColumnOf(Owner(), n); }

  // Every thread of the block takes a tile through these three steps, with a barrier between them.

  __device__ void Score(const TileView& tile) {
    MultiplyKeys(tile);
#pragma unroll
    for (auto& scores : scores_) CapScores(params_, scores);
    if (!shared_keys_.Cover(tile.index * kTileTokens, kTileTokens))
      Mask(tile.index * kTileTokens + Warp() * kKeysPerWarp + Lane() % 4 * 2);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const float of_lane =
          fmaxf(fmaxf(score(slot, 0), score(slot, 1)), fmaxf(score(slot, 2), score(slot, 3)));
      const float largest = ReduceLanes(of_lane, 4, Largest{});
      if (Lane() % 4 == 0) LargestOfWarps(slot)[Warp()] = largest;
    }
  }

  __device__ void Weigh(const TileView& tile) {
    RaiseLargest();
    const auto pair = [&](int slot, int i) {
      const auto weight = [&](float score) {
        return Exp2(fmaf(score, ScoreScale(params_), -largest_[slot]));
      };
      return PackBf16(weight(score(slot, i)), weight(score(slot, i + 1)));
    };
#pragma unroll
    for (int slot = 0; slot < kSlots; slot += 2)
      WeightsOf(tile, slot / 2, Warp()) = {pair(slot, 0), pair(slot + 1, 0), pair(slot, 2),
                                           pair(slot + 1, 2)};
  }

  __device__ void AddValues(const TileView& tile) {
    constexpr uint32_t kTwoOnes = 0x3f803f80;
#pragma unroll
    for (int warp = 0; warp < kAttentionWarps; warp += 2) {
      uint32_t weights[kQueryTiles][2][4];  // Of 32 tokens, which came from two warps.
#pragma unroll
      for (int i = 0; i < 2 * kQueryTiles; ++i) {
        const uint4 stored = WeightsOf(tile, i / 2, warp + i % 2);
        std::memcpy(weights[i / 2][i % 2], &stored, sizeof(stored));
        MultiplyAdd(weight_[i / 2], weights[i / 2][i % 2], kTwoOnes, kTwoOnes);
      }
      Tile::ForValues(tile.values, warp * kKeysPerWarp, Warp(),
                      [&](int step, int n, uint32_t low, uint32_t high) {
#pragma unroll
                        for (int i = 0; i < kQueryTiles; ++i)
                          MultiplyAdd(sums_[i][n], weights[i][step], low, high);
                      });
    }
  }

  // Returns the slot's result, and starts its next piece.
  __device__ Piece<kColumnTiles> Take(int slot) {
    Piece<kColumnTiles> piece{largest_[slot], weight(slot)};
    const float inverse_weight = piece.weight > 0 ? __fdividef(1, piece.weight) * Tile::kUnit : 0;
    largest_[slot] = kNoScore;
    weight(slot) = 0;
#pragma unroll
    for (int n = 0; n < kColumnTiles; ++n) {
      piece.means[n] = PackMeans(sum(slot, 2 * n) * inverse_weight, sum(slot, 2 * n + 1) * inverse_weight);
      sum(slot, 2 * n) = sum(slot, 2 * n + 1) = 0;
    }
    return piece;
  }

 private:
  static __device__ int Warp() { return threadIdx.x / kWarpSize; }

  __device__ float& score(int slot, int i) { return scores_[slot / 2][i / 2][slot % 2 * 2 + i % 2]; }
  __device__ float& weight(int slot) { return weight_[slot / 2][slot % 2 * 2]; }
  // In FP8, one product gives the even columns of 16 and the next the odd ones.
  __device__ float& sum(int slot, int i) {
    return kIsFp8 ? sums_[slot / 2][i / 4 * 2 + i % 2][slot % 2 * 2 + i / 2 % 2]
                  : sums_[slot / 2][i / 2][slot % 2 * 2 + i % 2];
  }

  static __device__ float* LargestOfWarps(int slot) {
    return LargestScores<DecodeGroupQueries(kWidth)>(QueryOf(slot));
  }

  // Weights replace the tile's keys. With room of their own, one block fewer would fit a multiprocessor.
  static __device__ uint4& WeightsOf(const TileView& tile, int query_tile, int warp) {
    static_assert(kQueryTiles * kAttentionThreads * sizeof(uint4) <=
                  kTileTokens * TileRows<kWidth, kForm>::kRowBytes);
    uint4* weights = &SharedAt<uint4>(tile.keys);
    return weights[query_tile * kAttentionThreads + warp * kWarpSize + Lane()];
  }

  __device__ void MultiplyKeys(const TileView& tile) {
    const uint32_t query_offset = QueryRows::Offset(Lane() % 16, Lane() / 16);
#pragma unroll
    for (int i = 0; i < 4 * kSlots; ++i) score(i / 4, i % 4) = 0;
    Tile::ForKeys(tile.keys, Warp() * kKeysPerWarp, [&](int chunk, uint4 keys) {
#pragma unroll
      for (int i = 0; i < kQueryTiles; ++i) {
        uint32_t queries[4];
        LoadMatrices(queries, tile.queries + QueryRows::Move(query_offset, i * kTileQueries, chunk));
        MultiplyAdd(scores_[i][0], queries, keys.x, keys.y);
        MultiplyAdd(scores_[i][1], queries, keys.z, keys.w);
      }
    });
#pragma unroll
    for (int i = 0; i < 4 * kSlots; ++i) score(i / 4, i % 4) *= Tile::kUnit;
  }

  __device__ void Mask(int first_key) {
#pragma unroll
    for (int i = 0; i < 4 * kSlots; ++i) {
      const int position = group_.PositionOf(QueryOf(i / 4), params_.heads.heads_per_kv());
      if (!IsVisible(position - (first_key + i % 4 / 2 * 8 + i % 2), WindowAt(params_, position)))
        score(i / 4, i % 4) = -INFINITY;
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
      weight(slot) *= shrink;
#pragma unroll
      for (int i = 0; i < 2 * kColumnTiles; ++i) sum(slot, i) *= shrink;
    }
  }

  const AttentionParams& params_;
  const QueryGroup& group_;
  SharedKeys shared_keys_;
  // [half of the warp's keys][slot, key] of each tile of queries, as a tensor core leaves them.
  float scores_[kQueryTiles][2][4];
  float largest_[kSlots];
  // A product with values of one, which gives every lane the total. Only elements 0 and 2 are kept up.
  float weight_[kQueryTiles][4] = {};
  float sums_[kQueryTiles][kColumnTiles][4] = {};
};

}  // namespace baton::cuda
