// The running softmax of both prefill kernels.
#pragma once

#include <cstdint>

#include "kernels/cuda/attention_tiles.cuh"

namespace baton::cuda {

// One warp's softmax for 16 queries, over tiles of kKeys keys. Arrays are laid out as a tensor core leaves
// them, so a lane has a share of two queries, which are called its slots.
template <int kKeys>
class RunningSoftmax {
  // Weights are relative to a base, which follows the largest score only once that leads it by this many
  // powers of two. The sums then seldom need shrinking.
  static constexpr float kLargestLead = 8;

 public:
  using Scores = float[kKeys / 8][4];

  __device__ RunningSoftmax(const AttentionParams& params, const QueryGroup& group, int first_query)
      : params_(params), group_(group), first_query_(first_query), shared_keys_(params, group) {}

  // Turns a tile's scores into weights. Shrink must follow before they are used.
  __device__ void Weigh(int tile, Scores& scores) {
    const int first_key = tile * kKeys;
    if (!shared_keys_.Cover(first_key, kKeys)) Mask(first_key, scores);
    const float scale = ScoreScale(params_);
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
      float largest[2] = {scores[0][2 * slot], scores[0][2 * slot + 1]};
#pragma unroll
      for (int i = 2; i < kKeys / 4; ++i)
        largest[i % 2] = fmaxf(largest[i % 2], scores[i / 2][2 * slot + i % 2]);
      const float in_tile = ReduceLanes(fmaxf(largest[0], largest[1]), 4, Largest{}) * scale;
      const float base = in_tile > base_[slot] + kLargestLead ? in_tile : base_[slot];
      shrink_[slot] = Exp2(base_[slot] - base);
      base_[slot] = base;
      weight_[slot] *= shrink_[slot];
    }
#pragma unroll
    for (int i = 0; i < kKeys / 2; ++i) {
      float& score = scores[i / 4][i % 4];
      score = Exp2(fmaf(score, scale, -base_[i % 4 / 2]));
      weight_[i % 4 / 2] += score;
    }
  }

  // Brings the sums of earlier tiles to the last tile's base.
  template <int kColumnTiles>
  __device__ void Shrink(float (&sums)[kColumnTiles][4]) const {
    if (__all_sync(kAllLanes, shrink_[0] == 1 && shrink_[1] == 1)) return;
#pragma unroll
    for (int i = 0; i < 4 * kColumnTiles; ++i) sums[i / 4][i % 4] *= shrink_[i % 4 / 2];
  }

  // The weights of 16 keys, as a tensor core's first operand.
  static __device__ void Pack(const Scores& weights, int step, uint32_t (&operand)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      operand[i] = PackBf16(weights[2 * step + i / 2][i % 2 * 2], weights[2 * step + i / 2][i % 2 * 2 + 1]);
    }
  }

  // The sums are of the columns from `first_column` on. Those past the head's end are dropped.
  template <int kColumnTiles>
  __device__ void Write(const float (&sums)[kColumnTiles][4], int kv_head, int first_column = 0) const {
    const int column = first_column + Lane() % 4 * kChunkValues;
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
      const float inverse_weight = InverseWeight(params_, group_, kv_head, QueryOf(slot), base_[slot],
                                                 ReduceLanes(weight_[slot], 4, Sum{}));
      Bf16* out = OutputOf(params_, group_, kv_head, QueryOf(slot)) + column;
      const int columns = QueryOf(slot) < group_.num_queries ? params_.heads.head_dim - column : 0;
#pragma unroll
      for (int n = 0; n < kColumnTiles; n += 4) {
        uint32_t pairs[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          pairs[i] = NormalisedPair(sums[n + i][2 * slot], sums[n + i][2 * slot + 1], inverse_weight);
        }
        TransposeAmongFourLanes(pairs);
        if (n * 8 >= columns) continue;
        __stwb(reinterpret_cast<uint4*>(out + n * 8), uint4{pairs[0], pairs[1], pairs[2], pairs[3]});
      }
    }
  }

 private:
  __device__ int QueryOf(int slot) const { return first_query_ + slot * 8 + Lane() / 4; }

  __device__ void Mask(int first_key, Scores& scores) const {
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
      const int position = group_.PositionOf(QueryOf(slot), params_.heads.heads_per_kv());
      const int distance = position - first_key - Lane() % 4 * 2;
      const int window = WindowAt(params_, position);
#pragma unroll
      for (int i = 0; i < kKeys / 4; ++i) {
        if (!IsVisible(distance - i / 2 * 8 - i % 2, window)) scores[i / 2][2 * slot + i % 2] = -INFINITY;
      }
    }
  }

  const AttentionParams& params_;
  const QueryGroup& group_;
  int first_query_;
  SharedKeys shared_keys_;

  float base_[2] = {kNoScore, kNoScore};  // A scaled score.
  float shrink_[2] = {1, 1};
  float weight_[2] = {};  // This lane's share of the total.
};

}  // namespace baton::cuda
