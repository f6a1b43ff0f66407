// Softmaxes over pieces of a list of rows, stored in global memory and folded from left to right. A team that
// folds as it goes and a kernel that merges what several teams stored give the same bits.
#pragma once

#include <cstdint>

#include "kernels/cuda/latent_attention.h"
#include "kernels/cuda/latent_tile.cuh"

namespace baton::cuda::latent {

// A partial is kValueWidth sums and then a Total. Each 16 sums are in the order in which four lanes hold
// them.
static_assert(kLatentPartialFloats >= kValueWidth + 2);

// Joins two softmaxes, exactly if either is empty.
class Fold {
 public:
  __device__ Fold(Total earlier, Total later)
      : base_(fmaxf(earlier.base, later.base)),
        earlier_share_(Exp2(earlier.base - base_)),
        later_share_(Exp2(later.base - base_)),
        weight_((*this)(earlier.weight, later.weight)) {}

  __device__ Total total() const { return {base_, weight_}; }
  __device__ float operator()(float earlier, float later) const {
    return fmaf(earlier, earlier_share_, later * later_share_);
  }
  __device__ float4 operator()(float4 earlier, float4 later) const {
    const Fold& fold = *this;
    return {fold(earlier.x, later.x), fold(earlier.y, later.y), fold(earlier.z, later.z),
            fold(earlier.w, later.w)};
  }

 private:
  float base_;
  float earlier_share_;
  float later_share_;
  float weight_;
};

// The four sums of a partial that this lane holds in column tiles n and n + 1.
template <typename Team>
__device__ float4* SumsIn(float* partial, int n) {
  return reinterpret_cast<float4*>(partial + Team::kFirstColumn + 8 * n) + Lane() % 4;
}

template <typename Team>
__device__ float4 SumsOf(Team& team, int slot, int n) {
  return {team.sum(slot, n, 0), team.sum(slot, n, 1), team.sum(slot, n + 1, 0), team.sum(slot, n + 1, 1)};
}

template <typename Team>
__device__ void StorePartial(Team& team, int slot, float* partial) {
#pragma unroll
  for (int n = 0; n < Team::kColumnTiles; n += 2) __stcg(SumsIn<Team>(partial, n), SumsOf(team, slot, n));
  if (Team::kFirstColumn == 0 && Lane() % 4 == 0) {
    *reinterpret_cast<float2*>(partial + kValueWidth) = {team.total(slot).base, team.total(slot).weight};
  }
}

// Puts what this thread stored before the team's result. The caller has kept its total, since the other team
// may have replaced the stored one.
template <typename Team>
__device__ void FoldPartial(Team& team, int slot, float* partial, Total earlier) {
  constexpr int kBatch = 8;  // Loads that are made before any is used.
  const Fold fold(earlier, team.total(slot));
  team.total(slot) = fold.total();
#pragma unroll
  for (int first = 0; first < Team::kColumnTiles; first += 2 * kBatch) {
    float4 stored[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) stored[i] = __ldcg(SumsIn<Team>(partial, first + 2 * i));
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int n = first + 2 * i;
      const float4 sums = fold(stored[i], SumsOf(team, slot, n));
      team.sum(slot, n, 0) = sums.x;
      team.sum(slot, n, 1) = sums.y;
      team.sum(slot, n + 1, 0) = sums.z;
      team.sum(slot, n + 1, 1) = sums.w;
    }
  }
}

// Four columns of one query's softmax, for each of kThreads threads.
class MergedColumns {
  static constexpr int kBatch = 16;  // Partials that are loaded before any is used.

 public:
  static constexpr int kThreads = kValueWidth / 4;

  // Folds `count` partials, which are `stride` floats apart.
  __device__ MergedColumns(const float* partials, int count, int stride, int thread) : thread_(thread) {
    for (int first = 0; first < count; first += kBatch) {
      float2 totals[kBatch];
      float4 sums[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i >= count) continue;
        const float* partial = partials + int64_t{first + i} * stride;
        totals[i] = *reinterpret_cast<const float2*>(partial + kValueWidth);
        sums[i] = reinterpret_cast<const float4*>(partial)[thread];
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i >= count) break;
        const Fold fold(total_, {totals[i].x, totals[i].y});
        total_ = fold.total();
        sums_ = fold(sums_, sums[i]);
      }
    }
  }

  __device__ Total& total() { return total_; }

  __device__ void Write(Bf16* out) const {
    auto* pairs = reinterpret_cast<uint32_t*>(out) + thread_ / 4 * 8 + thread_ % 4;
    pairs[0] = NormalisedPair(sums_.x, sums_.y, total_.InverseWeight());
    pairs[4] = NormalisedPair(sums_.z, sums_.w, total_.InverseWeight());
  }

 private:
  int thread_;
  Total total_;
  float4 sums_ = {};
};

}  // namespace baton::cuda::latent
