// Finds the rank that the k best scores of a row reach, by radix selection. Ranks are all distinct, so
// crowded scores only add passes. A row is cut into slices for the blocks of a cluster, which read each
// other's histograms.
#pragma once

#include <cstdint>

#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/top_k.h"

namespace baton::cuda::top_k {

inline constexpr int kThreads = 512;
inline constexpr int kWarps = kThreads / kWarpSize;
inline constexpr int kMaxClusterBlocks = 8;

inline constexpr int kDigitBits = 12;
inline constexpr int kBins = 1 << kDigitBits;
static_assert(kBins == 8 * kThreads && kMaxClusterBlocks * kWarps == 4 * kWarpSize);

// In the order of the scores.
__device__ inline uint32_t OrderOf(float score) {
  // The sum turns -0 into +0, and every NaN into 0x7fffffff, which the increment wraps to 0.
  const int bits = __float_as_int(__fadd_rn(score, 0.0F));
  return (bits ^ (bits >> 31 | 0x80000000)) + 1;
}

// From the top: a score's order, and the complement of its place in the row. The higher rank is chosen first.
using Rank = uint64_t;
inline constexpr int kPlaceShift = 14;
static_assert(kMaxTopKScores == 1 << (32 - kPlaceShift));

__device__ inline Rank RankOf(uint32_t order, int place) {
  return Rank{order} << 32 | (kMaxTopKScores - 1U - place) << kPlaceShift;
}

__device__ inline int PlaceOf(Rank rank) { return ~static_cast<uint32_t>(rank) >> kPlaceShift; }

// The blocks that work on one row.
struct Team {
  int blocks;

  __device__ void Meet() const {
    if constexpr (kCompilingForHopper) {
      if (blocks > 1) return MeetCluster();
    }
    __syncthreads();
  }

  template <typename T>
  __device__ T* In(int block, T* own) const {
#if __CUDA_ARCH__ >= 900
    if (blocks > 1) return static_cast<T*>(__cluster_map_shared_rank(own, block));
#endif
    return own;
  }
};

// The bin that holds the lowest chosen rank.
struct Boundary {
  int bin;
  int size;
  int wanted;  // Of its ranks.
};

// A count for each warp of a block.
struct alignas(16) WarpCounts {
  int counts[kWarps];

  __device__ void Set(int of_lane) {
    const int sum = __reduce_add_sync(kAllLanes, of_lane);
    if (Lane() == 0) counts[threadIdx.x / kWarpSize] = sum;
  }
};

// Bins are in descending order of their digits, and a thread has eight neighbours.
struct Histogram {
  int4 bins[kThreads][2];
  WarpCounts of_warps;

  __device__ void Clear() { bins[threadIdx.x][0] = bins[threadIdx.x][1] = {}; }
  __device__ void Count(Rank rank, int shift) {
    atomicAdd(reinterpret_cast<int*>(bins) + (~static_cast<uint32_t>(rank >> shift) % kBins), 1);
  }

  // Adds this thread's bins to `counts`, and returns their sum.
  __device__ int AddOwnBins(int (&counts)[8]) const {
    const int4 low = bins[threadIdx.x][0];
    const int4 high = bins[threadIdx.x][1];
    const int own[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    int sum = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      counts[i] += own[i];
      sum += own[i];
    }
    return sum;
  }

  // Over all of the team's histograms. Only the thread that has the boundary writes it.
  __device__ void Search(Team team, int wanted, Boundary& boundary) {
    int counts[8] = {};
    int sum = AddOwnBins(counts);
    of_warps.Set(sum);
    team.Meet();

    const int warp = threadIdx.x / kWarpSize;
    int4 four = {};
    if (Lane() / 4 < team.blocks)
      four = reinterpret_cast<const int4*>(team.In(Lane() / 4, &of_warps))[Lane() % 4];
    const auto before = [&](int end_warp) {
      const int taken = end_warp - Lane() % 4 * 4;
      return __reduce_add_sync(kAllLanes, (taken > 0 ? four.x : 0) + (taken > 1 ? four.y : 0) +
                                              (taken > 2 ? four.z : 0) + (taken > 3 ? four.w : 0));
    };
    const int above = before(warp);
    if (wanted <= above || wanted > before(warp + 1)) return;

#pragma unroll 4
    for (int i = 1; i < team.blocks; ++i) sum += team.In(blockIdx.y ^ i, this)->AddOwnBins(counts);
    int reached = sum;
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const int higher = __shfl_up_sync(kAllLanes, reached, distance);
      reached += Lane() >= distance ? higher : 0;
    }
    wanted -= above + reached - sum;
#pragma unroll
    for (int i = 0; i < 8; wanted -= counts[i++]) {
      if (wanted > 0 && wanted <= counts[i])
        boundary = {kBins - 1 - 8 * static_cast<int>(threadIdx.x) - i, counts[i], wanted};
    }
  }
};

// In shared memory.
class BoundFinder {
 public:
  // A barrier of the block lies between this and Find.
  __device__ void Prepare() { histograms_[0].Clear(); }

  // A bound that exactly `k` ranks of the team's slices reach. slice.ForEach(visit) visits at least the ranks
  // that may be chosen, and slice.Narrow(bound, count) learns that those are the `count` which reach `bound`.
  template <typename Slice>
  __device__ Rank Find(Team team, int k, Slice& slice) {
    constexpr int kFirstShift = 64 - kDigitBits;
    slice.ForEach([&](Rank rank) { histograms_[0].Count(rank, kFirstShift); });
    Rank bound = 0;
    for (int pass = 0, wanted = k, shift = kFirstShift;; pass ^= 1) {
      __syncthreads();
      histograms_[pass].Search(team, wanted, boundary_);
      histograms_[pass ^ 1].Clear();
      __syncthreads();
      const Boundary boundary = boundary_;
      bound |= static_cast<Rank>(boundary.bin) << shift;
      wanted = boundary.wanted;
      if (wanted == boundary.size) return bound;

      slice.Narrow(bound, k - wanted + boundary.size);
      const Rank fixed_bits = ~Rank{0} << shift;
      shift -= kDigitBits;
      slice.ForEach([&](Rank rank) {
        if ((rank & fixed_bits) == bound) histograms_[pass ^ 1].Count(rank, shift);
      });
    }
  }

 private:
  // Passes alternate, so that one is cleared while other blocks still read the other.
  Histogram histograms_[2];
  Boundary boundary_;
};

}  // namespace baton::cuda::top_k
