// One block's share of a tiled product. Two threads fetch, and each warpgroup multiplies 64 rows. A block
// takes tile after tile through one ring.
#pragma once

#include "kernels/cuda/bulk_copy.cuh"
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/product_tile_fetch.cuh"
#include "kernels/cuda/product_tile_layout.cuh"
#include "kernels/cuda/product_tile_output.cuh"
#include "kernels/cuda/shared_product.cuh"

namespace baton::cuda {

template <int kTeams, int kColumns, int kPanels, Operands kOperands>
class ProductTile {
  // Teams with this many sums need the fetching warpgroup's registers.
  static constexpr bool kMovesRegisters = kTeams > 1 && kColumns > 128;
  // One instruction must fit in the registers that a thread starts with.
  static constexpr int kPieces = kMovesRegisters && kTeams == 3 ? 2 : 1;
  using Sums = float[kColumns / 8][4];

 public:
  using Stage = TileStage<kColumns, kPanels>;
  static constexpr int kRows = kTeams * kTeamRows;
  static constexpr int kThreads =
      kTeams * kWarpgroupThreads + (kMovesRegisters ? kWarpgroupThreads : kTileWriters * kWarpSize);

  // A small tile keeps to a third of the registers, so that LoRA's kernels fit beside it.
  static constexpr int kRegisterShares =
      kTeams == 1 && kColumns < 128 && kOperands != Operands::kFp8Blocks ? 3 : 1;

  static __device__ void Run(const TiledParams& params) {
    const TileRing ring(params.buffers, Stage::Bytes(params.panel_rows));
    if (threadIdx.x == kTeams * kWarpgroupThreads) {
      PrefetchMap(params.weight_map);
      PrefetchMap(params.in_map);
      TileRing each = ring;
      for (int i = 0; i < params.buffers; ++i, each.Advance()) {
        each.filled(kWeightWriter).Initialise(1);
        each.filled(kInputWriter).Initialise(1);
        each.emptied().Initialise(params.ClusterBlocks() * kTeams * 4);
      }
      ShowWritesToEngines();
    }
    MeetCluster();
    const int team = __shfl_sync(kAllLanes, threadIdx.x / kWarpgroupThreads, 0);
    if (team < kTeams) {
      if constexpr (kMovesRegisters) TakeRegisters<kTeams == 2 ? 224 : 152>();
      Multiply(params, ring, team);
    } else {
      if constexpr (kMovesRegisters) GiveUpRegisters<56>();
      using Fetch = TileFetch<kRows, kColumns, kPanels>;
      const int writer = __shfl_sync(kAllLanes, threadIdx.x % kWarpgroupThreads / kWarpSize, 0);
      if (writer == kWeightWriter && IsElected()) Fetch::Weights(params, ring);
      if (writer == kInputWriter && IsElected()) Fetch::Inputs(params, ring);
      __syncwarp();
    }
    // No block may leave while another can still signal it.
    if (params.ClusterBlocks() > 1) MeetCluster();
  }

 private:
  static __device__ void StartPanel(const TiledParams& params, const TileRing& ring, int team, int panel,
                                    bool adds, Sums& sums) {
    const PanelOperand in{Stage::InputPanel(params, ring, panel) + team * kTeamRows * kPanelRowBytes};
    const PanelOperand weights{Stage::WeightPanel(params, ring, panel)};
#pragma unroll
    for (int i = 0; i < kPanelRowBytes / kProductStepBytes * kPieces; ++i) {
      const int byte = i / kPieces * kProductStepBytes;
      const int first_column = i % kPieces * kColumns / kPieces;
      StartSharedProduct<kOperands != Operands::kBf16>(
          reinterpret_cast<float (&)[kColumns / kPieces / 8][4]>(sums[first_column / 8]), in.Descriptor(byte),
          weights.Descriptor(first_column * kPanelRowBytes + byte), adds || byte > 0);
    }
  }

  // A stage is released once the next one's products have started. Waiting for its own to end is slower.
  static __device__ void AddStages(const TiledParams& params, TileRing& ring, int team, Sums& sums) {
    TileRing behind = ring;
    Pin(sums);
    for (int stage = 0; stage < params.stages; ++stage, ring.Advance()) {
      ring.WaitUntilFull();
      OpenProductGroup();
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) StartPanel(params, ring, team, panel, true, sums);
      CloseProductGroup();
      WaitForProducts<1>();
      if (stage > 0) behind.FinishReading(params.ClusterBlocks());
    }
    WaitForProducts<0>(sums);
    behind.FinishReading(params.ClusterBlocks());
  }

  struct BlockScales {
    float weight[kPanels];
    float in[kPanels][2];

    __device__ BlockScales(const TiledParams& params, int first_row, int first_output, int stage) {
      const int weight_block = min(first_output, params.outputs - 1) / kScaleBlock;
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const int block = min(stage * kPanels + panel, params.inputs / kScaleBlock - 1);
        weight[panel] = params.weight_scales[weight_block * BlockScaleStride(params.inputs) + block];
#pragma unroll
        for (int slot = 0; slot < 2; ++slot) {
          const int row = min(first_row + 8 * slot, params.rows - 1);
          in[panel][slot] = params.in_scales[block * params.in_scale_stride + row];
        }
      }
    }
  };

  static __device__ void AddScaledBlocks(const TiledParams& params, TileRing& ring, int team, int first_row,
                                         int first_output, Sums& sums) {
    static_assert(kOperands != Operands::kFp8Blocks || kScaleBlock % kColumns == 0);
    BlockScales next(params, first_row, first_output, 0);
    Sums partial[kPanels] = {};
    for (int stage = 0; stage < params.stages; ++stage) {
      const BlockScales scales = next;
      next = BlockScales(params, first_row, first_output, stage + 1);
      ring.WaitUntilFull();
      OpenProductGroup();
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel)
        StartPanel(params, ring, team, panel, false, partial[panel]);
      CloseProductGroup();
#pragma unroll
      for (Sums& each : partial) WaitForProducts<0>(each);
      ring.FinishReading(params.ClusterBlocks());
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
#pragma unroll
        for (int i = 0; i < kColumns / 2; ++i) {
          const float scale = scales.in[panel][i % 4 / 2] * scales.weight[panel];
          sums[i / 4][i % 4] = fmaf(partial[panel][i / 4][i % 4], scale, sums[i / 4][i % 4]);
        }
      }
    }
  }

  static __device__ void Multiply(const TiledParams& params, TileRing ring, int team) {
    WaitForEarlierKernels();
    for (int turn = blockIdx.x; turn < params.Turns(); turn += gridDim.x) {
      const TilePlace place(params, turn);
      // The first of this thread's two rows, which are eight apart.
      const int row = place.row_tile * kRows + threadIdx.x / kWarpSize * 16 + Lane() / 4;
      PrefetchForStore<kOperands, kColumns>(params, row, place.column_tile);
      Sums sums = {};
      if constexpr (kOperands == Operands::kFp8Blocks) {
        AddScaledBlocks(params, ring, team, row, place.column_tile * kColumns, sums);
      } else {
        AddStages(params, ring, team, sums);
      }
      StoreTile<kOperands>(params, row, place.column_tile, sums);
    }
  }
};

}  // namespace baton::cuda
