// One warp's choice of experts for one row.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/ranking.cuh"
#include "kernels/cuda/router.h"

namespace baton::cuda {

// In shared memory, for each warp.
inline constexpr int kRouterFloatsPerExpert = 2;

// A lane looks after every 32nd expert, kOwn at most. A layer waits for this, so it is short straight code.
template <int kOwn>
class WarpRouter {
 public:
  // Reads only weights.
  __device__ WarpRouter(const RouterParams& params, float* shared)
      : params_(params), routing_(params.routing), shared_scores_(shared) {
    ForOwn(
        [&](int i, int expert) { ranks_[i] = Exists(expert) ? ValueOr(params.choice_bias, expert, 0) : 0; });
  }

  // Once only. Lane i gets the choice with the i-th lowest expert, without its place.
  __device__ ExpertChoice Choose(int row) {
    Score(params_.logits + int64_t{row} * routing_.experts);
    const int expert = Sorted(params_.table != nullptr ? LookUp(row) : Best());
    const float score = Lane() < routing_.chosen ? shared_scores_[expert] : 0;
    const float sum = routing_.normalizes ? ReduceLanes(score, kWarpSize, Sum{}) : 1;
    const float scale = routing_.scale * ValueOr(params_.expert_scales, expert, 1);
    // Zero would take a division's slow path.
    return {.expert = expert, .weight = score > 0 ? score / sum * scale : 0};
  }

 private:
  static __device__ float FiniteOrZero(float value) { return isfinite(value) ? value : 0; }
  static __device__ float ValueOr(const float* values, int expert, float otherwise) {
    return values != nullptr ? values[expert] : otherwise;
  }
  // Orders as `rank` does, and is above 0.
  static __device__ uint32_t OrderOf(float rank) { return KeyOf(rank, 0) >> 32; }

  // The id with the highest order, and of those the lowest.
  static __device__ int Winner(uint32_t order, int id) {
    return __reduce_min_sync(kAllLanes, order == __reduce_max_sync(kAllLanes, order) ? id : kMaxExperts);
  }

  template <typename Visit>
  static __device__ void ForOwn(Visit visit) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) visit(i, i * kWarpSize + Lane());
  }

  __device__ bool Exists(int expert) const { return expert < routing_.experts; }

  __device__ void Score(const float* logits) {
    float scores[kOwn];
    ForOwn([&](int i, int expert) { scores[i] = Exists(expert) ? logits[expert] : -INFINITY; });
    if (routing_.scoring == Routing::Scoring::kSoftmax) {
      float largest = -INFINITY;
      ForOwn([&](int i, int /*expert*/) { largest = fmaxf(largest, scores[i]); });
      largest = ReduceLanes(largest, kWarpSize, Largest{});
      float sum = 0;
      ForOwn([&](int i, int /*expert*/) { sum += scores[i] = expf(scores[i] - largest); });
      const float share = 1 / ReduceLanes(sum, kWarpSize, Sum{});
      ForOwn([&](int i, int /*expert*/) { scores[i] *= share; });
    } else if (routing_.scoring == Routing::Scoring::kSigmoid) {
      ForOwn([&](int i, int /*expert*/) { scores[i] = __fdividef(1, 1 + expf(-scores[i])); });
    } else {
      ForOwn([&](int i, int /*expert*/) {
        scores[i] = sqrtf(scores[i] > 20 ? scores[i] : log1pf(expf(scores[i])));
      });
    }
    ForOwn([&](int i, int expert) {
      const float score = FiniteOrZero(scores[i]);
      ranks_[i] = FiniteOrZero(score + ranks_[i]);
      if (Exists(expert)) shared_scores_[expert] = score;
    });
    __syncwarp();
  }

  // Takes the experts of the other groups out of the running.
  __device__ void KeepBestGroups(uint32_t (&orders)[kOwn]) const {
    const int size = routing_.experts / routing_.groups;
    float* ranks = shared_scores_ + routing_.experts;
    ForOwn([&](int i, int expert) {
      if (Exists(expert)) ranks[expert] = ranks_[i];
    });
    __syncwarp();
    uint32_t order = 0;
    if (Lane() < routing_.groups) {
      float best = -INFINITY;
      float second = best;
      // Lanes start at different members, which lie in different banks.
      for (int i = 0, member = Lane() % size; i < size; ++i, member = member + 1 < size ? member + 1 : 0) {
        const float rank = ranks[Lane() * size + member];
        second = fmaxf(second, fminf(best, rank));
        best = fmaxf(best, rank);
      }
      order = OrderOf(routing_.group_terms == 2 ? best + second : best);
    }
    uint32_t kept = 0;
#pragma unroll 1
    for (int i = 0; i < routing_.chosen_groups; ++i)
      kept |= 1U << Winner(kept >> Lane() & 1 ? 0 : order, Lane());
    ForOwn([&](int i, int expert) {
      if (Exists(expert) && (kept >> expert / size & 1) == 0) orders[i] = 0;
    });
  }

  __device__ int Best() const {
    uint32_t orders[kOwn];
    ForOwn([&](int i, int expert) { orders[i] = Exists(expert) ? OrderOf(ranks_[i]) : 0; });
    if (routing_.chosen_groups < routing_.groups) KeepBestGroups(orders);
    int own = 0;
#pragma unroll 1
    for (int choice = 0; choice < routing_.chosen; ++choice) {
      uint32_t highest = 0;
      int best = 0;
      ForOwn([&](int i, int expert) {
        best = orders[i] > highest ? expert : best;
        highest = max(highest, orders[i]);
      });
      const int winner = Winner(highest, best);
      ForOwn([&](int i, int expert) { orders[i] = expert == winner ? 0 : orders[i]; });
      if (choice == Lane()) own = winner;
    }
    return own;
  }

  __device__ int LookUp(int row) const {
    int token = params_.tokens->data[row];
    if (token < 0) token = params_.pending_tokens[-1 - token];
    if (Lane() >= routing_.chosen) return 0;
    const auto expert = static_cast<int>(params_.table[int64_t{token} * routing_.chosen + Lane()]);
    return min(max(expert, 0), routing_.experts - 1);
  }

  // A table may name an expert twice, so the lane breaks ties.
  __device__ int Sorted(int expert) const {
    unsigned key = Lane() < routing_.chosen ? expert * kWarpSize + Lane() : ~0U;
    int own = 0;
#pragma unroll 1
    for (int i = 0; i < routing_.chosen; ++i) {
      const unsigned lowest = __reduce_min_sync(kAllLanes, key);
      if (key == lowest) key = ~0U;
      if (i == Lane()) own = static_cast<int>(lowest / kWarpSize);
    }
    return own;
  }

  const RouterParams& params_;
  const Routing& routing_;
  float* shared_scores_;  // Followed by room for the ranks.
  float ranks_[kOwn];     // At first the choice biases.
};

}  // namespace baton::cuda
