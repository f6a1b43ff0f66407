// How a packed product falls into tiles, and how a tile ends.
//
// A tile is some rows of one expert, times two panels: neighbours, or gates and their ups. A tensor core
// takes an octet of each as its first operand, and eight rows as its second.
#pragma once

#include <cstdint>

#include "kernels/cuda/bulk_copy.cuh"
#include "kernels/cuda/packed_product.h"
#include "kernels/cuda/swiglu.cuh"

namespace baton::cuda {

struct PackedJob : PackedProductParams {
  int parts = 0;
  int part_stages = 0;
  int row_tiles = 0;  // An upper bound, with experts.
  int panel_pairs = 0;
};

// Only the first reads `in_rows`, and neither a column order.
cudaError_t LaunchPackedFewRows(PackedTile tile, const PackedJob& job, Stream stream);
cudaError_t LaunchPackedManyRows(PackedTile tile, const PackedJob& job, Stream stream);

struct PackedRows {
  int expert = 0;
  int first = 0;
  int count = 0;  // Not positive if there is no such tile.
};

// For a whole warp. Each lane counts the tiles of a run of experts.
template <int kRows>
__device__ PackedRows FindPackedRows(const PackedJob& job, int tile) {
  const int32_t* starts = job.expert_starts;
  if (starts == nullptr) return {0, tile * kRows, min(kRows, job.rows - tile * kRows)};
  const auto tiles_of = [&](int expert) { return BlocksFor(starts[expert + 1] - starts[expert], kRows); };
  const int run = BlocksFor(job.experts, kWarpSize);
  int own = 0;
#pragma unroll 4
  for (int i = Lane() * run; i < min(job.experts, (Lane() + 1) * run); ++i) own += tiles_of(i);
  int through = own;
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int before = __shfl_up_sync(kAllLanes, through, distance);
    if (Lane() >= distance) through += before;
  }
  const int owner = __popc(__ballot_sync(kAllLanes, through <= tile));
  if (owner == kWarpSize) return {};
  tile -= __shfl_sync(kAllLanes, through - own, owner);
  int expert = owner * run;
  for (; tile >= tiles_of(expert); ++expert) tile -= tiles_of(expert);
  const int first = starts[expert] + tile * kRows;
  return {expert, first, min(kRows, starts[expert + 1] - first)};
}

// Where an expert does not fill its panels, the other outputs are computed and dropped.
__device__ inline int PanelOf(const PackedJob& job, int expert, int pair, int side) {
  const int first = expert * job.outputs / PackedLayout::kPanelOutputs;
  return first + (job.is_gated ? pair + side * job.panel_pairs : 2 * pair + side);
}

__device__ inline const std::byte* PanelData(const PackedJob& job, int expert, int pair, int side) {
  const int last = (job.experts * job.outputs - 1) / PackedLayout::kPanelOutputs;
  return job.weights.panels + min(PanelOf(job, expert, pair, side), last) * job.weights.layout.PanelBytes();
}

// A lane's output in one octet of each panel. It is made early, so that nothing waits for its loads.
class PackedOutputs {
 public:
  __device__ PackedOutputs(const PackedJob& job, int expert, int pair, int octet) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int stacked = PanelOf(job, expert, pair, side) * PackedLayout::kPanelOutputs +
                          octet * PackedLayout::kOctetOutputs + Lane() / 4;
      columns_[side] = stacked - expert * job.outputs;
      scales_[side] = Exists(job, side) ? job.weights.row_scales[stacked] : 0;
      biases_[side] = Exists(job, side) && job.bias != nullptr ? job.bias[stacked] : Bf16{};
    }
  }

  // `sums` are of the eight rows of the tile from `first_row`.
  __device__ void Store(const PackedJob& job, const PackedRows& rows, int first_row,
                        const float (&sums)[4]) const {
    const int width = job.is_gated ? job.outputs / 2 : job.outputs;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = first_row + Lane() % 4 * 2 + i;
      Bf16* out = job.out + int64_t{rows.first + row} * width;
      Bf16 left = Finish(sums[i], 0);
      const Bf16 right = Finish(sums[2 + i], 1);
      if (job.is_gated) left = ToBf16(SwiGlu(ToFloat(left), ToFloat(right)));
      if (row < rows.count && Exists(job, 0)) out[columns_[0]] = left;
      if (row < rows.count && Exists(job, 1) && !job.is_gated) out[columns_[1]] = right;
    }
  }

 private:
  __device__ bool Exists(const PackedJob& job, int side) const {
    return columns_[side] >= 0 && columns_[side] < job.outputs;
  }
  __device__ Bf16 Finish(float sum, int side) const {
    return ToBf16(fmaf(sum, scales_[side], ToFloat(biases_[side])));
  }

  int columns_[2];
  float scales_[2];
  Bf16 biases_[2];
};

}  // namespace baton::cuda
