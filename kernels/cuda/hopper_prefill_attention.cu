// Prefill attention for sm_90a. One block stays on each multiprocessor and takes job after job. In it, one
// warpgroup fetches, and two compute 64 queries each.
#include <algorithm>
#include <climits>
#include <numeric>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_tiles.cuh"
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/hopper_prefill_fetch.cuh"
#include "kernels/cuda/prefill_softmax.cuh"
#include "kernels/cuda/tensor_map.h"

namespace baton::cuda {
namespace {

using namespace hopper_prefill;

// One computing warpgroup.
template <int kHeadDim>
class Team {
  using Softmax = RunningSoftmax<kKeys>;
  using Sums = float[kHeadDim / 8][4];

 public:
  __device__ explicit Team(int index) : index_(index), query_ring_(Shared<kHeadDim>::queries(index)) {}

  // A tile's scores are computed beside the previous tile's values.
  __device__ void Run(const AttentionParams& params, const Job& job) {
    Softmax softmax(params, job.group, index_ * kTeamQueries + FirstRowOfWarp());
    Softmax::Scores scores;
    Sums sums = {};
    LoadQueries();
    StartScores(scores);
    WaitForProducts<0>(scores);
    keys_.FinishReading();
    softmax.Weigh(job.first_tile, scores);
    KeepWeights(scores);

    for (int tile = job.first_tile + 1; tile < job.end_tile; ++tile) {
      StartScores(scores);
      StartValues(sums);
      WaitForProducts<1>(scores);
      keys_.FinishReading();
      softmax.Weigh(tile, scores);
      // This wait is long over. Its branch keeps ptxas from moving the next one up, before the softmax.
      Pin(scores);
      values_.WaitUntilFull();
      WaitForProducts<0>(sums);
      values_.FinishReading();
      KeepWeights(scores);
      softmax.Shrink(sums);
    }

    StartValues(sums);
    WaitForProducts<0>(sums);
    values_.FinishReading();
    softmax.Write(sums, job.kv_head);
  }

 private:
  static __device__ int FirstRowOfWarp() { return threadIdx.x % kWarpgroupThreads / kWarpSize * 16; }

  __device__ void LoadQueries() {
    using Rows = SharedRows<kHeadDim>;
    const uint32_t offset = Rows::Offset(FirstRowOfWarp() + Lane() % 16, Lane() / 16);
    query_ring_.WaitUntilFull();
#pragma unroll
    for (int step = 0; step < kHeadDim / 16; ++step) {
      LoadMatrices(queries_[step], query_ring_.buffer() + Rows::Move(offset, 0, 2 * step));
    }
    query_ring_.FinishReading();
  }

  __device__ void StartScores(Softmax::Scores& scores) const {
    const PanelOperand keys{keys_.buffer(), kPanelBytes};
    keys_.WaitUntilFull();
    OpenProductGroup();
#pragma unroll
    for (int column = 0; column < kHeadDim; column += 16) {
      const int offset = column / kPanelColumns * kPanelBytes + column % kPanelColumns * sizeof(Bf16);
      StartProduct<Along::kRows>(scores, queries_[column / 16], keys.Descriptor(offset), column > 0);
    }
    CloseProductGroup();
  }

  __device__ void KeepWeights(const Softmax::Scores& weights) {
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) Softmax::Pack(weights, step, weights_[step]);
  }

  __device__ void StartValues(Sums& sums) const {
    const PanelOperand values{values_.buffer(), kPanelBytes};
    values_.WaitUntilFull();
    Pin(sums);
    OpenProductGroup();
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      StartProduct<Along::kColumns>(sums, weights_[key / 16], values.Descriptor(key * kPanelRowBytes), true);
    }
    CloseProductGroup();
  }

  int index_;
  typename Shared<kHeadDim>::Queries query_ring_;
  typename Shared<kHeadDim>::Tiles keys_ = Shared<kHeadDim>::tiles(kKeySide);
  typename Shared<kHeadDim>::Tiles values_ = Shared<kHeadDim>::tiles(kValueSide);
  uint32_t queries_[kHeadDim / 16][4];
  uint32_t weights_[kKeys / 16][4];
};

template <int kHeadDim, bool kIsQuantized>
__device__ void RunBlock(const HopperParams& params) {
  // Each thread starts with 168.
  constexpr int kFetchRegisters = kIsQuantized ? 56 : 40;
  static_assert(PrefillGroupQueries(kHeadDim) == kTeams * kTeamQueries);
  if (threadIdx.x == 0) Shared<kHeadDim>::Initialise(kIsQuantized);
  __syncthreads();
  WaitForEarlierKernels();
  // The shuffle tells the compiler that a warp never diverges here.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  if (warp < 4) {
    GiveUpRegisters<kFetchRegisters>();
    if constexpr (kIsQuantized) {
      if (params.prefill.attention.cache.format == KvFormat::kFp8) {
        FetchAndWiden<kHeadDim, KvFormat::kFp8>(params.prefill, warp);
      } else {
        FetchAndWiden<kHeadDim, KvFormat::kNvfp4>(params.prefill, warp);
      }
    } else if (warp < 2) {
      FetchTiles<kHeadDim>(params, static_cast<Side>(warp));
    } else {
      FetchQueries<kHeadDim>(params.prefill, warp - 2);
    }
  } else {
    TakeRegisters<(3 * 168 - kFetchRegisters) / kTeams>();
    Team<kHeadDim> team(warp / 4 - 1);
    ForEachJob(params.prefill, [&](const Job& job) { team.Run(params.prefill.attention, job); });
  }
}

template <int kHeadDim, bool kIsQuantized>
__global__ void __launch_bounds__(kThreads, 1)
    HopperPrefillAttention(const __grid_constant__ HopperParams params) {
  if constexpr (kCompilingForHopper) RunBlock<kHeadDim, kIsQuantized>(params);
}

template <int kHeadDim>
cudaError_t LaunchFor(const PrefillAttentionParams& prefill, Stream stream) {
  const LayerCache& cache = prefill.attention.cache;
  HopperParams params{.prefill = prefill, .box_rows = std::gcd(kKeys, cache.tokens_per_block)};
  if (const cudaError_t error =
          MapMatrix(cache.data, INT_MAX, kHeadDim * sizeof(Bf16), params.box_rows, &params.cache)) {
    return error;
  }
  const int blocks =
      std::min(stream.multiprocessors, prefill.num_groups * prefill.attention.heads.num_kv_heads);
  return Launch(
      cache.is_quantized() ? HopperPrefillAttention<kHeadDim, true> : HopperPrefillAttention<kHeadDim, false>,
      {dim3(blocks), kThreads, Shared<kHeadDim>::Bytes(cache.is_quantized())}, params, stream);
}

}  // namespace

cudaError_t LaunchPrefillAttention(const PrefillAttentionParams& params, Stream stream) {
  const int head_dim = params.attention.heads.head_dim;
  // The kernel has no registers to spare for a cap.
  const bool may_run = stream.is_hopper && params.attention.score_cap == 0;
  if (may_run && head_dim == 64) return LaunchFor<64>(params, stream);
  if (may_run && head_dim == 128) return LaunchFor<128>(params, stream);
  return LaunchPortablePrefillAttention(params, stream);
}

}  // namespace baton::cuda
