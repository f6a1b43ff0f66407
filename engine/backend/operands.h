// Weights as a back end is given them, and the handles that it returns.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "engine/backend/adapter_site.h"

namespace baton {

// kFp8 is E4M3: no infinities, and 448 at most. Conversions to it saturate, and round to nearest, ties to
// even. Only a KV cache is in kNvfp4, whose values have no whole size.
enum class DType : uint8_t { kBf16, kF16, kF32, kFp8, kNvfp4 };

constexpr int SizeOf(DType type) { return type == DType::kF32 ? 4 : type == DType::kFp8 ? 1 : 2; }

// Of whole heads in a cache. In kNvfp4, 16 values and their scale take 9 bytes.
constexpr int64_t CacheBytes(DType type, int64_t values) {
  return type == DType::kNvfp4 ? values / 16 * 9 : values * SizeOf(type);
}

// Row-major values in host memory, perhaps a mapped file, and perhaps not aligned.
struct HostTensor {
  DType type = DType::kBf16;
  int rows = 0;
  int columns = 0;
  const std::byte* data = nullptr;
};

// As one row.
inline HostTensor AsHostTensor(std::span<const float> values) {
  return {DType::kF32, 1, static_cast<int>(values.size()), reinterpret_cast<const std::byte*>(values.data())};
}

// The handles below point into memory that the back end owns and lays out as it likes.

// An FP8 value stands for itself times its scale. To quantise some values, scale = max(their largest
// magnitude, 1e-10) / 448, and each is divided by that. A product with an FP8 matrix quantises its input too.
enum class MatrixFormat : uint8_t {
  kBf16,
  // A scale for each row of the matrix, and for each row of the input. Columns are a multiple of 16.
  kFp8Rows,
  // A scale for each square of kFp8Block x kFp8Block, by rows, and for each kFp8Block values of a row of the
  // input. Columns are a multiple of kFp8Block.
  kFp8Blocks,
  // The packed formats, which PackedTensor defines. The CPU rounds their input to 8-bit integers.
  kInt8,
  kInt4,
  kFp4,
};

inline constexpr int kFp8Block = 128;

constexpr bool IsPacked(MatrixFormat format) { return format >= MatrixFormat::kInt8; }

// One row of a PackedTensor. In kInt8 and kInt4 a code stands for (code - zero) * scale. In kFp4 it is an
// E2M1 number, which stands for itself times its scale, which bf16 holds exactly, and times `row_scale`.
struct PackedRow {
  std::span<uint8_t> codes;  // One for each column.
  std::span<float> scales;   // One for each group.
  std::span<uint8_t> zeros;  // Likewise.
  float row_scale = 1;
};

// A matrix in a packed format, whatever its maker's layout.
struct PackedTensor {
  MatrixFormat format = MatrixFormat::kInt4;
  int rows = 0;
  int columns = 0;
  int group_size = 0;  // Neighbouring codes that share a scale. A multiple of 16 that divides `columns`.
  // The input that each code of a row multiplies. Empty if they are in order.
  std::vector<int32_t> column_order;
  std::function<void(int row, PackedRow& out)> read_row;  // Called on many threads.
};

// Weights, [outputs, inputs]. In bf16 also an embedding table or a head, so that the two can be tied.
struct Matrix {
  const void* data = nullptr;
  int rows = 0;
  int columns = 0;
  MatrixFormat format = MatrixFormat::kBf16;
  const void* scales = nullptr;
  AdapterSite adapter;

  // Of a packed format.
  int group_size = 0;
  const void* row_scales = nullptr;
  const void* column_order = nullptr;
};

// A norm's weight or a bias.
struct Vector {
  const void* data = nullptr;
  int size = 0;
};

// One row of `width` values for each row of the step.
struct Activation {
  void* data = nullptr;
  int width = 0;
};

// The angles of rotary embedding, for every position below StepLimits::max_positions.
struct RopeTable {
  const void* data = nullptr;
  int rotary_dim = 0;
};

}  // namespace baton
