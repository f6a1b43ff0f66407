// A block finds the row's bound with the others of its cluster, and writes the places of its slice that reach
// it. Atomics only count and mark, and their order reaches no result.
#include "kernels/cuda/ranking.cuh"
#include "kernels/cuda/top_k.h"
#include "kernels/cuda/top_k_bound.cuh"

namespace baton::cuda {
namespace top_k {
namespace {

constexpr int kMaxHeldEach = 32;
constexpr int kHeldTogether = 4;  // Without a branch between them.
constexpr int kMaxHeldScores = kMaxHeldEach * kThreads;
constexpr int kMaxCandidates = 4096;

struct Shared {
  BoundFinder finder;
  WarpCounts chosen_by_warp;
  int chosen_by_block[kMaxClusterBlocks];
  // For a StreamedSlice.
  int num_candidates;
  Rank candidates[kMaxCandidates];
  uint32_t marks[kMaxTopKScores / 32];
};

// One block's share of a row.
struct Slice {
  Shared& shared;
  Team team;
  const float* scores;  // The row's.
  int count;            // The row's.
  int size;             // Rounded up, so the last slices may reach past the row.

  __device__ int begin() const { return blockIdx.y * size; }

  // How many the blocks before this one have chosen. The last thread knows this one's. It is also the last
  // barrier of the team, after which a block may leave.
  __device__ int ChosenBefore(int by_block) const {
    if (team.blocks == 1) return 0;
    if (threadIdx.x == kThreads - 1) {
      for (int later = blockIdx.y + 1; later < team.blocks; ++later)
        *team.In(later, &shared.chosen_by_block[blockIdx.y]) = by_block;
    }
    team.Meet();
    return __reduce_add_sync(kAllLanes, Lane() < blockIdx.y ? shared.chosen_by_block[Lane()] : 0);
  }
};

// A slice that fits in registers. A warp has a run of it, so ballots put the chosen places in order.
class HeldSlice : Slice {
 public:
  // Places past the row count as NaN, and so rank below all of the row's.
  __device__ explicit HeldSlice(const Slice& slice)
      : Slice(slice), first_place_(begin() + threadIdx.x / kWarpSize * (size / kWarps) + Lane()) {
    ForEachHeld([&](int i, int place) { orders_[i] = __float_as_uint(place < count ? scores[place] : NAN); });
    ForEachHeld([&](int i, int /*place*/) { orders_[i] = OrderOf(__uint_as_float(orders_[i])); });
  }

  template <typename Visit>
  __device__ void ForEach(Visit visit) const {
    ForEachHeld([&](int i, int place) { visit(RankOf(orders_[i], place)); });
  }

  __device__ void Narrow(Rank /*bound*/, int /*count*/) {}

  __device__ void Write(Rank bound, int first, int32_t* chosen) const {
    uint32_t marks = 0;
    ForEachHeld([&](int i, int place) { marks |= RankOf(orders_[i], place) >= bound ? 1U << i : 0; });
    shared.chosen_by_warp.Set(__popc(marks));
    __syncthreads();
    const int of_warp = Lane() < kWarps ? shared.chosen_by_warp.counts[Lane()] : 0;
    int at = __reduce_add_sync(kAllLanes, Lane() < threadIdx.x / kWarpSize ? of_warp : 0) +
             ChosenBefore(__reduce_add_sync(kAllLanes, of_warp));
    ForEachHeld([&](int i, int place) {
      const bool is_chosen = (marks >> i & 1) != 0;
      const unsigned lanes = __ballot_sync(kAllLanes, is_chosen);
      if (is_chosen) chosen[at + __popc(lanes & ((1U << Lane()) - 1))] = first + place;
      at += __popc(lanes);
    });
  }

 private:
  template <typename Visit>
  __device__ void ForEachHeld(Visit visit) const {
    // Otherwise the compiler keeps every place from one loop to the next, and runs out of registers.
    int first_place = first_place_;
    asm volatile("" : "+r"(first_place));
#pragma unroll
    for (int i = 0; i < kMaxHeldEach; ++i) {
      if (i % kHeldTogether == 0 && i * kThreads >= size) break;
      visit(i, first_place + i * kWarpSize);
    }
  }

  int first_place_;
  uint32_t orders_[kMaxHeldEach];
};

// A longer slice. As soon as the ranks still in question fit in shared memory, later passes read them there:
// so it is usually read twice. A bitmap puts the chosen places in order.
class StreamedSlice : Slice {
 public:
  __device__ explicit StreamedSlice(const Slice& slice) : Slice(slice) {
    for (int word = threadIdx.x; word < Words(); word += kThreads) shared.marks[word] = 0;
  }

  template <typename Visit>
  __device__ void ForEach(Visit visit) const {
    if (!has_candidates_) return ForEachScore</*kBackwards=*/false>(visit);
    const int candidates = shared.num_candidates;
    for (int i = threadIdx.x; i < candidates; i += kThreads) visit(shared.candidates[i]);
  }

  // Changes nothing if this slice has too many of them. The end was read last, and may still be in the cache.
  __device__ void Narrow(Rank bound, int reaching) {
    if (has_candidates_ || reaching > kMaxCandidates * team.blocks) return;
    if (threadIdx.x == 0) shared.num_candidates = 0;
    __syncthreads();
    ForEachScore</*kBackwards=*/true>([&](Rank rank) {
      if (rank < bound) return;
      if (const int slot = atomicAdd(&shared.num_candidates, 1); slot < kMaxCandidates)
        shared.candidates[slot] = rank;
    });
    __syncthreads();
    has_candidates_ = shared.num_candidates <= kMaxCandidates;
  }

  __device__ void Write(Rank bound, int first, int32_t* chosen) const {
    ForEach([&](Rank rank) {
      const int place = PlaceOf(rank) - begin();
      if (rank >= bound) atomicOr(&shared.marks[place / 32], 1U << place % 32);
    });
    __syncthreads();

    const int share = BlocksFor(Words(), kThreads);
    const int first_word = threadIdx.x * share;
    const int end_word = min(first_word + share, Words());
    int own = 0;
    for (int word = first_word; word < end_word; ++word) own += __popc(shared.marks[word]);
    const int so_far = SumUpToThread(own);
    chosen += ChosenBefore(so_far) + so_far - own;
    for (int word = first_word; word < end_word; ++word) {
      for (uint32_t marks = shared.marks[word]; marks != 0; marks &= marks - 1)
        *chosen++ = first + begin() + 32 * word + __ffs(marks) - 1;
    }
  }

 private:
  __device__ int Words() const { return size / 32; }

  template <bool kBackwards, typename Visit>
  __device__ void ForEachScore(Visit visit) const {
    constexpr int kLoads = 4;
    constexpr int kStep = 4 * kThreads;
    const int end = min(begin() + size, count);
    const int whole = end / 4 * 4;
    const int rounds = BlocksFor(whole - begin(), kLoads * kStep);
    for (int round = 0; round < rounds; ++round) {
      const int start =
          begin() + (kBackwards ? rounds - 1 - round : round) * kLoads * kStep + 4 * threadIdx.x;
      float4 quads[kLoads];
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        if (start + i * kStep < whole)
          quads[i] = *reinterpret_cast<const float4*>(scores + start + i * kStep);
      }
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const int place = start + i * kStep;
        if (place >= whole) break;
        visit(RankOf(OrderOf(quads[i].x), place));
        visit(RankOf(OrderOf(quads[i].y), place + 1));
        visit(RankOf(OrderOf(quads[i].z), place + 2));
        visit(RankOf(OrderOf(quads[i].w), place + 3));
      }
    }
    if (const int place = whole + threadIdx.x; place < end) visit(RankOf(OrderOf(scores[place]), place));
  }

  bool has_candidates_ = false;
};

// Clusters have multiprocessors to themselves, and need the registers.
template <bool kInClusters>
__global__ void __launch_bounds__(kThreads, kInClusters ? 1 : 2) TopK(const TopKParams params) {
  extern __shared__ Shared top_k_shared[];
  Shared& shared = top_k_shared[0];
  shared.finder.Prepare();
  __syncthreads();
  WaitForEarlierKernels();
  LetNextKernelStart();
  const ScoredPlaces places = params.places[blockIdx.x];
  const bool takes_all = places.count <= params.k;
  // A cluster's barriers cost more than they save on a row that one block can hold.
  const Team team{!kInClusters || takes_all || places.count <= kMaxHeldScores ? 1
                                                                              : static_cast<int>(gridDim.y)};
  if (places.count < 0 || blockIdx.y >= team.blocks) return;

  int32_t* chosen = params.chosen + int64_t{blockIdx.x} * params.k;
  if (takes_all) {
    for (int i = threadIdx.x; i < params.k; i += kThreads)
      chosen[i] = i < places.count ? places.first + i : -1;
    return;
  }
  constexpr int kMultiple = kHeldTogether * kThreads;
  const Slice slice{shared, team, params.scores + int64_t{blockIdx.x} * params.stride, places.count,
                    BlocksFor(places.count, kMultiple * team.blocks) * kMultiple};
  const auto choose = [&](auto own) {
    const Rank bound = shared.finder.Find(team, params.k, own);
    own.Write(bound, places.first, chosen);
  };
  if (slice.size <= kMaxHeldScores) return choose(HeldSlice(slice));
  choose(StreamedSlice(slice));
}

}  // namespace
}  // namespace top_k

cudaError_t LaunchTopK(const TopKParams& params, Stream stream) {
  if (params.k < 1 || params.stride % 4 != 0 || params.stride > kMaxTopKScores) return cudaErrorInvalidValue;
  int blocks = stream.is_hopper && params.stride > top_k::kMaxHeldScores ? top_k::kMaxClusterBlocks : 1;
  while (blocks > 1 && blocks * params.rows > stream.multiprocessors) blocks /= 2;
  return Launch(blocks > 1 ? top_k::TopK<true> : top_k::TopK<false>,
                {dim3(params.rows, blocks), top_k::kThreads, sizeof(top_k::Shared), blocks}, params, stream);
}

}  // namespace baton::cuda
