// Latent attention for sm_90a, at the published widths. One block stays on each multiprocessor and takes task
// after task. In it, two warpgroups compute and one fetches. A second kernel merges what was split.
#include <algorithm>
#include <climits>
#include <numeric>

#include "kernels/cuda/latent_fetch.cuh"
#include "kernels/cuda/latent_pieces.cuh"
#include "kernels/cuda/tensor_map.h"

namespace baton::cuda::latent {
namespace {

constexpr int kThreads = 3 * kWarpgroupThreads;
constexpr int kMergeBlocksEach = 8;  // Multiprocessor.

static_assert(kRows == kTileTokens && kRows == kLatentGroupQueries);

// The workspace starts with partials for each queue, in which it folds the tasks that write their output.
__device__ float* PartialAt(const LatentDecode& decode, int partial) {
  const int index = partial == DecodeTask::kWhole ? blockIdx.x * kRows : decode.num_queues * kRows + partial;
  return decode.workspace + int64_t{index} * kLatentPartialFloats;
}

template <typename Team>
__device__ void RunTask(const Work& work, const DecodeTask& task, Team& team) {
  const int positions[2] = {work.PositionOf(task.group, QueryOf(0)), work.PositionOf(task.group, QueryOf(1))};
  const int piece_mask = work.is_decode() ? work.attention.shape.least_piece_tiles() - 1 : INT_MAX / 2;
  const int queries = task.group.num_queries;
  float* partials = PartialAt(work.decode, task.first_partial);
  FoldedPieces<Team> pieces;
  for (int first = task.first_tile; first < task.end_tile;) {
    const int end = min(EndOfPiece(first | piece_mask), task.end_tile);
    team.Attend(end - first, end == task.end_tile, [&](int tile, int slot) {
      const bool hides_first =
          work.attention.hides_first_position && first + tile == 0 && positions[slot] > 0;
      return FirstRows(positions[slot] + 1 - (first + tile) * kRows) & ~uint64_t{hides_first};
    });
    const bool follows = task.folds && first > task.first_tile;
    if (end < task.end_tile || task.first_partial != DecodeTask::kWhole) {
      pieces.template Add<false>(team, partials, queries, follows);
      if (!task.folds) partials += queries * kLatentPartialFloats;
    } else {
      // Even a single piece is rounded, since a later row of the group could have begun a second one.
      if (work.is_decode()) pieces.template Add<true>(team, partials, queries, follows);
#pragma unroll
      for (int slot = 0; slot < 2; ++slot) {
        team.Write(slot, work.Query(task.group, QueryOf(slot)), QueryOf(slot) < queries);
      }
    }
    first = end;
  }
}

template <typename Team>
__device__ void RunTeam(const Work& work) {
  Team team(work.attention.scale);
  work.ForEachTask([&](const DecodeTask& task) { RunTask(work, task, team); });
}

template <bool kIsFp8>
__device__ void RunBlock(const HopperParams& params) {
  // Each thread starts with 168.
  constexpr int kFetchRegisters = kIsFp8 ? 104 : 40;
  constexpr int kLeadRegisters = kIsFp8 ? 208 : 232;
  LetNextKernelStart();
  if (threadIdx.x == 0) {
    PrefetchMap(params.queries);
    PrefetchMap(params.cache);
    EdgeBarrier().Initialise(1);
    Memory::Initialise(1, kIsFp8 ? 4 : 1);
  }
  __syncthreads();
  // The shuffle tells the compiler that a warp never diverges here.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  // The teams touch memory only after a tile has come, so they need not wait themselves.
  if (warp < 4) {
    GiveUpRegisters<kFetchRegisters>();
    Ring<1> queries = Memory::queries();
    if constexpr (kIsFp8) {
      Fp8Fetcher fetcher(params.work, warp);
      params.work.ForEachTask([&](const DecodeTask& task) {
        if (warp == 0) FetchQueries(params, task.group, queries);
        fetcher.Run(task);
      });
    } else if (warp == 0) {
      FetchBf16Tiles(params);
    } else if (warp == 1) {
      params.work.ForEachTask([&](const DecodeTask& task) { FetchQueries(params, task.group, queries); });
    }
    WaitForEarlierKernels();
  } else if (warp < 8) {
    TakeRegisters<kLeadRegisters>();
    RunTeam<Team<kWidth, true>>(params.work);
  } else {
    TakeRegisters<3 * 168 - kFetchRegisters - kLeadRegisters>();
    RunTeam<Team<kWidth, false>>(params.work);
  }
}

template <bool kIsFp8>
__global__ void __launch_bounds__(kThreads, 1)
    HopperLatentAttention(const __grid_constant__ HopperParams params) {
  if constexpr (kCompilingForHopper) RunBlock<kIsFp8>(params);
}

__global__ void __launch_bounds__(MergedColumns::kThreads, kMergeBlocksEach)
    MergeLatentPartials(const __grid_constant__ Work work) {
  LetNextKernelStart();
  const DeviceList<DecodeMerge> merges = *work.decode.merges;
  for (int i = blockIdx.x; i < merges.size; i += gridDim.x) {
    const DecodeMerge merge = merges.data[i];
    WaitForEarlierKernels();
    MergedColumns(PartialAt(work.decode, merge.first_partial), merge.num_partials,
                  merge.group.num_queries * kLatentPartialFloats, threadIdx.x)
        .Write(work.Query(merge.group, merge.query));
  }
  if (blockIdx.x == 0) WaitForEarlierKernels();
}

}  // namespace

cudaError_t LaunchOnHopper(const Work& work, Stream stream) {
  constexpr int kRowBytes = kWidth * sizeof(Bf16);
  const LatentAttentionParams& attention = work.attention;
  HopperParams params{.work = work, .box_rows = std::gcd(kRows, attention.cache.tokens_per_block)};
  const int queries = attention.rows * attention.shape.num_heads;
  cudaError_t error = MapMatrix(attention.queries, queries, kRowBytes, kQueryBoxRows, &params.queries);
  if (!error) error = MapMatrix(attention.cache.data, INT_MAX, kRowBytes, params.box_rows, &params.cache);
  const int blocks =
      work.is_decode() ? work.decode.num_queues : std::min(stream.multiprocessors, work.prefill.num_groups);
  const auto kernel = attention.cache.is_fp8 ? HopperLatentAttention<true> : HopperLatentAttention<false>;
  if (!error) error = Launch(kernel, {dim3(blocks), kThreads, kSharedBytes}, params, stream);
  if (error || !work.is_decode()) return error;
  return Launch(MergeLatentPartials,
                {dim3(stream.multiprocessors * kMergeBlocksEach), MergedColumns::kThreads}, work, stream);
}

}  // namespace baton::cuda::latent
