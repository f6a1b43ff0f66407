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
// of the last of them.
struct RowCache {
  std::byte* first = nullptr;  // Where the rows begin in block 0, on 16 bytes as in every block.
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

  // Otherwise they follow all of a block's rows. That is so here even for fp32 scales if a row is all codes,
  // as an index's key is, which keeps such rows on 16 bytes.
  BATON_HOST_DEVICE bool has_scales_within() const {
    return coding == RowCoding::kFloatScales && codes < width;
  }

  // From a row's start: its bf16 values, and the next row of its block.
  BATON_HOST_DEVICE int tail_offset() const { return codes + (has_scales_within() ? scale_bytes() : 0); }
  BATON_HOST_DEVICE int row_stride() const { return tail_offset() + 2 * (width - codes); }

  // From where the rows begin in a block.
  BATON_HOST_DEVICE int ScalesOffset(int slot) const {
    return has_scales_within() ? slot * row_stride() + codes
                               : rows_per_block() * row_stride() + slot * scale_bytes();
  }
};

// A RowCache, and the step's block tables for its cache group.
struct PagedRows {
  RowCache cache;
  const DeviceList<int32_t>* block_tables = nullptr;
  const DeviceList<int32_t>* table_starts = nullptr;  // For each row of the step.

  BATON_HOST_DEVICE const int32_t* TableOf(int row) const {
    return block_tables->data + table_starts->data[row];
  }
};

}  // namespace baton::cuda
