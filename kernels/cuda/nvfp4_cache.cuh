// An NVFP4 cache, with the values of kernels/nvfp4.h in an order that suits a warp.
//
// Each kBlockTokenMultiple tokens of a head have a word of codes for each of their chunks, and then an E4M3
// scale for each two chunks. A word has the chunk's even values in its low half and the odd ones in its high
// half, so that a shift and a mask leave a pair.
#pragma once

#include <cuda_fp8.h>

#include <cstdint>

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/layer_cache.h"

namespace baton::cuda {

// In bytes from the start of those tokens, for the chunk that begins with their `value`.
__device__ inline unsigned Nvfp4CodesAt(unsigned value) { return value / 2; }
__device__ inline unsigned Nvfp4ScaleAt(unsigned value, unsigned head_dim) {
  return kBlockTokenMultiple * head_dim / 2 + value / (2 * kChunkValues);
}

// `largest` is the largest magnitude of the two chunks that share the scale.
__device__ inline Fp8 Nvfp4Scale(float largest, float global_scale) {
  return {__nv_cvt_float_to_fp8(largest / (6 * global_scale), __NV_SATFINITE, __NV_E4M3)};
}

// The scale, in both halves of a pair.
__device__ inline uint32_t WidenNvfp4Scale(Fp8 scale) { return WidenFp8({scale.bits * 0x101U, 0}).x; }

// Saturates, and rounds to nearest, ties to the even code.
__device__ inline uint32_t Nvfp4Codes(const Chunk& chunk, Fp8 scale, float global_scale) {
  const float unit = __uint_as_float(WidenNvfp4Scale(scale) << 16) * global_scale;
  uint32_t codes = 0;
#pragma unroll
  for (int i = 0; i < kChunkValues; ++i) {
    const float size = fabsf(chunk[i] / unit);
    const uint32_t code = (size > 0.25F) + (size >= 0.75F) + (size > 1.25F) + (size >= 1.75F) +
                          (size > 2.5F) + (size >= 3.5F) + (size > 5.0F) + (chunk[i] < 0 ? 8 : 0);
    codes |= code << (i % 2 * 16 + i / 2 * 4);
  }
  return codes;
}

// A word's four pairs of codes as bf16, but 2^126 times too small: a magnitude straddles the exponent's end.
__device__ inline uint4 SpreadNvfp4(uint32_t codes) {
  // The product makes two copies, one with the magnitude in its place and one with the sign.
  const auto spread = [](uint32_t bits, int at) {
    return (bits & 0x000f000f << at) * (0x1040 >> at) & 0x81c081c0;
  };
  return {spread(codes, 0), spread(codes, 4), spread(codes >> 8, 0), spread(codes >> 8, 4)};
}

__device__ inline uint4 MultiplyPairs(uint4 pairs, uint32_t factors) {
  return {MultiplyPair(pairs.x, factors), MultiplyPair(pairs.y, factors), MultiplyPair(pairs.z, factors),
          MultiplyPair(pairs.w, factors)};
}

// Codes times their scale, which bf16 holds exactly. Whatever the bytes were, the result is finite.
__device__ inline uint4 WidenNvfp4(uint32_t codes, Fp8 scale) {
  return MultiplyPairs(MultiplyPairs(SpreadNvfp4(codes), PairOfTwoTo(126)), WidenNvfp4Scale(scale));
}

// One product for each pair does as well, if the result may be smaller by this factor.
inline constexpr float kNvfp4Shrinkage = 0x1p8F;

// From the two scales in the low bytes of `scales`.
__device__ inline uint32_t Nvfp4Factors(uint32_t scales) {
  return MultiplyPair(WidenFp8Pair<0, 1>(scales), PairOfTwoTo(118));
}

__device__ inline uint4 ShrunkNvfp4(uint32_t codes, uint32_t factors) {
  return MultiplyPairs(SpreadNvfp4(codes), factors);
}

}  // namespace baton::cuda
