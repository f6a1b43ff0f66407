// A block computes one tile. One thread fetches, starting on the weights before the preceding kernel has
// ended, and each warpgroup multiplies 64 rows.
#include <algorithm>
#include <array>

#include "kernels/cuda/fp8_product.h"
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/ring.cuh"
#include "kernels/cuda/tensor_map.h"

namespace baton::cuda {
namespace {

constexpr int kTeamRows = 64;
static_assert(kPanelRowBytes == kScaleBlock);

// A stage of the ring holds kPanels panels of the input, and then as many of the weights. A warpgroup always
// reads 64 rows of a panel. Those beyond the last are whatever follows it, and their sums are not stored.
// With two blocks in a cluster, each fetches half of the input for both.
template <int kWarpgroups, int kColumns, int kPanelsInStage, int kStagesInRing, int kBlocksInCluster>
struct TileShape {
  static constexpr int kTeams = kWarpgroups;
  static constexpr int kOutputs = kColumns;
  static constexpr int kPanels = kPanelsInStage;
  static constexpr int kStages = kStagesInRing;
  static constexpr int kBlocks = kBlocksInCluster;
};

struct Fp8Params : ProductParams {
  CUtensorMap in_map;
  CUtensorMap weight_map;
  int box_rows = 0;  // Of the input.
};

template <typename Shape, bool kByBlocks>
class Tile {
  static constexpr int kPanels = Shape::kPanels;
  static constexpr int kStageInputs = kPanels * kPanelRowBytes;
  using Stages = Ring<Shape::kStages>;
  using Sums = float[Shape::kOutputs / 8][4];

 public:
  static constexpr int kRows = Shape::kTeams * kTeamRows;
  static constexpr int kThreads = Shape::kTeams * kWarpgroupThreads + kWarpSize;

  static __host__ __device__ int StageBytes(int box_rows) {
    return (box_rows + Shape::kOutputs) * kStageInputs;
  }
  static int SharedBytes(int box_rows) {
    return kPanelAlignment + Shape::kStages * StageBytes(box_rows) + Stages::kBarrierBytes;
  }

  static __device__ void Run(const Fp8Params& params) {
    const int bytes = StageBytes(params.box_rows);
    const Stages ring(AlignedShared(0), bytes, AlignedShared(Shape::kStages * bytes));
    const int stages = BlocksFor(params.inputs, kStageInputs);
    if (threadIdx.x == 0) ring.Initialise(1, Shape::kBlocks * Shape::kTeams * 4);
    if constexpr (Shape::kBlocks > 1) {
      MeetCluster();
    } else {
      __syncthreads();
    }
    const int team = __shfl_sync(kAllLanes, threadIdx.x / kWarpgroupThreads, 0);
    if (team < Shape::kTeams) {
      Multiply(params, ring, stages, team);
    } else if (Lane() == 0) {
      Fetch(params, ring, stages);
    }
    // Neither block may leave while the other can still signal it.
    if constexpr (Shape::kBlocks > 1) MeetCluster();
  }

 private:
  // Blocks that run together share their weights.
  static __device__ int FirstRow() { return blockIdx.x * kRows; }
  static __device__ int FirstOutput() { return blockIdx.y * Shape::kOutputs; }

  static __device__ uint32_t InputPanel(const Fp8Params& params, const Stages& ring, int panel) {
    return ring.buffer() + panel * params.box_rows * kPanelRowBytes;
  }
  static __device__ uint32_t WeightPanel(const Fp8Params& params, const Stages& ring, int panel) {
    return InputPanel(params, ring, kPanels) + panel * Shape::kOutputs * kPanelRowBytes;
  }

  // Zeros fill up the last stage, and add nothing.
  static __device__ void Fetch(const Fp8Params& params, Stages ring, int stages) {
    const CachePolicy policy = gridDim.x == 1 ? CachePolicy::EvictFirst() : CachePolicy::Normal();
    const auto fetch_weights = [&](const Stages& at, int stage) {
      at.filled().ArriveAndExpect(StageBytes(params.box_rows));
      for (int panel = 0; panel < kPanels; ++panel) {
        CopyBox(WeightPanel(params, at, panel), params.weight_map, FirstOutput(),
                stage * kStageInputs + panel * kPanelRowBytes, at.filled(), policy);
      }
    };
    Stages ahead = ring;
    for (int stage = 0; stage < min(Shape::kStages, stages); ++stage, ahead.Advance()) {
      fetch_weights(ahead, stage);
    }
    WaitForEarlierKernels();
    for (int stage = 0; stage < stages; ++stage, ring.Advance()) {
      if (stage >= Shape::kStages) {
        ring.WaitUntilEmpty();
        fetch_weights(ring, stage);
      }
      for (int panel = 0; panel < kPanels; ++panel) {
        const int byte = stage * kStageInputs + panel * kPanelRowBytes;
        if constexpr (Shape::kBlocks == 1) {
          CopyBox(InputPanel(params, ring, panel), params.in_map, FirstRow(), byte, ring.filled(),
                  CachePolicy::Normal());
        } else {
          const int row = blockIdx.y % 2 * params.box_rows / 2;
          CopyBoxToPair(InputPanel(params, ring, panel) + row * kPanelRowBytes, params.in_map,
                        FirstRow() + row, byte, ring.filled());
        }
      }
    }
    LetNextKernelStart();
  }

  // The first of this thread's two rows, which are eight apart.
  static __device__ int RowOfThread() { return FirstRow() + threadIdx.x / kWarpSize * 16 + Lane() / 4; }

  struct BlockScales {
    float weight[kPanels];
    float in[kPanels][2];

    __device__ BlockScales(const Fp8Params& params, int stage) {
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const int block = min(stage * kPanels + panel, params.inputs / kScaleBlock - 1);
        weight[panel] = params.weight_scales[min(FirstOutput(), params.outputs - 1) / kScaleBlock *
                                                 BlockScaleStride(params.inputs) +
                                             block];
#pragma unroll
        for (int slot = 0; slot < 2; ++slot) {
          const int row = min(RowOfThread() + 8 * slot, params.rows - 1);
          in[panel][slot] = params.in_scales[block * params.in_scale_stride + row];
        }
      }
    }
  };

  static __device__ void StartPanel(const Fp8Params& params, const Stages& ring, int team, int panel,
                                    bool adds, Sums& sums) {
    constexpr int kInputsPerStep = 32;
    const PanelOperand in{InputPanel(params, ring, panel) + team * kTeamRows * kPanelRowBytes};
    const PanelOperand weights{WeightPanel(params, ring, panel)};
#pragma unroll
    for (int input = 0; input < kPanelRowBytes; input += kInputsPerStep) {
      StartFp8Product(sums, in.Descriptor(input), weights.Descriptor(input), adds || input > 0);
    }
  }

  static __device__ void Multiply(const Fp8Params& params, Stages ring, int stages, int team) {
    WaitForEarlierKernels();
    Sums sums = {};
    if constexpr (kByBlocks) {
      BlockScales next(params, 0);
      Sums partial[kPanels] = {};
      for (int stage = 0; stage < stages; ++stage) {
        const BlockScales scales = next;
        next = BlockScales(params, stage + 1);
        if (stage + 2 >= stages) LetNextKernelStart();
        ring.WaitUntilFull();
        OpenProductGroup();
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel)
          StartPanel(params, ring, team, panel, false, partial[panel]);
        CloseProductGroup();
#pragma unroll
        for (Sums& each : partial) WaitForProducts<0>(each);
        ring.template FinishReading<Shape::kBlocks>();
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel) {
#pragma unroll
          for (int i = 0; i < Shape::kOutputs / 2; ++i) {
            const float scale = scales.in[panel][i % 4 / 2] * scales.weight[panel];
            sums[i / 4][i % 4] = fmaf(partial[panel][i / 4][i % 4], scale, sums[i / 4][i % 4]);
          }
        }
      }
    } else {
      // A stage is released once the next one's products have started.
      Stages behind = ring;
      Pin(sums);
      for (int stage = 0; stage < stages; ++stage, ring.Advance()) {
        if (stage + 2 >= stages) LetNextKernelStart();
        ring.WaitUntilFull();
        OpenProductGroup();
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel) StartPanel(params, ring, team, panel, true, sums);
        CloseProductGroup();
        WaitForProducts<1>();
        if (stage > 0) behind.template FinishReading<Shape::kBlocks>();
      }
      WaitForProducts<0>(sums);
    }
    Store(params, sums);
  }

  static __device__ float Finish(const Fp8Params& params, float sum, float in_scale, int output) {
    const float bias = params.bias != nullptr ? ToFloat(params.bias[output]) : 0;
    if (kByBlocks) return sum + bias;
    return sum * params.weight_scales[output] * in_scale + bias;
  }

  static __device__ void Store(const Fp8Params& params, Sums& sums) {
    // Every load comes before the first store, or each would wait for the one before it.
#pragma unroll
    for (int i = 0; i < Shape::kOutputs / 2; ++i) {
      const int row = min(RowOfThread() + i % 4 / 2 * 8, params.rows - 1);
      const int output = min(FirstOutput() + i / 4 * 8, params.outputs - 8) + Lane() % 4 * 2 + i % 2;
      sums[i / 4][i % 4] = Finish(params, sums[i / 4][i % 4], params.in_scales[row], output);
    }
#pragma unroll
    for (int i = 0; i < Shape::kOutputs / 4; ++i) {
      const int row = RowOfThread() + i % 2 * 8;
      const int output = FirstOutput() + i / 2 * 8 + Lane() % 4 * 2;
      if (row >= params.rows || output >= params.outputs) continue;
      const int64_t pair = (int64_t{row} * params.outputs + output) / 2;
      const float2 values{sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]};
      if (params.out_is_fp32) {
        static_cast<float2*>(params.out)[pair] = values;
      } else {
        static_cast<uint32_t*>(params.out)[pair] = PackBf16(values.x, values.y);
      }
    }
  }
};

template <typename T>
__global__ void __launch_bounds__(T::kThreads, 1) Fp8Product(const __grid_constant__ Fp8Params params) {
  if constexpr (kCompilingForHopper) T::Run(params);
}

template <typename Shape, bool kByBlocks>
cudaError_t LaunchTiles(const ProductParams& product, Stream stream) {
  using T = Tile<Shape, kByBlocks>;
  if (!stream.is_hopper) return cudaErrorNotSupported;
  if (product.rows == 0) return cudaSuccess;
  if (product.rows <= T::kRows - kTeamRows) return cudaErrorInvalidValue;
  Fp8Params params{product};
  params.box_rows = std::min(T::kRows, BlocksFor(product.rows, 8 * Shape::kBlocks) * 8 * Shape::kBlocks);
  // Rows outside the matrix are slow to fetch.
  const int mapped_rows = BlocksFor(product.rows, 16) * 16;
  cudaError_t error =
      MapMatrix(product.in, mapped_rows, product.inputs, params.box_rows / Shape::kBlocks, &params.in_map);
  if (!error)
    error = MapMatrix(product.weight, product.outputs, product.inputs, Shape::kOutputs, &params.weight_map);
  if (error) return error;
  const dim3 grid(BlocksFor(product.rows, T::kRows),
                  BlocksFor(product.outputs, Shape::kBlocks * Shape::kOutputs) * Shape::kBlocks);
  return Launch(Fp8Product<T>, {grid, T::kThreads, T::SharedBytes(params.box_rows), Shape::kBlocks}, params,
                stream);
}

template <typename Shape>
constexpr Fp8Tiling Tiling(std::string_view name) {
  return {name, Shape::kTeams * kTeamRows, [](const ProductParams& params, Stream stream) {
            return params.operands == Operands::kFp8Blocks ? LaunchTiles<Shape, true>(params, stream)
                                                           : LaunchTiles<Shape, false>(params, stream);
          }};
}

// Each is the fastest for some matrix of Llama-3.1-8B at some row count.
constexpr std::array kTilings = {
    Tiling<TileShape<1, 32, 4, 4, 1>>("64x32"),       Tiling<TileShape<1, 32, 2, 8, 2>>("64x32 pair"),
    Tiling<TileShape<1, 64, 2, 6, 1>>("64x64"),       Tiling<TileShape<1, 64, 2, 6, 2>>("64x64 pair"),
    Tiling<TileShape<1, 128, 1, 8, 1>>("64x128"),     Tiling<TileShape<2, 64, 1, 8, 2>>("128x64 pair"),
    Tiling<TileShape<3, 64, 1, 6, 2>>("192x64 pair"), Tiling<TileShape<2, 128, 1, 6, 2>>("128x128 pair"),
};

}  // namespace

std::span<const Fp8Tiling> Fp8Tilings() { return kTilings; }

cudaError_t LaunchFp8Product(const ProductParams& params, Stream stream) {
  return kTilings.front().launch(params, stream);
}

}  // namespace baton::cuda
