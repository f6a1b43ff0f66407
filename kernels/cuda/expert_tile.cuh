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
  bool is_swiglu = false;
  int row_bytes = 0;
  int stages = 0;  // Of each tile.
  int column_tiles = 0;
  int tile_step = 0;  // In outputs, from a column tile to the next.
  int half_step = 0;  // Likewise from a tile's first half to its second.
};

struct TilePlace {
  int first_row;        // Sorted.
  int16_t rows;         // Zero if there are no more tiles.
  int16_t row_tiles;    // That have the same weights.
  int first_output;     // Within the expert.
  int first_of_expert;  // Its first row in the stack of weights.
};

// Tiles with the same weights have consecutive turns.
__device__ inline TilePlace PlaceOfTurn(const ExpertTileParams& params, int turn) {
  const int tile = turn / params.column_tiles;
  if (tile >= params.dispatch.max_tiles) return {};
  const int4 words = __ldcg(reinterpret_cast<const int4*>(params.dispatch.tiles + tile));
  const ExpertRun run{words.x, words.y, words.z, words.w};
  if (run.rows == 0) return {};
  // Tiles of equal height waste less than full ones and a remainder, which would wait for its weights.
  const int row_tiles = BlocksFor(run.rows, params.dispatch.tile_rows);
  const int height = min(params.dispatch.tile_rows, BlocksFor(run.rows, row_tiles * 32) * 32);
  const int within = turn - run.first_tile * params.column_tiles;
  const int above = within % row_tiles * height;
  return {run.first_row + above, static_cast<int16_t>(min(height, run.rows - above)),
          static_cast<int16_t>(row_tiles), within / row_tiles * params.tile_step,
          run.expert * params.outputs};
}

// Tells all of a block's warps which tile is next.
class PlaceRing {
  using Places = Ring<2>;

 public:
  static constexpr int kBytes = 2 * sizeof(TilePlace) + Places::kBarrierBytes;

  __device__ explicit PlaceRing(uint32_t address)
      : ring_(address, sizeof(TilePlace), address + 2 * sizeof(TilePlace)) {}

  __device__ void Initialise() const { ring_.Initialise(1, blockDim.x / kWarpSize); }

  // For one thread, before it takes the same place.
  __device__ void Give(const TilePlace& place) const {
    ring_.WaitUntilEmpty();
    StoreSharedChunk(ring_.buffer(), __builtin_bit_cast(uint4, place));
    ring_.filled().Arrive();
  }

  __device__ TilePlace Take() {
    ring_.WaitUntilFull();
    const uint4 words = LoadSharedChunk(ring_.buffer());
    ring_.FinishReading();
    return __builtin_bit_cast(TilePlace, words);
  }

 private:
  Places ring_;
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
  static constexpr int kBuffers = (225 << 10) / kResidentBlocks / kStageBytes;

  using Stages = Ring<kBuffers>;
  static constexpr int kPlacesOffset = kBuffers * kStageBytes + Stages::kBarrierBytes;
  static constexpr int kSharedBytes = kPanelAlignment + kPlacesOffset + PlaceRing::kBytes;

  static __device__ Stages MakeRing() {
    return {AlignedShared(0), kStageBytes, AlignedShared(kBuffers * kStageBytes)};
  }

  static __device__ PlaceRing MakePlaces() { return PlaceRing(AlignedShared(kPlacesOffset)); }

  // The four rows of every 16 that one thread has sums of lie together.
  static __device__ int ScaleOffset(int row) {
    return kScalesOffset + (row / 16 * 16 + row % 8 / 2 * 4 + row % 16 / 8 * 2 + row % 2) * sizeof(float);
  }
};

}  // namespace baton::cuda
