#include <algorithm>
#include <climits>

#include "kernels/cuda/grouped_linear.h"
#include "kernels/cuda/product_tile_output.cuh"
#include "kernels/cuda/shared_product.cuh"
#include "kernels/cuda/stage_ring.cuh"
#include "kernels/cuda/tensor_map.h"

namespace baton::cuda {
namespace {

constexpr int kRingBytes = 200 << 10;

__device__ int64_t StartOf(GroupStrides strides, int row, int group) {
  return int64_t{row} * strides.row + group * strides.group;
}

// For the first `threads` of every block.
__device__ void CopyEnds(const GroupedLinearParams& params, int threads) {
  const int chunks = params.copied / kChunkValues;
  const int block = blockIdx.y * gridDim.x + blockIdx.x;
#pragma unroll 4
  for (int i = block * threads + threadIdx.x; i < params.rows * params.groups * chunks;
       i += gridDim.x * gridDim.y * threads) {
    const int column = i % chunks * kChunkValues;
    const int group = i / chunks % params.groups;
    const int row = i / chunks / params.groups;
    StorePacked(params.out + StartOf(params.out_strides, row, group) + params.outputs + column,
                LoadPacked(params.in + StartOf(params.in_strides, row, group + 1) - params.copied + column));
  }
}

// For any shape and GPU. A warp computes 16 outputs of 8 rows, straight from global memory.
constexpr int kPlainThreads = 4 * kWarpSize;
constexpr int kPlainRows = kPlainThreads / kWarpSize * 8;

__global__ void PlainGroupedLinear(const GroupedLinearParams params) {
  WaitForEarlierKernels();
  LetNextKernelStart();
  CopyEnds(params, kPlainThreads);
  const int weight_row = blockIdx.x * 16 + Lane() / 4;
  const int group = weight_row / params.outputs;
  const int first_row = blockIdx.y * kPlainRows + threadIdx.x / kWarpSize * 8;
  const Bf16* in =
      params.in + StartOf(params.in_strides, min(first_row + Lane() / 4, params.rows - 1), group);
  const Bf16* weights = params.weight + int64_t{weight_row} * params.inputs;
  float sums[4] = {};
#pragma unroll 4
  for (int input = Lane() % 4 * 4; input < params.inputs; input += 16) {
    const uint2 upper = *reinterpret_cast<const uint2*>(weights + input);
    const uint2 lower = *reinterpret_cast<const uint2*>(weights + 8 * params.inputs + input);
    const uint2 values = *reinterpret_cast<const uint2*>(in + input);
    MultiplyAdd(sums, {upper.x, lower.x, upper.y, lower.y}, values.x, values.y);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = first_row + Lane() % 4 * 2 + i % 2;
    const int output = weight_row % params.outputs + i / 2 * 8;
    if (row < params.rows) params.out[StartOf(params.out_strides, row, group) + output] = ToBf16(sums[i]);
  }
}

struct GroupedTileParams : GroupedLinearParams {
  CUtensorMap in_map;
  CUtensorMap weight_map;
  int box_rows = 0;  // Of the input. A warpgroup reads on past them, and does not store what comes of that.
  int row_tiles = 0;
  int buffer_bytes = 0;
  int buffers = 0;
};

// A block takes tile after tile through one ring, whose buffers hold a panel of the input and then one of the
// weights. One thread fetches, and each warpgroup multiplies 64 rows.
template <int kTeams, int kColumns>
struct GroupedTile {
  static constexpr int kRows = kTeams * kTeamRows;
  static constexpr int kTeamThreads = kTeams * kWarpgroupThreads;
  static constexpr int kWeightBytes = kColumns * kPanelRowBytes;

  int group;
  int first_row;
  int first_output;  // Within the group.

  // Blocks that run together work on the same group, whose operands then stay in the cache.
  __device__ GroupedTile(const GroupedTileParams& params, int turn) {
    const int column_tiles = params.outputs / kColumns;
    group = turn / column_tiles / params.row_tiles;
    first_row = turn / column_tiles % params.row_tiles * kRows;
    first_output = turn % column_tiles * kColumns;
  }

  static __host__ __device__ int Count(const GroupedLinearParams& params) {
    return BlocksFor(params.rows, kRows) * params.groups * (params.outputs / kColumns);
  }

  static __device__ uint32_t Weights(const GroupedTileParams& params, const StageRing& ring) {
    return ring.buffer() + params.buffer_bytes - kWeightBytes;
  }

  // Calls visit(tile, its first input, the stage's number) for this block's stages, at most `limit`.
  template <typename Visit>
  static __device__ void ForEachStage(const GroupedTileParams& params, int limit, Visit visit) {
    int stage = 0;
    for (int turn = blockIdx.x; turn < Count(params) && stage < limit; turn += gridDim.x) {
      const GroupedTile tile(params, turn);
      for (int input = 0; input < params.inputs && stage < limit; input += kPanelColumns)
        visit(tile, input, stage++);
    }
  }

  // The ring is filled with weights before the preceding kernel has ended.
  static __device__ void Fetch(const GroupedTileParams& params, StageRing ring) {
    const CachePolicy policy = params.row_tiles == 1 ? CachePolicy::EvictFirst() : CachePolicy::Normal();
    const auto fetch_weights = [&](const StageRing& at, const GroupedTile& tile, int input) {
      at.filled().ArriveAndExpect(kWeightBytes + params.box_rows * kPanelRowBytes);
      CopyBox(Weights(params, at), params.weight_map, tile.group * params.outputs + tile.first_output,
              input * sizeof(Bf16), at.filled(), policy);
    };
    StageRing ahead = ring;
    ForEachStage(params, params.buffers, [&](const GroupedTile& tile, int input, int /*stage*/) {
      fetch_weights(ahead, tile, input);
      ahead.Advance();
    });
    WaitForEarlierKernels();
    LetNextKernelStart();
    ForEachStage(params, INT_MAX, [&](const GroupedTile& tile, int input, int stage) {
      if (stage >= params.buffers) {
        ring.WaitUntilEmpty();
        fetch_weights(ring, tile, input);
      }
      CopyBox(ring.buffer(), params.in_map, tile.first_row,
              (tile.group * params.in_strides.group + input) * sizeof(Bf16), ring.filled(),
              CachePolicy::Normal());
      ring.Advance();
    });
  }

  __device__ void Multiply(const GroupedTileParams& params, StageRing& ring, int team) const {
    float sums[kColumns / 8][4] = {};
    Pin(sums);
    StageRing behind = ring;
    for (int input = 0; input < params.inputs; input += kPanelColumns, ring.Advance()) {
      const PanelOperand in{ring.buffer() + team * kTeamRows * kPanelRowBytes};
      const PanelOperand weights{Weights(params, ring)};
      ring.WaitUntilFull();
      OpenProductGroup();
#pragma unroll
      for (int byte = 0; byte < kPanelRowBytes; byte += kProductStepBytes)
        StartSharedProduct<false>(sums, in.Descriptor(byte), weights.Descriptor(byte), true);
      CloseProductGroup();
      WaitForProducts<1>();
      if (input > 0) behind.FinishReading(1);
    }
    WaitForProducts<0>(sums);
    behind.FinishReading(1);
    StoreAsBf16<kColumns / 8>({.out = params.out, .rows = params.rows},
                              first_row + threadIdx.x / kWarpSize * 16 + Lane() / 4,
                              group * params.out_strides.group + first_output, params.out_strides.row, sums);
  }
};

template <typename Tile>
__global__ void __launch_bounds__(Tile::kTeamThreads + kWarpSize, 1)
    TiledGroupedLinear(const __grid_constant__ GroupedTileParams params) {
  if constexpr (kCompilingForHopper) {
    StageRing ring(params.buffers, params.buffer_bytes);
    if (threadIdx.x < params.buffers) {
      StageRing own = ring;
      for (int i = 0; i < threadIdx.x; ++i) own.Advance();
      own.filled().Initialise(1);
      own.emptied().Initialise(Tile::kTeamThreads / kWarpSize);
      ShowWritesToEngines();
    }
    __syncthreads();
    const int team = __shfl_sync(kAllLanes, threadIdx.x / kWarpgroupThreads, 0);
    if (team < Tile::kRows / kTeamRows) {
      WaitForEarlierKernels();
      CopyEnds(params, Tile::kTeamThreads);
      for (int turn = blockIdx.x; turn < Tile::Count(params); turn += gridDim.x)
        Tile(params, turn).Multiply(params, ring, team);
    } else if (Lane() == 0) {
      Tile::Fetch(params, ring);
    }
  }
}

template <typename Tile>
cudaError_t LaunchTiles(const GroupedLinearParams& product, Stream stream) {
  GroupedTileParams params{product};
  params.box_rows = std::min(product.rows, Tile::kRows);
  params.row_tiles = BlocksFor(product.rows, Tile::kRows);
  params.buffer_bytes = BlocksFor(params.box_rows, 8) * kPanelAlignment + Tile::kWeightBytes;
  params.buffers = kRingBytes / params.buffer_bytes;
  if (const cudaError_t error = MapMatrix(product.in, product.rows, product.in_strides.row * sizeof(Bf16),
                                          params.box_rows, &params.in_map))
    return error;
  if (const cudaError_t error = MapMatrix(product.weight, product.groups * product.outputs,
                                          product.inputs * sizeof(Bf16), Tile::kWeightBytes / kPanelRowBytes,
                                          &params.weight_map, CU_TENSOR_MAP_L2_PROMOTION_L2_256B))
    return error;
  const int bytes = kPanelAlignment + params.buffers * (params.buffer_bytes + StageRing::kBarrierBytes);
  const dim3 grid(std::min(Tile::Count(product), stream.multiprocessors));
  return Launch(TiledGroupedLinear<Tile>, {grid, Tile::kTeamThreads + kWarpSize, bytes}, params, stream);
}

}  // namespace

cudaError_t LaunchGroupedLinear(const GroupedLinearParams& params, Stream stream) {
  if (params.rows == 0) return cudaSuccess;
  if (params.inputs % kGroupedLinearMultiple != 0 || params.outputs % kGroupedLinearMultiple != 0)
    return cudaErrorInvalidValue;
  if (!stream.is_hopper || params.inputs % kPanelColumns != 0 || params.outputs % 64 != 0) {
    const dim3 grid(params.groups * params.outputs / 16, BlocksFor(params.rows, kPlainRows));
    return Launch(PlainGroupedLinear, {grid, kPlainThreads}, params, stream);
  }
  // The largest tile that leaves few multiprocessors idle.
  const auto suits = [&](int teams, int columns) {
    const int tiles = BlocksFor(params.rows, teams * kTeamRows) * params.groups * (params.outputs / columns);
    return params.rows > (teams - 1) * kTeamRows && params.outputs % columns == 0 &&
           4 * tiles >= 3 * stream.multiprocessors;
  };
  if (suits(2, 256)) return LaunchTiles<GroupedTile<2, 256>>(params, stream);
  if (suits(2, 128)) return LaunchTiles<GroupedTile<2, 128>>(params, stream);
  if (suits(1, 256)) return LaunchTiles<GroupedTile<1, 256>>(params, stream);
  if (suits(1, 128)) return LaunchTiles<GroupedTile<1, 128>>(params, stream);
  return LaunchTiles<GroupedTile<1, 64>>(params, stream);
}

}  // namespace baton::cuda
