// One warpgroup's share of an expert product's tile that has at most kRows rows. In each half, a thread has
// two outputs that are eight apart, for two neighbouring rows of every eight.
#pragma once

#include <cstdint>

#include "kernels/cuda/expert_tile.cuh"
#include "kernels/cuda/expert_tile_output.cuh"
#include "kernels/cuda/gating.cuh"
#include "kernels/cuda/shared_product.cuh"

namespace baton::cuda {

template <typename Tile, int kRows>
class TileSums {
 public:
  static __device__ void Run(const ExpertTileParams& params, const TilePlace& place,
                             typename Tile::Stages& ring, int team) {
    TileSums tile(params, place, team);
    // Each leaves the ring at the last stage, which it has not released.
    if constexpr (Tile::kOperands == Operands::kFp8Blocks) {
      tile.AddScaledBlocks(ring);
    } else {
      tile.AddStages(ring);
    }
    tile.Finish(ring.buffer());
    ShowWritesToEngines();
    ring.FinishReading();
  }

 private:
  static constexpr int kEights = kRows / 8;
  using Sums = float[kEights][4];

  __device__ TileSums(const ExpertTileParams& params, const TilePlace& place, int team)
      : params_(params), place_(place), team_(team) {}

  __device__ int FirstOfWarp(int half) const {
    return place_.first_output + half * params_.half_step + threadIdx.x / kWarpSize * 16;
  }

  // The row of the stack for this thread's upper or lower output.
  __device__ int WeightRow(int half, int lower) const {
    return place_.first_of_expert + min(FirstOfWarp(half) + lower * 8 + Lane() / 4, params_.outputs - 1);
  }

  // The input rows were written by threads, and the tensor cores read them.
  __device__ void WaitForStage(const typename Tile::Stages& ring) const {
    ring.WaitUntilFull();
    ShowWritesToEngines();
  }

  __device__ void StartHalf(uint32_t buffer, int half, bool adds, Sums& sums) const {
    const PanelOperand weights{buffer + half * Tile::kHalfBytes + team_ * kTeamOutputs * kPanelRowBytes};
    const PanelOperand in{buffer + Tile::kInputsOffset};
#pragma unroll
    for (int byte = 0; byte < kPanelRowBytes; byte += kProductStepBytes) {
      StartSharedProduct<Tile::kOperands != Operands::kBf16>(sums, weights.Descriptor(byte),
                                                             in.Descriptor(byte), adds || byte > 0);
    }
  }

  // Calls visit(eight, i, the scale of the row that sums[eight][i] is of).
  template <typename Visit>
  static __device__ void WithRowScales(uint32_t buffer, Visit visit) {
#pragma unroll
    for (int eight = 0; eight < kEights; eight += 2) {
      const uint4 words = LoadSharedChunk(buffer + Tile::ScaleOffset(eight * 8) + Lane() % 4 * 16);
      const uint32_t scales[] = {words.x, words.y, words.z, words.w};
#pragma unroll
      for (int i = 0; i < 8; ++i) visit(eight + i / 4, i % 4, __uint_as_float(scales[i / 4 * 2 + i % 2]));
    }
  }

  // A stage is released once the next one's products have started.
  __device__ void AddStages(typename Tile::Stages& ring) {
    typename Tile::Stages ahead = ring;
    Pin(sums_[0]);
    Pin(sums_[1]);
    for (int stage = 0; stage < params_.stages; ++stage, ahead.Advance()) {
      WaitForStage(ahead);
      OpenProductGroup();
      StartHalf(ahead.buffer(), 0, true, sums_[0]);
      StartHalf(ahead.buffer(), 1, true, sums_[1]);
      CloseProductGroup();
      WaitForProducts<1>();
      if (stage > 0) ring.FinishReading();
    }
    WaitForProducts<0>(sums_[0]);
    Pin(sums_[1]);
    if constexpr (Tile::kOperands == Operands::kFp8Rows) {
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        const float weights[] = {params_.weight_scales[WeightRow(half, 0)],
                                 params_.weight_scales[WeightRow(half, 1)]};
        WithRowScales(ring.buffer(), [&](int eight, int i, float scale) {
          sums_[half][eight][i] = sums_[half][eight][i] * weights[i / 2] * scale;
        });
      }
    }
  }

  __device__ void AddScaledBlocks(typename Tile::Stages& ring) {
    // A tall tile has registers for only one half's partial sums.
    constexpr int kAtOnce = kRows <= 64 ? kHalves : 1;
    Sums partial[kAtOnce] = {};
    for (int stage = 0; stage < params_.stages; ++stage) {
      if (stage > 0) ring.FinishReading();
      WaitForStage(ring);
      const uint2 weight_scales = LoadSharedPair(ring.buffer() + Tile::kWeightScalesOffset);
#pragma unroll
      for (int first = 0; first < kHalves; first += kAtOnce) {
        OpenProductGroup();
#pragma unroll
        for (int j = 0; j < kAtOnce; ++j) StartHalf(ring.buffer(), first + j, false, partial[j]);
        CloseProductGroup();
#pragma unroll
        for (Sums& each : partial) WaitForProducts<0>(each);
        WithRowScales(ring.buffer(), [&](int eight, int i, float scale) {
#pragma unroll
          for (int j = 0; j < kAtOnce; ++j) {
            const float weight = __uint_as_float(first + j == 0 ? weight_scales.x : weight_scales.y);
            float& sum = sums_[first + j][eight][i];
            sum = fmaf(partial[j][eight][i], scale * weight, sum);
          }
        });
      }
    }
  }

  __device__ void GateWith(const Gating& gating) {
#pragma unroll
    for (int i = 0; i < 4 * kEights; ++i) {
      float& gate = sums_[0][i / 4][i % 4];
      const uint32_t rounded = PackBf16(gate, sums_[1][i / 4][i % 4]);
      gate = Gate(gating, __uint_as_float(rounded << 16), __uint_as_float(rounded & 0xffff0000));
    }
  }

  __device__ void Finish(uint32_t buffer) {
    if (params_.bias != nullptr) {
#pragma unroll
      for (int half = 0; half < kHalves; ++half) {
        const float biases[] = {ToFloat(params_.bias[WeightRow(half, 0)]),
                                ToFloat(params_.bias[WeightRow(half, 1)])};
#pragma unroll
        for (int i = 0; i < 4 * kEights; ++i) sums_[half][i / 4][i % 4] += biases[i % 4 / 2];
      }
    }
    if (params_.is_gated && params_.is_swiglu) {
      GateWith({});  // The same bits, but as a constant it needs far fewer instructions.
    } else if (params_.is_gated) {
      GateWith(params_.gating);
    }
    const TileOutput<Tile> output(params_, place_, buffer);
    output.Stage(sums_[0]);
    output.Store(0);
    if (params_.is_gated) return;
    output.Stage(sums_[1]);
    output.Store(1);
  }

  const ExpertTileParams& params_;
  const TilePlace& place_;
  int team_;
  Sums sums_[kHalves] = {};
};

}  // namespace baton::cuda
