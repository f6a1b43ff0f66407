// The layout of a tensor core's operands in shared memory.
#pragma once

#include <cstdint>

#include "kernels/cuda/types.h"

namespace baton::cuda {

// Rows of kWidth values in shared memory. A row's 16-byte chunks are permuted so that the same chunk of
// eight consecutive rows covers every bank.
template <int kWidth>
struct SharedRows {
  static constexpr int kChunks = kWidth / kChunkValues;
  static constexpr int kRowBytes = kWidth * sizeof(Bf16);
  static constexpr int kPermutedBits = kChunks % 8 == 0 ? 7 : 3;

  static __device__ uint32_t Offset(int row, int chunk) {
    const int twist = (kPermutedBits == 7 ? row : row / 2) & kPermutedBits;
    return row * kRowBytes + (chunk ^ twist) * 16;
  }

  // Offset(row + rows, chunk + chunks) from Offset(row, chunk), in a form that compiles to an immediate.
  // `rows` is a multiple of 8, and `chunks` shares no bit with `chunk`.
  static __device__ uint32_t Move(uint32_t offset, int rows, int chunks) {
    return (offset ^ ((chunks & kPermutedBits) * 16)) + (chunks & ~kPermutedBits) * 16 + rows * kRowBytes;
  }
};

}  // namespace baton::cuda
