// Softmaxes over pieces of a list of rows, stored in global memory and folded from left to right. A team that
// folds as it goes and a kernel that merges what several teams stored give the same bits.
//
// A fold's time is that of its bytes, so pieces and folds alike are kept as weighted means in fp16, which
// holds any value of a normalised row.
#pragma once

#include <cstdint>

#include "kernels/cuda/latent_attention.h"
#include "kernels/cuda/latent_tile.cuh"

namespace baton::cuda::latent {

// A partial is the means and then a Total. Each 32 means are in the order in which four lanes hold them.
inline constexpr int kTotalAt = kValueWidth / 2;
static_assert(kLatentPartialFloats >= kTotalAt + 2);

// Joins two softmaxes, exactly if either is empty.
class Fold {
 public:
  __device__ Fold(Total earlier, Total later) {
    total_.base = fmaxf(earlier.base, later.base);
    earlier_share_ = earlier.weight * Exp2(earlier.base - total_.base);
    later_share_ = later.weight * Exp2(later.base - total_.base);
    total_.weight = earlier_share_ + later_share_;
    earlier_share_ *= total_.InverseWeight();
    later_share_ *= total_.InverseWeight();
  }

  __device__ Total total() const { return total_; }

  __device__ uint32_t operator()(uint32_t earlier, uint32_t later) const {
    const float2 a = UnpackMeans(earlier);
    const float2 b = UnpackMeans(later);
    return PackMeans(fmaf(a.x, earlier_share_, b.x * later_share_),
                     fmaf(a.y, earlier_share_, b.y * later_share_));
  }

 private:
  Total total_;
  float earlier_share_;
  float later_share_;
};

// A team's registers hold one piece's sums and no more, so the pieces before it are kept in partials.
template <typename Team>
class FoldedPieces {
  static constexpr int kChunks = Team::kColumnTiles / 4;
  using Means = uint32_t[Team::kColumnTiles];

 public:
  // Takes the team's result, for the first `queries` of its queries, and if it `follows` folds it into what
  // the last call stored. If kIsLast the team gets the outcome, and otherwise `partials` do.
  template <bool kIsLast>
  __device__ void Add(Team& team, float* partials, int queries, bool follows) {
    if (!__any_sync(kAllLanes, QueryOf(0) < queries)) return;
    // A query that does not exist reads another's partial, and stores nothing.
    float* const own[2] = {partials + min(QueryOf(0), queries - 1) * kLatentPartialFloats,
                           partials + min(QueryOf(1), queries - 1) * kLatentPartialFloats};
    const Total totals[2] = {team.total(0), team.total(1)};
    Means means[2];
    uint4 stored[2][kChunks] = {};
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
#pragma unroll
      for (int i = 0; i < kChunks; ++i) {
        if (follows) stored[slot][i] = __ldcg(ChunkOf(own[slot], i));
      }
      // Keeps ptxas from putting the loads off.
      __syncwarp();
      Pack(team, slot, means[slot]);
    }
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
      if (follows) {
        FoldIn(stored[slot], totals[slot], slot, means[slot]);
      } else {
        totals_[slot] = totals[slot];
      }
      if constexpr (kIsLast) {
        Unpack(means[slot], slot, team);
      } else if (QueryOf(slot) < queries) {
        Store(means[slot], slot, own[slot]);
      }
    }
    __syncwarp();
  }

 private:
  static __device__ uint4* ChunkOf(float* partial, int i) {
    return reinterpret_cast<uint4*>(partial + Team::kFirstColumn / 2) + 4 * i + Lane() % 4;
  }

  static __device__ void Pack(Team& team, int slot, Means& means) {
    const float inverse_weight = team.total(slot).InverseWeight();
#pragma unroll
    for (int n = 0; n < Team::kColumnTiles; ++n) {
      means[n] = PackMeans(team.sum(slot, n, 0) * inverse_weight, team.sum(slot, n, 1) * inverse_weight);
    }
  }

  __device__ void FoldIn(const uint4 (&stored)[kChunks], Total later, int slot, Means& means) {
    const Fold fold(totals_[slot], later);
    totals_[slot] = fold.total();
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      const uint32_t earlier[] = {stored[i].x, stored[i].y, stored[i].z, stored[i].w};
#pragma unroll
      for (int j = 0; j < 4; ++j) means[4 * i + j] = fold(earlier[j], means[4 * i + j]);
    }
  }

  __device__ void Store(const Means& means, int slot, float* partial) const {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) {
      __stcg(ChunkOf(partial, i), {means[4 * i], means[4 * i + 1], means[4 * i + 2], means[4 * i + 3]});
    }
    if (Team::kFirstColumn == 0 && Lane() % 4 == 0) {
      *reinterpret_cast<float2*>(partial + kTotalAt) = {totals_[slot].base, totals_[slot].weight};
    }
  }

  __device__ void Unpack(const Means& means, int slot, Team& team) const {
    team.total(slot) = totals_[slot];
#pragma unroll
    for (int n = 0; n < Team::kColumnTiles; ++n) {
      const float2 pair = UnpackMeans(means[n]);
      team.sum(slot, n, 0) = pair.x * totals_[slot].weight;
      team.sum(slot, n, 1) = pair.y * totals_[slot].weight;
    }
  }

  Total totals_[2];  // Kept here, since the other team may already have replaced the stored ones.
};

// Four columns of one query's softmax, for each of kThreads threads.
class MergedColumns {
  static constexpr int kBatch = 16;  // Partials that are loaded before any is used.

 public:
  static constexpr int kThreads = kValueWidth / 4;

  // Folds `count` partials, which are `stride` floats apart. Whole warps call it.
  __device__ MergedColumns(const float* partials, int count, int stride, int thread) : thread_(thread) {
    for (int first = 0; first < count; first += kBatch, partials += kBatch * stride) {
      const auto* own = reinterpret_cast<const uint2*>(partials) + thread;
      // Lane i holds the total of partial i.
      float2 totals = {kNoScore, 0};
      if (Lane() < min(count - first, kBatch))
        totals = *reinterpret_cast<const float2*>(partials + Lane() * stride + kTotalAt);
      uint2 means[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i, own += stride / 2) {
        if (first + i < count) means[i] = __ldcg(own);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (i % 4 == 0 && first + i >= count) break;
        const Fold fold(total_, {__shfl_sync(kAllLanes, totals.x, i), __shfl_sync(kAllLanes, totals.y, i)});
        total_ = fold.total();
        means_ = {fold(means_.x, means[i].x), fold(means_.y, means[i].y)};
      }
    }
    weight_ = total_.weight;
  }

  __device__ Total& total() { return total_; }

  __device__ void Write(Bf16* out) const {
    auto* pairs = reinterpret_cast<uint32_t*>(out) + thread_ / 8 * 16 + thread_ % 2 * 8 + thread_ / 2 % 4;
    pairs[0] = Output(means_.x);
    pairs[4] = Output(means_.y);
  }

 private:
  __device__ uint32_t Output(uint32_t means) const {
    const float2 pair = UnpackMeans(means);
    return NormalisedPair(pair.x * weight_, pair.y * weight_, total_.InverseWeight());
  }

  int thread_;
  Total total_;
  float weight_;  // Without a sink.
  uint2 means_ = {};
};

}  // namespace baton::cuda::latent
