// Where the rows that all heads share lie in the pool. RowShape, in cached_rows.h, defines their bytes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/types.h"
#include "kernels/sampling_math.h"

namespace baton::cuda {

enum class RowCoding : uint8_t { kBf16, kFloatScales, kExponentScales };

BATON_HOST_DEVICE constexpr int CodesPerScale(RowCoding coding) {
  return coding == RowCoding::kFloatScales ? 128 : 64;
}

// One layer's rows of one kind. Row i stands for `ratio` positions from i * ratio on, and lies in the block
// of the last of them. Rows differ in size within a pool, so in an FP8 pool one starts on only 4 bytes.
struct RowCache {
  std::byte* first = nullptr;  // Where the rows begin in block 0.
  int64_t block_bytes = 0;
  int tokens_per_block = 0;
  int ratio = 1;

  RowCoding coding = RowCoding::kBf16;
  int width = 0;  // A multiple of kChunkValues, as `codes` is.
  int codes = 0;  // The first values, which are in FP8.

  BATON_HOST_DEVICE int rows_per_block() const { return (tokens_per_block + ratio - 1) / ratio; }

  BATON_HOST_DEVICE int scale_bytes() const {
    const int scales = (codes + CodesPerScale(coding) - 1) / CodesPerScale(coding);
    return coding == RowCoding::kFloatScales ? 4 * scales : (scales + 7) / 8 * 8;
  }

  // From a row's start: its bf16 values, and the next row of its block.
  BATON_HOST_DEVICE int tail_offset() const {
    return codes + (coding == RowCoding::kFloatScales ? scale_bytes() : 0);
  }
  BATON_HOST_DEVICE int row_stride() const { return tail_offset() + 2 * (width - codes); }

  // From where the rows begin in a block.
  BATON_HOST_DEVICE int ScalesOffset(int slot) const {
    return coding == RowCoding::kFloatScales ? slot * row_stride() + codes
                                             : rows_per_block() * row_stride() + slot * scale_bytes();
  }
};

}  // namespace baton::cuda
