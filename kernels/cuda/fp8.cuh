// Conversions to and from FP8.
#pragma once

#include <cuda_fp8.h>

#include <cstdint>

#include "kernels/cuda/device.cuh"

namespace baton::cuda {

// Stores chunk / scale. It saturates, and rounds to nearest, ties to even.
__device__ inline void StoreFp8(Fp8* target, const Chunk& chunk, float scale) {
  const auto pair = [&](int i) -> uint32_t {
    return __nv_cvt_float2_to_fp8x2({chunk[i] / scale, chunk[i + 1] / scale}, __NV_SATFINITE, __NV_E4M3);
  };
  *reinterpret_cast<uint2*>(target) = {pair(0) | pair(2) << 16, pair(4) | pair(6) << 16};
}

// As two bf16.
__device__ constexpr uint32_t PairOfTwoTo(int power) { return (127 + power) * 0x00800080U; }

__device__ inline uint32_t MultiplyPair(uint32_t pair, uint32_t factors) {
  constexpr uint32_t kMinusZeros = 0x80008000;
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(factors), "r"(kMinusZeros));
  return pair;
}

// Two of four FP8 values as bf16, exactly. NaN becomes 480, so whatever the bytes were, the result is finite.
template <int kLow, int kHigh>
__device__ uint32_t WidenFp8Pair(uint32_t four) {
  // The selector puts a byte and its sign in each half. A product then moves the exponent's bias from 7 to
  // 127.
  constexpr uint32_t kSelector = 0x8080 | kLow * 0x11 | kHigh * 0x1100;
  uint32_t pair;
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(pair) : "r"(four), "n"(kSelector));
  return MultiplyPair(pair << 4 & 0x87f087f0, PairOfTwoTo(120));
}

__device__ inline uint4 WidenFp8(uint2 bytes) {
  return {WidenFp8Pair<0, 1>(bytes.x), WidenFp8Pair<2, 3>(bytes.x), WidenFp8Pair<0, 1>(bytes.y),
          WidenFp8Pair<2, 3>(bytes.y)};
}

}  // namespace baton::cuda
