// A thread block works on one tile. No sum crosses rows, and each is cut at fixed inputs and ranks, so a
// row's bits depend neither on its tile nor on `max_rank`.
#include <algorithm>

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/low_rank.h"
#include "kernels/cuda/tensor_core.cuh"

namespace baton::cuda {
namespace {

constexpr int kTileRows = AdapterTile::kMaxRows;
// One for each row and rank of a step.
constexpr int kThreads = kTileRows * kLowRankStep;
constexpr int kWarps = kThreads / kWarpSize;

// Four lanes load this many inputs of one row. The tensor core takes them out of order, alike for both
// operands.
constexpr int kLoadInputs = 4 * kChunkValues;
constexpr int kWarpLoads = kLowRankPieceInputs / kWarps / kLoadInputs;

constexpr int kColumnThreads = 64;
constexpr int kRowGroups = kThreads / kColumnThreads;
constexpr int kBlockOutputs = kColumnThreads * kChunkValues;

// What a block has to do. Its rank is 0 if that is nothing.
struct Task {
  const AdapterTile* tile = nullptr;
  int64_t slot_offset = 0;
  int rank = 0;
};

__device__ Task FindTask(const LowRankParams& params, int part) {
  const DeviceList<AdapterTile> tiles = *params.tiles;
  if (blockIdx.x >= tiles.size) return {};
  const AdapterTile* tile = tiles.data + blockIdx.x;
  const int64_t slot_offset = tile->slot * params.slot_values;
  return {tile, slot_offset, params.ranks[slot_offset + part]};
}

// The other idle blocks make room at once.
__device__ void Idle() {
  if (blockIdx.x + blockIdx.y + blockIdx.z == 0) WaitForEarlierKernels();
}

__device__ float* Shrunk(const LowRankParams& params, int64_t row, int piece, int part) {
  const int pieces = BlocksFor(params.inputs, kLowRankPieceInputs);
  return params.shrunk + ((row * pieces + piece) * params.parts + part) * params.max_rank;
}

// This lane's share of its warp's inputs, from one row of a matrix.
__device__ void LoadInputs(const LowRankParams& params, const Bf16* matrix, int64_t row,
                           uint4 (&chunks)[kWarpLoads]) {
  const int first = blockIdx.y * kLowRankPieceInputs + threadIdx.x / kWarpSize * kWarpLoads * kLoadInputs;
#pragma unroll
  for (int i = 0; i < kWarpLoads; ++i) {
    const int input = first + i * kLoadInputs + Lane() % 4 * kChunkValues;
    chunks[i] = input < params.inputs ? LoadPacked(matrix + row * params.inputs + input) : uint4{};
  }
}

// The grid is of tiles, pieces, and the steps of each part's ranks.
__global__ void __launch_bounds__(kThreads) Shrink(const __grid_constant__ LowRankParams params) {
  LetNextKernelStart();
  const int part = blockIdx.z * kLowRankStep / params.max_rank;
  const int first_rank = blockIdx.z * kLowRankStep % params.max_rank;
  const Task task = FindTask(params, part);
  if (first_rank >= task.rank) return Idle();

  const int size = task.tile->size;
  uint4 down[2][kWarpLoads];
  int rows[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int place = half * 8 + Lane() / 4;
    LoadInputs(params, params.down + task.slot_offset, part * params.max_rank + first_rank + place,
               down[half]);
    rows[half] = task.tile->rows[min(place, size - 1)];
  }
  WaitForEarlierKernels();
  uint4 upper[kWarpLoads];
  uint4 lower[kWarpLoads];
  LoadInputs(params, params.in, rows[0], upper);
  LoadInputs(params, params.in, rows[1], lower);

  __shared__ float of_warp[kWarps][kTileRows][kLowRankStep];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < kWarpLoads; ++i) {
      MultiplyAdd(sums, {upper[i].x, lower[i].x, upper[i].y, lower[i].y}, down[half][i].x, down[half][i].y);
      MultiplyAdd(sums, {upper[i].z, lower[i].z, upper[i].w, lower[i].w}, down[half][i].z, down[half][i].w);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      of_warp[threadIdx.x / kWarpSize][i / 2 * 8 + Lane() / 4][half * 8 + Lane() % 4 * 2 + i % 2] = sums[i];
    }
  }
  __syncthreads();

  const int place = threadIdx.x / kLowRankStep;
  const int rank = threadIdx.x % kLowRankStep;
  if (place >= size) return;
  float sum = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) sum += of_warp[warp][place][rank];
  Shrunk(params, task.tile->rows[place], blockIdx.y, part)[first_rank + rank] = sum;
}

// This thread's row and rank of what Shrink wrote.
__device__ float SumPieces(const LowRankParams& params, const AdapterTile& tile, int part, int first_rank) {
  const int place = threadIdx.x / kLowRankStep;
  float sum = 0;
  if (place >= tile.size) return sum;
#pragma unroll 4
  for (int piece = 0; piece * kLowRankPieceInputs < params.inputs; ++piece) {
    sum += Shrunk(params, tile.rows[place], piece, part)[first_rank + threadIdx.x % kLowRankStep];
  }
  return sum;
}

// The grid is of tiles, runs of outputs, and parts. It is bound by memory, so it needs no tensor core.
__global__ void __launch_bounds__(kThreads) Expand(const __grid_constant__ LowRankParams params) {
  LetNextKernelStart();
  const int part = blockIdx.z;
  const int first_output = params.first_outputs[part] + blockIdx.y * kBlockOutputs;
  const int end_output = params.first_outputs[part + 1];
  const Task task = FindTask(params, part);
  if (task.rank == 0 || first_output >= end_output) return Idle();

  const int64_t outputs = params.first_outputs[params.parts];
  const int output = first_output + threadIdx.x % kColumnThreads * kChunkValues;
  const int first_place = threadIdx.x / kColumnThreads;
  const bool has_outputs = output < end_output && first_place < task.tile->size;
  Chunk sums[kTileRows / kRowGroups] = {};
  __shared__ float shrunk[kTileRows][kLowRankStep];
  for (int first_rank = 0; first_rank < task.rank; first_rank += kLowRankStep) {
    uint4 up[kLowRankStep];
#pragma unroll
    for (int rank = 0; rank < kLowRankStep; ++rank) {
      up[rank] = has_outputs
                     ? LoadPacked(params.up + task.slot_offset + (first_rank + rank) * outputs + output)
                     : uint4{};
    }
    WaitForEarlierKernels();
    const float sum = SumPieces(params, *task.tile, part, first_rank);
    __syncthreads();
    shrunk[threadIdx.x / kLowRankStep][threadIdx.x % kLowRankStep] = sum;
    __syncthreads();
#pragma unroll
    for (int rank = 0; rank < kLowRankStep; ++rank) {
      const Chunk weights = Unpack(up[rank]);
#pragma unroll
      for (int i = 0; i < kTileRows / kRowGroups; ++i) {
        const float factor = shrunk[first_place + i * kRowGroups][rank];
#pragma unroll
        for (int j = 0; j < kChunkValues; ++j) sums[i][j] = fmaf(factor, weights[j], sums[i][j]);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < kTileRows / kRowGroups; ++i) {
    const int place = first_place + i * kRowGroups;
    if (!has_outputs || place >= task.tile->size) continue;
    Bf16* out = params.out + task.tile->rows[place] * outputs + output;
    Chunk values = Unpack(LoadPacked(out));
#pragma unroll
    for (int j = 0; j < kChunkValues; ++j) values[j] += sums[i][j];
    StorePacked(out, Pack(values));
  }
}

}  // namespace

cudaError_t LaunchShrink(const LowRankParams& params, Stream stream) {
  const dim3 grid(params.max_tiles, BlocksFor(params.inputs, kLowRankPieceInputs),
                  params.parts * params.max_rank / kLowRankStep);
  return Launch(Shrink, {grid, kThreads}, params, stream);
}

cudaError_t LaunchExpand(const LowRankParams& params, Stream stream) {
  int widest = 0;
  for (int part = 0; part < params.parts; ++part) {
    widest = std::max(widest, params.first_outputs[part + 1] - params.first_outputs[part]);
  }
  const dim3 grid(params.max_tiles, BlocksFor(widest, kBlockOutputs), params.parts);
  return Launch(Expand, {grid, kThreads}, params, stream);
}

}  // namespace baton::cuda
