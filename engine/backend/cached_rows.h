// Caches of rows that all heads share, for sparse and compressed attention.
#pragma once

#include <compare>
#include <cstdint>
#include <map>

#include "base/numbers.h"
#include "engine/backend/operands.h"

namespace baton {

// What one layer keeps of one kind: a row for every `ratio` positions, which is stored with the last of them.
struct RowShape {
  // How a row is kept if the cache is in FP8. Otherwise it is in bf16.
  enum class Coding : uint8_t {
    kBf16,
    // Its codes, an fp32 scale for each 128 of them, and its tail. DeepSeek-V3.2's 656 bytes.
    kFloatScales,
    // Its codes and its tail. After all of a block's rows come, for each, the exponent bytes of a power of
    // two for each 64 codes, padded with zeros to a multiple of 8. DeepSeek-V4's 584 bytes.
    kExponentScales,
  };

  int width = 0;
  int ratio = 1;
  Coding coding = Coding::kBf16;
  int tail = 0;  // The last values, which stay in bf16.

  auto operator<=>(const RowShape&) const = default;

  RowShape In(DType kv_type) const { return kv_type == DType::kFp8 ? *this : RowShape{width, ratio}; }

  // These are of a shape that came from In.
  int codes() const { return coding == Coding::kBf16 ? 0 : width - tail; }
  int codes_per_scale() const { return coding == Coding::kFloatScales ? 128 : 64; }
  int scale_bytes() const {
    const int scales = CeilDiv(codes(), codes_per_scale());
    return coding == Coding::kFloatScales ? 4 * scales : RoundUp(scales, 8);
  }
  int64_t row_bytes() const { return 2 * width - codes() + scale_bytes(); }
  int RowsPerBlock(int tokens_per_block) const { return CeilDiv(tokens_per_block, ratio); }
};

using RowShapeCounts = std::map<RowShape, int>;

inline int64_t BytesPerBlock(const RowShapeCounts& counts, int tokens_per_block, DType kv_type) {
  int64_t bytes = 0;
  for (const auto& [shape, count] : counts) {
    // Each layer's rows start on 16 bytes, which a GPU loads at once.
    bytes +=
        RoundUp<int64_t>(shape.In(kv_type).row_bytes() * shape.RowsPerBlock(tokens_per_block), 16) * count;
  }
  return bytes;
}

// Where such rows lie. Row i is that of the positions from i * ratio on.
struct CachedRows {
  RowShape shape;
  int group = 0;
  RowShapeCounts before;  // What a block holds ahead of them.
};

}  // namespace baton
