// How a packed product falls into tiles, and how a tile ends.
//
// A tile is some rows of one expert, times two panels: neighbours, or gates and their ups. A tensor core
// takes an octet of each as its first operand, and eight rows as its second.
#pragma once

#include <cstdint>

#include "kernels/cuda/bulk_copy.cuh"
#include "kernels/cuda/gating.cuh"
#include "kernels/cuda/packed_product.h"

namespace baton::cuda {

inline constexpr int kMaxPackedParts = 8;

struct PackedJob : PackedProductParams {
  int parts = 0;  // A power of two. The last ones may be short, or empty.
  int part_stages = 0;
  int row_tiles = 0;  // An upper bound, with experts.
  int panel_pairs = 0;
};

// Only the first reads `in_rows`, and neither a column order.
cudaError_t LaunchPackedFewRows(PackedTile tile, const PackedJob& job, Stream stream);
cudaError_t LaunchPackedManyRows(PackedTile tile, const PackedJob& job, Stream stream);

__host__ __device__ inline int FilledParts(const PackedJob& job) {
  return BlocksFor(job.weights.layout.stages, job.part_stages);
}

// The sums of a thread of eight warps, for rows 8 * `eight` and on.
__device__ inline float4* PartialSums(const PackedJob& job, int eight, int pair, int part) {
  const int fragment = (eight * job.panel_pairs + pair) * job.parts + part;
  return reinterpret_cast<float4*>(job.partials) + fragment * PackedLayout::kPanelOctets * kWarpSize +
         threadIdx.x;
}

__device__ inline void AddTo(float (&total)[4], float4 sums) {
  total[0] += sums.x;
  total[1] += sums.y;
  total[2] += sums.z;
  total[3] += sums.w;
}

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

// A warp's outputs in one octet of each panel. It is made early, so that nothing waits for its loads.
class PackedOutputs {
 public:
  __device__ PackedOutputs(const PackedJob& job, const PackedRows& rows, int pair, int octet)
      : width_(job.is_gated ? job.outputs / 2 : job.outputs) {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int stacked = PanelOf(job, rows.expert, pair, side) * PackedLayout::kPanelOutputs +
                          octet * PackedLayout::kOctetOutputs;
      const int column = stacked - rows.expert * job.outputs;
      const bool exists = column >= 0 && column < job.outputs;
      scales_[side] = exists ? job.weights.row_scales[stacked + Lane() / 4] : 0;
      biases_[side] = exists && job.bias != nullptr ? job.bias[stacked + Lane() / 4] : Bf16{};
      row_limits_[side] = exists ? rows.count - Lane() / 4 : 0;
      if (side == 0) out_ = job.out + int64_t{rows.first + Lane() / 4} * width_ + column + Lane() % 4 * 2;
    }
  }

  // `sums` are of the tile's rows from `first_row`, eight by eight.
  template <int kEights>
  __device__ void Store(bool is_gated, int first_row, const float (&sums)[kEights][4]) const {
    if (is_gated) {
#pragma unroll
      for (int i = 0; i < kEights; ++i) {
        const Chunk both = Unpack({Finish(sums[i], 0), Finish(sums[i], 1), 0, 0});
        StorePair(first_row + 8 * i, 0, PackBf16(Gate({}, both[0], both[2]), Gate({}, both[1], both[3])));
      }
    } else {
#pragma unroll
      for (int i = 0; i < 2 * kEights; ++i)
        StorePair(first_row + i / 2 * 8, i % 2, Finish(sums[i / 2], i % 2));
    }
  }

 private:
  __device__ uint32_t Finish(const float (&sums)[4], int side) const {
    const auto finish = [&](float sum) { return fmaf(sum, scales_[side], ToFloat(biases_[side])); };
    return PackBf16(finish(sums[2 * side]), finish(sums[2 * side + 1]));
  }

  // A lane gives two rows of one output, and stores two outputs of one row.
  __device__ void StorePair(int first_row, int side, uint32_t pair) const {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    Bf16* out = out_ + first_row * width_ + side * PackedLayout::kPanelOutputs;
    if (first_row < row_limits_[side]) *reinterpret_cast<uint32_t*>(out) = pair;
  }

  int width_;
  Bf16* out_;
  int row_limits_[2];
  float scales_[2];
  Bf16 biases_[2];
};

}  // namespace baton::cuda
