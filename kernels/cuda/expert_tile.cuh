// How an expert product is cut into tiles, and how a tile's stages lie in shared memory.
//
// The weights are the tensor cores' first operand and the input rows their second, whose size can follow an
// expert's load. A tile has two halves of weights: gates and their ups, or else consecutive outputs.
#pragma once

#include <cstdint>

#include "kernels/cuda/expert_product.h"
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/ring.cuh"

namespace baton::cuda {

inline constexpr int kTeamOutputs = 64;  // Of each half, for each warpgroup that multiplies.
inline constexpr int kHalves = 2;

struct ExpertTileParams : ExpertProductParams {
  CUtensorMap weight_map;
  int row_bytes = 0;
  int stages = 0;  // Of each tile.
  int column_tiles = 0;
  int tile_step = 0;  // In outputs, from a column tile to the next.
  int half_step = 0;  // Likewise from a tile's first half to its second.
};

// A stage holds a panel of each half, a panel of input rows, and with FP8 their scales.
template <int kTeamCount, int kMaxRows, Operands kKind>
struct ExpertTile {
  static constexpr int kTeams = kTeamCount;
  static constexpr int kRows = kMaxRows;
  static constexpr Operands kOperands = kKind;
  static constexpr int kThreads = (kTeams + 1) * kWarpgroupThreads;
  // Two small blocks share a multiprocessor, so that a product fetches while the one before it runs.
  static constexpr int kResidentBlocks = kTeams == 1 ? 2 : 1;

  static constexpr int kHalfOutputs = kTeams * kTeamOutputs;
  static constexpr int kHalfBytes = kHalfOutputs * kPanelRowBytes;
  static constexpr int kInputsOffset = kHalves * kHalfBytes;
  static constexpr int kScalesOffset = kInputsOffset + kRows * kPanelRowBytes;
  static constexpr int kWeightScalesOffset = kScalesOffset + kRows * sizeof(float);
  static constexpr int kStageBytes = kScalesOffset + (kOperands == Operands::kBf16 ? 0 : kPanelAlignment);
  static constexpr int kBuffers = (220 << 10) / kResidentBlocks / kStageBytes;

  using Stages = Ring<kBuffers>;
  static constexpr int kSharedBytes = kPanelAlignment + kBuffers * kStageBytes + Stages::kBarrierBytes;

  static __device__ Stages MakeRing() {
    return {AlignedShared(0), kStageBytes, AlignedShared(kBuffers * kStageBytes)};
  }

  // The four rows of every 16 that one thread has sums of lie together.
  static __device__ int ScaleOffset(int row) {
    return kScalesOffset + (row / 16 * 16 + row % 8 / 2 * 4 + row % 16 / 8 * 2 + row % 2) * sizeof(float);
  }
};

__device__ inline uint4 LoadSharedWords(uint32_t address) {
  uint4 words;
  asm volatile("ld.shared.v4.b32 {%0,%1,%2,%3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "r"(address)
               : "memory");
  return words;
}

struct TilePlace {
  int first_row;  // Sorted.
  int rows;
  int first_output;     // Within the expert.
  int first_of_expert;  // Its first row in the stack of weights.
  bool shares_weights;  // With another tile.
};

// The tiles of one block. Those with the same weights have consecutive turns, and so run at the same time.
class TileWalk {
 public:
  __device__ explicit TileWalk(const ExpertTileParams& params) : params_(params), run_(RunOf(turn_)) {}

  __device__ bool has_tile() const { return run_.rows > 0; }

  // Also starts reading the next one's run.
  template <int kRows>
  __device__ TilePlace Take() {
    // Tiles of equal height waste less than full ones and a remainder, which would wait for its weights.
    constexpr int kMultiple = kRows < 32 ? kRows : 32;
    const int row_tiles = BlocksFor(run_.rows, kRows);
    const int height = BlocksFor(run_.rows, row_tiles * kMultiple) * kMultiple;
    const int within = turn_ - run_.first_tile * params_.column_tiles;
    const int above = within % row_tiles * height;
    const TilePlace place{run_.first_row + above, min(height, run_.rows - above),
                          within / row_tiles * params_.tile_step, run_.expert * params_.outputs,
                          row_tiles > 1};
    turn_ += gridDim.x;
    run_ = RunOf(turn_);
    return place;
  }

 private:
  __device__ ExpertRun RunOf(int turn) const {
    const int tile = turn / params_.column_tiles;
    if (tile >= params_.dispatch.max_tiles) return {};
    const int4 run = __ldcg(reinterpret_cast<const int4*>(params_.dispatch.tiles + tile));
    return {run.x, run.y, run.z, run.w};
  }

  const ExpertTileParams& params_;
  int turn_ = blockIdx.x;
  ExpertRun run_;
};

}  // namespace baton::cuda
