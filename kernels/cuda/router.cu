// A counting sort. A warp has a row and a lane one of its choices, and a thread also has an expert. One block
// does everything for a few rows. More blocks add up their counts, and a second kernel gives out the places.
#include "kernels/cuda/device.cuh"
#include "kernels/cuda/ranking.cuh"
#include "kernels/cuda/router.h"
#include "kernels/cuda/router_choice.cuh"

namespace baton::cuda {
namespace {

constexpr int kThreads = kMaxExperts;
constexpr int kRowsPerBlock = kThreads / kWarpSize;

__device__ int Warp() { return threadIdx.x / kWarpSize; }
__device__ int OwnRow() { return blockIdx.x * kRowsPerBlock + Warp(); }
__device__ ExpertChoice& OwnChoice(const RouterParams& params) {
  return params.out.choices[OwnRow() * params.routing.chosen + Lane()];
}

// `count` is of this thread's expert, and `choice.place` is counted from the start of its own expert.
__device__ void Place(const RouterParams& params, int count, bool has_choice, ExpertChoice choice) {
  __shared__ int starts[kThreads];
  __shared__ int all_tiles;
  const Dispatch& out = params.out;
  const auto holds = [&](int expert) {
    return static_cast<unsigned>(expert - params.first_held) < params.held;
  };
  const int rows = holds(threadIdx.x) ? count : 0;
  const int tiles = BlocksFor(rows, out.tile_rows);
  const ExpertRun run{static_cast<int>(threadIdx.x) - params.first_held, SumUpToThread(tiles) - tiles,
                      SumUpToThread(rows) - rows, rows};
  starts[threadIdx.x] = run.first_row;
  if (threadIdx.x == kThreads - 1) all_tiles = run.first_tile + tiles;
  __syncthreads();

  if (has_choice) {
    choice.place = holds(choice.expert) ? starts[choice.expert] + choice.place : -1;
    OwnChoice(params) = choice;
    if (choice.place >= 0) out.sources[choice.place] = OwnRow();
  }
  if (blockIdx.x != 0) return;
#pragma unroll 1
  for (int i = 0; i < tiles; ++i) out.tiles[run.first_tile + i] = run;
#pragma unroll 1
  for (int i = all_tiles + threadIdx.x; i < out.max_tiles; i += kThreads) out.tiles[i] = {};
  if (holds(threadIdx.x)) out.starts[run.expert + 1] = run.first_row + rows;
  if (threadIdx.x == 0) out.starts[0] = out.turns[0] = out.turns[1] = 0;
  if (params.loads != nullptr && count > 0) atomicAdd(&params.loads[threadIdx.x], count);
}

template <int kOwn>
__global__ void __launch_bounds__(kThreads) Route(const __grid_constant__ RouterParams params) {
  extern __shared__ float scratch[];
  __shared__ int counts[kThreads];
  LetNextKernelStart();
  const bool has_row = OwnRow() < params.tokens->size;
  const bool has_choice = has_row && Lane() < params.routing.chosen;
  counts[threadIdx.x] = 0;
  WarpRouter<kOwn> router(params, scratch + Warp() * kRouterFloatsPerExpert * params.routing.experts);
  __syncthreads();
  WaitForEarlierKernels();

  ExpertChoice choice{};
  if (has_row) choice = router.Choose(OwnRow());
  if (has_choice) choice.place = atomicAdd(&counts[choice.expert], 1);
  __syncthreads();
  const int count = counts[threadIdx.x];
  if (gridDim.x == 1) return Place(params, count, has_choice, choice);

  if (count > 0) counts[threadIdx.x] = atomicAdd(&params.counters[threadIdx.x], count);
  __syncthreads();
  choice.place += counts[choice.expert];
  if (has_choice) OwnChoice(params) = choice;
}

__global__ void __launch_bounds__(kThreads) PlaceChoices(const __grid_constant__ RouterParams params) {
  LetNextKernelStart();
  const bool has_choice = OwnRow() < params.tokens->size && Lane() < params.routing.chosen;
  WaitForEarlierKernels();
  Place(params, params.counters[threadIdx.x], has_choice, has_choice ? OwnChoice(params) : ExpertChoice{});

  // The last block to have read the counters clears them.
  auto* readers = reinterpret_cast<unsigned*>(&params.counters[kMaxExperts]);
  const unsigned last = gridDim.x - 1;
  if (__syncthreads_or(threadIdx.x == 0 && atomicInc(readers, last) == last))
    params.counters[threadIdx.x] = 0;
}

}  // namespace

cudaError_t LaunchRouter(const RouterParams& params, Stream stream) {
  const Routing& routing = params.routing;
  if (routing.experts > kMaxExperts || routing.chosen > kMaxChosenExperts ||
      routing.groups > kMaxExpertGroups)
    return cudaErrorInvalidValue;
  const dim3 grid(BlocksFor(params.rows, kRowsPerBlock));
  const int shared_bytes = kRowsPerBlock * kRouterFloatsPerExpert * routing.experts * sizeof(float);
  const int own = BlocksFor(routing.experts, kWarpSize);
  const auto route = own <= 4 ? Route<4> : own <= 8 ? Route<8> : Route<kMaxExperts / kWarpSize>;
  const cudaError_t error = Launch(route, {grid, kThreads, shared_bytes}, params, stream);
  return error || grid.x == 1 ? error : Launch(PlaceChoices, {grid, kThreads}, params, stream);
}

}  // namespace baton::cuda
