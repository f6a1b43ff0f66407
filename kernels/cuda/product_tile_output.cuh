// How a tile of a product ends: the scales, the bias, one rounding, and perhaps SwiGLU. A thread has two
// neighbouring columns of every eight, in `row` and in `row` + 8.
#pragma once

#include <cstdint>

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/gating.cuh"
#include "kernels/cuda/product.h"

namespace baton::cuda {

// Scales and biases the sums of eights [kFirst, kFirst + kCount), the first of which starts at `output`.
template <Operands kOperands, int kFirst, int kCount, int kEights>
__device__ void FinishSums(const ProductParams& params, int row, int output, float (&sums)[kEights][4]) {
  const auto column_of = [&](int eight) {
    return min(output + eight * 8, params.outputs - 8) + Lane() % 4 * 2;
  };
  if constexpr (kOperands == Operands::kFp8Rows) {
    const float upper = params.in_scales[min(row, params.rows - 1)];
    const float lower = params.in_scales[min(row + 8, params.rows - 1)];
#pragma unroll
    for (int eight = 0; eight < kCount; ++eight) {
      const float2 scales = *reinterpret_cast<const float2*>(params.weight_scales + column_of(eight));
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& sum = sums[kFirst + eight][i];
        sum = sum * (i % 2 == 0 ? scales.x : scales.y) * (i < 2 ? upper : lower);
      }
      // There are no registers for all of a wide tile's scales at once.
      if (kEights > 16 && eight % 8 == 7) __syncwarp();
    }
  }
  if (params.bias == nullptr) return;
#pragma unroll
  for (int i = 0; i < 4 * kCount; ++i)
    sums[kFirst + i / 4][i % 4] += ToFloat(params.bias[column_of(i / 4) + i % 2]);
}

// Neighbouring lanes swap halves of two eights, so that every store fills whole sectors.
template <int kCount, int kEights>
__device__ void StoreAsBf16(const ProductParams& params, int row, int first_column, int width,
                            const float (&sums)[kEights][4]) {
  const bool is_odd = Lane() % 2 != 0;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const bool has_row = row + 8 * half < params.rows;
    Bf16* out = static_cast<Bf16*>(params.out) + int64_t{row + 8 * half} * width;
    const auto pair_of = [&](int eight) {
      return PackBf16(sums[eight][2 * half], sums[eight][2 * half + 1]);
    };
#pragma unroll
    for (int eight = 0; eight + 1 < kCount; eight += 2) {
      const uint32_t left = pair_of(eight);
      const uint32_t right = pair_of(eight + 1);
      const uint32_t other = __shfl_xor_sync(kAllLanes, is_odd ? left : right, 1);
      const int column = first_column + (eight + (is_odd ? 1 : 0)) * 8 + Lane() % 4 / 2 * 4;
      if (has_row && column < width) {
        *reinterpret_cast<uint2*>(out + column) = is_odd ? uint2{other, right} : uint2{left, other};
      }
    }
    const int last = first_column + (kCount - 1) * 8 + Lane() % 4 * 2;
    if (kCount % 2 != 0 && has_row && last < width)
      *reinterpret_cast<uint32_t*>(out + last) = pair_of(kCount - 1);
  }
}

template <int kEights>
__device__ void StoreAsFp32(const ProductParams& params, int row, int first_column,
                            const float (&sums)[kEights][4]) {
#pragma unroll
  for (int i = 0; i < 2 * kEights; ++i) {
    const int64_t own_row = row + i % 2 * 8;
    const int column = first_column + i / 2 * 8 + Lane() % 4 * 2;
    if (own_row >= params.rows || column >= params.outputs) continue;
    *reinterpret_cast<float2*>(static_cast<float*>(params.out) + own_row * params.outputs + column) = {
        sums[i / 2][i % 2 * 2], sums[i / 2][i % 2 * 2 + 1]};
  }
}

// For a whole warp, before it multiplies. Otherwise StoreTile would wait for the memory, with the ring idle.
template <Operands kOperands, int kColumns>
__device__ void PrefetchForStore(const ProductParams& params, int row, int column_tile) {
  const auto prefetch = [](const void* line) { asm volatile("prefetch.global.L1 [%0];" ::"l"(line)); };
  const int width = params.is_gated ? kColumns / 2 : kColumns;
  const int own = min(Lane() * 8, kColumns - 8);
  const int output =
      min(column_tile * width + own + (own < width ? 0 : params.outputs / 2 - width), params.outputs - 1);
  if (params.bias != nullptr) prefetch(params.bias + output);
  if constexpr (kOperands == Operands::kFp8Rows) {
    prefetch(params.weight_scales + output);
    prefetch(params.in_scales + min(row + Lane() % 2 * 8, params.rows - 1));
  }
}

template <Operands kOperands, int kEights>
__device__ void StoreTile(const ProductParams& params, int row, int column_tile, float (&sums)[kEights][4]) {
  constexpr int kHalf = kEights / 2;
  if (kOperands != Operands::kFp8Blocks && params.is_gated) {
    const int first_column = column_tile * kHalf * 8;
    FinishSums<kOperands, 0, kHalf>(params, row, first_column, sums);
    FinishSums<kOperands, kHalf, kHalf>(params, row, first_column + params.outputs / 2, sums);
#pragma unroll
    for (int i = 0; i < 4 * kHalf; ++i) {
      float& gate = sums[i / 4][i % 4];
      const uint32_t rounded = PackBf16(gate, sums[kHalf + i / 4][i % 4]);
      gate = Gate({}, __uint_as_float(rounded << 16), __uint_as_float(rounded & 0xffff0000));
    }
    return StoreAsBf16<kHalf>(params, row, first_column, params.outputs / 2, sums);
  }
  const int first_column = column_tile * kEights * 8;
  FinishSums<kOperands, 0, kEights>(params, row, first_column, sums);
  if (params.out_is_fp32) return StoreAsFp32(params, row, first_column, sums);
  StoreAsBf16<kEights>(params, row, first_column, params.outputs, sums);
}

}  // namespace baton::cuda
