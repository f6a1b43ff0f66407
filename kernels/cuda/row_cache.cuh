// Finding a row of a RowCache, and reading it in any coding.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/row_cache.h"

namespace baton::cuda {

__device__ inline float ScaleOfExponent(uint32_t byte) { return __uint_as_float(byte << 23); }

__device__ inline unsigned LastPosition(const RowCache& cache, int row) {
  return (row + 1) * cache.ratio - 1;
}

// The loads are of words, which is all that a row's alignment allows in general.
struct CachedRow {
  std::byte* start;
  std::byte* scales;

  // The row that ends with `position`, which `block` holds.
  static __device__ CachedRow InBlock(const RowCache& cache, int block, unsigned position) {
    const int slot = position % cache.tokens_per_block / cache.ratio;
    std::byte* const rows = cache.first + block * cache.block_bytes;
    return {rows + slot * cache.row_stride(), rows + cache.ScalesOffset(slot)};
  }

  // Of the sequence that has the block table `table`.
  static __device__ CachedRow Find(const RowCache& cache, const int32_t* table, int row) {
    const unsigned position = LastPosition(cache, row);
    return InBlock(cache, table[position / cache.tokens_per_block], position);
  }

  // Of the code in `column`.
  __device__ float Scale(const RowCache& cache, int column) const {
    const int group = column / CodesPerScale(cache.coding);
    return cache.coding == RowCoding::kFloatScales
               ? reinterpret_cast<const float*>(scales)[group]
               : ScaleOfExponent(reinterpret_cast<const uint8_t*>(scales)[group]);
  }

  // The eight codes from `column` on.
  __device__ uint2 Codes(int column) const {
    const auto* words = reinterpret_cast<const uint32_t*>(start + column);
    return {words[0], words[1]};
  }

  __device__ uint32_t* TailWords(const RowCache& cache, int column) const {
    return reinterpret_cast<uint32_t*>(start + cache.tail_offset() + 2 * (column - cache.codes));
  }

  // The eight values from `column` on, which lies past the codes.
  __device__ uint4 Tail(const RowCache& cache, int column) const {
    const uint32_t* words = TailWords(cache, column);
    return {words[0], words[1], words[2], words[3]};
  }

  // The eight values from any `column` on.
  __device__ Chunk Values(const RowCache& cache, int column) const {
    if (column >= cache.codes) return Unpack(Tail(cache, column));
    Chunk chunk = Unpack(WidenFp8(Codes(column)));
    const float scale = Scale(cache, column);
#pragma unroll
    for (int i = 0; i < kChunkValues; ++i) chunk[i] *= scale;
    return chunk;
  }
};

}  // namespace baton::cuda
