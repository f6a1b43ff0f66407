// How an expert product's tile leaves. The sums run along its rows and memory along its outputs, so each half
// is turned round in shared memory, and then stored in whole lines.
#pragma once

#include <cstdint>

#include "kernels/cuda/expert_tile.cuh"
#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/shared_rows.cuh"

namespace baton::cuda {

// For all the threads that multiply. It overwrites a stage that they still hold.
template <typename Tile>
class TileOutput {
 public:
  __device__ TileOutput(const ExpertTileParams& params, const TilePlace& place, uint32_t buffer)
      : params_(params), place_(place), buffer_(buffer) {}

  template <int kEights>
  __device__ void Stage(const float (&sums)[kEights][4]) const {
    const uint32_t offset =
        Rows::Offset(Lane() / 16 * 8 + Lane() % 8, threadIdx.x / kWarpSize * 2 + Lane() / 8 % 2);
    MeetTeams();
#pragma unroll
    for (int eight = 0; eight < kEights; eight += 2) {
      const auto pair = [&](int i) {
        return PackBf16(sums[eight + i / 2][i % 2 * 2], sums[eight + i / 2][i % 2 * 2 + 1]);
      };
      asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(
                       buffer_ + Rows::Move(offset, eight * 8, 0)),
                   "r"(pair(0)), "r"(pair(1)), "r"(pair(2)), "r"(pair(3))
                   : "memory");
    }
    MeetTeams();
  }

  // What was staged.
  __device__ void Store(int half) const {
    const int width = params_.is_gated ? params_.outputs / 2 : params_.outputs;
    const int chunk = threadIdx.x % Rows::kChunks;
    const int column = place_.first_output + half * params_.half_step + chunk * kChunkValues;
    const Fp8Rows& quantized = params_.quantized;
#pragma unroll 4
    for (int first = 0; first < place_.rows; first += kRowsAtOnce) {
      const int row = first + threadIdx.x / Rows::kChunks;
      const bool exists = row < place_.rows && column < width;
      const int64_t at = int64_t{place_.first_row + row} * width + column;
      const uint4 packed = LoadSharedChunk(buffer_ + Rows::Offset(row, chunk));
      if (!kCanQuantize || quantized.values == nullptr) {
        if (exists) StorePacked(static_cast<Bf16*>(params_.out) + at, packed);
        continue;
      }
      const Chunk values = Unpack(packed);
      float largest = 1e-10F;
#pragma unroll
      for (int i = 0; i < kChunkValues; ++i) largest = fmaxf(largest, fabsf(values[i]));
      const float scale = ReduceLanes(largest, Rows::kChunks, Largest{}) / 448;
      if (exists) StoreFp8(quantized.values + at, values, scale);
      if (exists && chunk == 0)
        quantized.scales[column / kScaleBlock * quantized.scale_stride + place_.first_row + row] = scale;
    }
  }

 private:
  using Rows = SharedRows<Tile::kHalfOutputs>;
  static constexpr int kThreads = Tile::kTeams * kWarpgroupThreads;
  static constexpr int kRowsAtOnce = kThreads / Rows::kChunks;
  static constexpr bool kCanQuantize = Tile::kOperands == Operands::kFp8Blocks;
  static_assert(!kCanQuantize || Tile::kHalfOutputs == kScaleBlock);
  static_assert(Tile::kRows * Rows::kRowBytes <= Tile::kScalesOffset);

  static __device__ void MeetTeams() { asm volatile("bar.sync 1, %0;" ::"n"(kThreads) : "memory"); }

  const ExpertTileParams& params_;
  const TilePlace& place_;
  uint32_t buffer_;
};

}  // namespace baton::cuda
