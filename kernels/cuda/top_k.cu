// A radix selection over ranks that are all distinct, so crowded scores only add passes. A pass fixes twelve
// bits of the lowest chosen rank. As soon as the ranks still in question fit in shared memory, later passes
// read them there, so a row is usually read twice. The chosen ones are marked in a bitmap, which puts them in
// order. Atomics only count and mark, and their order reaches no result.
//
// With few rows, the blocks of a cluster take a slice each, and read each other's histograms.
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/ranking.cuh"
#include "kernels/cuda/top_k.h"

namespace baton::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kBlocksPerMultiprocessor = 2;
constexpr int kMaxClusterBlocks = 8;
// A cluster's barriers cost more than one block takes for so many scores.
constexpr int kMaxUnsplitScores = 8192;
constexpr int kMaxCandidates = 4096;

// A histogram is searched in two steps by one warp, with two counts in each lane.
constexpr int kFanOut = 2 * kWarpSize;
constexpr int kDigitBits = 12;
constexpr int kBins = kFanOut * kFanOut;
static_assert(kBins == 1 << kDigitBits && kBins == 8 * kThreads);

// From the top: the score, and the complement of its place in the row. The higher rank is chosen first.
using Rank = uint64_t;
constexpr int kPlaceShift = 14;
static_assert(kMaxTopKScores == 1 << (32 - kPlaceShift));

__device__ Rank RankOf(float score, int place) {
  // The sum turns -0 into +0, and every NaN into 0x7fffffff, which the increment wraps to the lowest key.
  const int bits = __float_as_int(__fadd_rn(score, 0.0F));
  const uint32_t key = (bits ^ (bits >> 31 | 0x80000000)) + 1;
  return Rank{key} << 32 | ~static_cast<uint32_t>(place) << kPlaceShift;
}

__device__ int PlaceOf(Rank rank) { return ~static_cast<uint32_t>(rank) >> kPlaceShift; }

struct alignas(16) Histogram {
  int bins[kBins];
  int sums[kFanOut];  // Of each kFanOut bins.

  __device__ int4* OwnBins() { return reinterpret_cast<int4*>(bins) + 2 * threadIdx.x; }
  __device__ void Clear() { OwnBins()[0] = OwnBins()[1] = {}; }

  __device__ void AddUp() {
    constexpr int kLanes = kThreads / kFanOut;
    const int4 low = OwnBins()[0];
    const int4 high = OwnBins()[1];
    const int sum =
        ReduceLanes(low.x + low.y + low.z + low.w + high.x + high.y + high.z + high.w, kLanes, Sum{});
    if (threadIdx.x % kLanes == 0) sums[threadIdx.x / kLanes] = sum;
  }
};

// The bin that holds the lowest chosen rank.
struct Boundary {
  int bin;
  int size;
  int wanted;  // Of its ranks.
};

struct Shared {
  // Passes alternate, so that one is cleared while other blocks still read the other.
  Histogram histograms[2];
  Rank candidates[kMaxCandidates];
  uint32_t marks[kMaxTopKScores / 32];
  int num_candidates;
  int chosen_by_block[kMaxClusterBlocks];
  Boundary boundary;
};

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

  // For one warp: where the `wanted` highest end, in the sums of all blocks' kFanOut `counts`.
  __device__ Boundary Search(int* counts, int wanted) const {
    const int bin = kFanOut - 2 - 2 * Lane();
    int2 pair = {};
#pragma unroll
    for (int block = 0; block < kMaxClusterBlocks; ++block) {
      const int2 part = block < blocks ? *In(block, reinterpret_cast<int2*>(counts + bin)) : int2{};
      pair = {pair.x + part.x, pair.y + part.y};
    }
    int reached = pair.x + pair.y;
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const int higher = __shfl_up_sync(kAllLanes, reached, distance);
      reached += Lane() >= distance ? higher : 0;
    }
    const int left = wanted - (reached - pair.x - pair.y);
    const Boundary own =
        left <= pair.y ? Boundary{bin + 1, pair.y, left} : Boundary{bin, pair.x, left - pair.y};
    const int lane = __ffs(__ballot_sync(kAllLanes, reached >= wanted)) - 1;
    return {__shfl_sync(kAllLanes, own.bin, lane), __shfl_sync(kAllLanes, own.size, lane),
            __shfl_sync(kAllLanes, own.wanted, lane)};
  }
};

// One block's slice of a row.
class Slice {
 public:
  __device__ Slice(Shared& shared, Team team, const float* scores, int count)
      : shared_(shared), team_(team), scores_(scores) {
    const int size = BlocksFor(count, 32 * team.blocks) * 32;
    begin_ = blockIdx.y * size;
    end_ = min(begin_ + size, count);
    shared.histograms[0].Clear();
    for (int word = threadIdx.x; word < Words(); word += kThreads) shared.marks[word] = 0;
    if (threadIdx.x == 0) shared.num_candidates = 0;
    __syncthreads();
  }

  // A bound that exactly `k` of the row's ranks reach.
  __device__ Rank FindBound(int k) {
    int shift = 64 - kDigitBits;
    ForEachScore([&](Rank rank) { atomicAdd(&shared_.histograms[0].bins[rank >> (64 - kDigitBits)], 1); });
    Rank bound = 0;
    for (int pass = 0, wanted = k;; pass ^= 1) {
      const Boundary boundary = FindBoundary(pass, wanted);
      bound |= static_cast<Rank>(boundary.bin) << shift;
      wanted = boundary.wanted;
      if (wanted == boundary.size) return bound;
      if (!has_candidates_ && k - wanted + boundary.size <= kMaxCandidates * team_.blocks)
        TryToCollect(bound);

      const Rank fixed_bits = ~Rank{0} << shift;
      shift -= kDigitBits;
      ForEachCandidate([&](Rank rank) {
        if ((rank & fixed_bits) == bound)
          atomicAdd(&shared_.histograms[pass ^ 1].bins[(rank >> shift) % kBins], 1);
      });
    }
  }

  // Writes this slice's share of the places whose ranks reach `bound`, each with `first` added.
  __device__ void Write(Rank bound, int first, int32_t* chosen) {
    ForEachCandidate([&](Rank rank) {
      const int place = PlaceOf(rank) - begin_;
      if (rank >= bound) atomicOr(&shared_.marks[place / 32], 1U << place % 32);
    });
    __syncthreads();

    const int share = BlocksFor(Words(), kThreads);
    const int first_word = threadIdx.x * share;
    const int end_word = min(first_word + share, Words());
    int own = 0;
    for (int word = first_word; word < end_word; ++word) own += __popc(shared_.marks[word]);
    const int so_far = SumUpToThread(own);
    chosen += so_far - own;
    if (team_.blocks > 1) {
      if (threadIdx.x == kThreads - 1) {
        for (int later = blockIdx.y + 1; later < team_.blocks; ++later)
          *team_.In(later, &shared_.chosen_by_block[blockIdx.y]) = so_far;
      }
      team_.Meet();
      for (int earlier = 0; earlier < blockIdx.y; ++earlier) chosen += shared_.chosen_by_block[earlier];
    }
    for (int word = first_word; word < end_word; ++word) {
      for (uint32_t marks = shared_.marks[word]; marks != 0; marks &= marks - 1)
        *chosen++ = first + begin_ + 32 * word + __ffs(marks) - 1;
    }
  }

 private:
  __device__ int Words() const { return BlocksFor(end_ - begin_, 32); }

  template <typename Visit>
  __device__ void ForEachScore(Visit visit) const {
    constexpr int kLoads = 4;
    constexpr int kStep = 4 * kThreads;
    const int whole = end_ / 4 * 4;
    for (int start = begin_ + 4 * threadIdx.x; start < whole; start += kLoads * kStep) {
      float4 quads[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        if (start + i * kStep < whole)
          quads[i] = *reinterpret_cast<const float4*>(scores_ + start + i * kStep);
      }
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const int place = start + i * kStep;
        if (place >= whole) break;
        visit(RankOf(quads[i].x, place));
        visit(RankOf(quads[i].y, place + 1));
        visit(RankOf(quads[i].z, place + 2));
        visit(RankOf(quads[i].w, place + 3));
      }
    }
    if (const int place = whole + threadIdx.x; place < end_) visit(RankOf(scores_[place], place));
  }

  // Visits at least the ranks that may yet be chosen.
  template <typename Visit>
  __device__ void ForEachCandidate(Visit visit) const {
    if (!has_candidates_) return ForEachScore(visit);
    const int count = shared_.num_candidates;
    for (int i = threadIdx.x; i < count; i += kThreads) visit(shared_.candidates[i]);
  }

  // Fails if this slice has more than its share of the ranks that reach `bound`.
  __device__ void TryToCollect(Rank bound) {
    ForEachScore([&](Rank rank) {
      if (rank < bound) return;
      if (const int slot = atomicAdd(&shared_.num_candidates, 1); slot < kMaxCandidates)
        shared_.candidates[slot] = rank;
    });
    __syncthreads();
    has_candidates_ = shared_.num_candidates <= kMaxCandidates;
  }

  // Ends a pass, and prepares for the next.
  __device__ Boundary FindBoundary(int pass, int wanted) {
    Histogram& histogram = shared_.histograms[pass];
    __syncthreads();
    histogram.AddUp();
    team_.Meet();
    shared_.histograms[pass ^ 1].Clear();
    if (threadIdx.x < kWarpSize) {
      const Boundary coarse = team_.Search(histogram.sums, wanted);
      const Boundary fine = team_.Search(histogram.bins + coarse.bin * kFanOut, coarse.wanted);
      if (threadIdx.x == 0) {
        shared_.boundary = {coarse.bin * kFanOut + fine.bin, fine.size, fine.wanted};
        if (!has_candidates_) shared_.num_candidates = 0;
      }
    }
    __syncthreads();
    return shared_.boundary;
  }

  Shared& shared_;
  Team team_;
  const float* scores_;
  int begin_;
  int end_;
  bool has_candidates_ = false;
};

__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor) TopK(const TopKParams params) {
  extern __shared__ Shared top_k_shared[];
  WaitForEarlierKernels();
  LetNextKernelStart();
  const ScoredPlaces places = params.places[blockIdx.x];
  const bool takes_all = places.count <= params.k;
  const Team team{takes_all || places.count <= kMaxUnsplitScores ? 1 : static_cast<int>(gridDim.y)};
  if (places.count < 0 || blockIdx.y >= team.blocks) return;

  int32_t* chosen = params.chosen + int64_t{blockIdx.x} * params.k;
  if (takes_all) {
    for (int i = threadIdx.x; i < params.k; i += kThreads)
      chosen[i] = i < places.count ? places.first + i : -1;
    return;
  }
  Slice slice(top_k_shared[0], team, params.scores + int64_t{blockIdx.x} * params.stride, places.count);
  slice.Write(slice.FindBound(params.k), places.first, chosen);
}

}  // namespace

cudaError_t LaunchTopK(const TopKParams& params, Stream stream) {
  if (params.k < 1 || params.stride % 4 != 0 || params.stride > kMaxTopKScores) return cudaErrorInvalidValue;
  int blocks = stream.is_hopper && params.stride > kMaxUnsplitScores ? kMaxClusterBlocks : 1;
  while (blocks > 1 && blocks * params.rows > kBlocksPerMultiprocessor * stream.multiprocessors) blocks /= 2;
  return Launch(TopK, {dim3(params.rows, blocks), kThreads, sizeof(Shared), blocks}, params, stream);
}

}  // namespace baton::cuda
