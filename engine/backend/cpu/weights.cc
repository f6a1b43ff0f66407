#include "engine/backend/cpu/weights.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/numbers.h"
#include "base/status.h"
#include "engine/backend/cpu/products.h"
#include "engine/backend/stacked_parts.h"
#include "engine/backend/tensor_values.h"
#include "kernels/cpu/layouts.h"
#include "kernels/fp8.h"
#include "kernels/sampling_math.h"

namespace baton::cpu {
namespace {

static_assert(kScaleBlock == kFp8Block);

HostTensor StackedRow(const StackedParts<HostTensor>& stack, int stacked_row) {
  const auto [part, row] = stack.Find(stacked_row);
  return {part.type, 1, part.columns, part.data + ptrdiff_t{row} * part.columns * SizeOf(part.type)};
}

void ReadRow(const HostTensor& row, std::span<Bf16> values) {
  if (row.type == DType::kBf16) {
    std::memcpy(values.data(), row.data, values.size_bytes());
  } else {
    for (size_t i = 0; i < values.size(); ++i) values[i] = ToBf16(ReadValue(row, i));
  }
}

absl::StatusOr<int> CountStackedRows(std::span<const HostTensor> parts, bool of_fp8) {
  if (parts.empty()) return InvalidArgument("a matrix needs at least one part");
  const int columns = parts.front().columns;
  int rows = 0;
  for (const HostTensor& part : parts) {
    if (part.columns != columns) {
      return InvalidArgument("cannot stack a matrix of ", part.columns, " columns on one of ", columns);
    }
    if ((part.type == DType::kFp8) != of_fp8) {
      return InvalidArgument("a matrix's parts must be in FP8 if it has scales, and only then");
    }
    rows += part.rows;
  }
  if (rows < 1 || columns < 1) return InvalidArgument("a matrix cannot be ", rows, " x ", columns);
  return rows;
}

absl::Status CheckFp8Columns(int columns, MatrixFormat format) {
  const int multiple = format == MatrixFormat::kFp8Blocks ? kFp8Block : 16;
  if (columns % multiple == 0) return absl::OkStatus();
  return absl::UnimplementedError(
      absl::StrCat("a matrix has ", columns, " columns but its FP8 format needs a multiple of ", multiple));
}

uint64_t PaddedSize(int rows, int columns) { return RoundUp<uint64_t>(rows, kOutputPadding) * columns; }

std::string DescribeMatrix(int rows, int columns) {
  return absl::StrCat("a ", rows, " x ", columns, " weight matrix");
}

}  // namespace

absl::StatusOr<Matrix> WeightLoader::LoadMatrix(std::span<const HostTensor> parts) {
  ABSL_ASSIGN_OR_RETURN(const int rows, CountStackedRows(parts, /*of_fp8=*/false));
  const StackedParts stack(parts);
  return Pack(rows, parts.front().columns,
              [&](int row, std::span<Bf16> values) { ReadRow(StackedRow(stack, row), values); });
}

absl::StatusOr<Matrix> WeightLoader::LoadFp8Matrix(std::span<const HostTensor> parts, MatrixFormat format,
                                                   std::span<const float> scales) {
  ABSL_ASSIGN_OR_RETURN(const int rows, CountStackedRows(parts, /*of_fp8=*/true));
  const int columns = parts.front().columns;
  ABSL_RETURN_IF_ERROR(CheckFp8Columns(columns, format));
  if (format == MatrixFormat::kBf16 || IsPacked(format))
    return InvalidArgument("a matrix with scales needs an FP8 format");
  const std::string name = DescribeMatrix(rows, columns);
  const int64_t num_scales =
      format == MatrixFormat::kFp8Rows ? rows : int64_t{CeilDiv(rows, kFp8Block)} * (columns / kFp8Block);
  if (std::ssize(scales) != num_scales) {
    return InvalidArgument(name, " has ", scales.size(), " scales but needs ", num_scales);
  }

  ABSL_ASSIGN_OR_RETURN(Fp8 * packed, arena_.Allocate<Fp8>(PaddedSize(rows, columns), name));
  ABSL_ASSIGN_OR_RETURN(float* held_scales,
                        arena_.Allocate<float>(RoundUp<uint64_t>(num_scales, kOutputPadding), name));
  std::ranges::copy(scales, held_scales);
  const Fp8PanelLayout layout{.panel_outputs = panel_outputs_, .inputs = columns};
  const StackedParts stack(parts);
  std::atomic<bool> has_nan = false;
  threads_.ForRanges(CeilDiv(rows, panel_outputs_), [&](int first_panel, int end_panel) {
    for (int row = first_panel * panel_outputs_; row < std::min(rows, end_panel * panel_outputs_); ++row) {
      const auto* values = reinterpret_cast<const Fp8*>(StackedRow(stack, row).data);
      if (std::any_of(values, values + columns, IsNan)) has_nan = true;
      layout.WriteOutput(values, row, packed);
    }
  });
  // The product would read it as a number.
  if (has_nan) return InvalidArgument(name, " holds a NaN; download or quantise the model again");
  return Matrix{.data = packed, .rows = rows, .columns = columns, .format = format, .scales = held_scales};
}

absl::StatusOr<Matrix> WeightLoader::LoadPackedMatrix(std::span<const PackedTensor> parts) {
  ABSL_RETURN_IF_ERROR(CheckPackedParts(parts));
  const PackedTensor& first = parts.front();
  const StackedParts stack(parts);
  Matrix matrix{
      .rows = stack.rows(), .columns = first.columns, .format = first.format, .group_size = first.group_size};
  const PackedLayout layout = PackedLayoutOf(matrix);
  const int padded = RoundUp(matrix.rows, kOutputPadding);
  const std::string name = DescribeMatrix(matrix.rows, matrix.columns);
  ABSL_ASSIGN_OR_RETURN(uint8_t* codes, arena_.Allocate<uint8_t>(layout.CodesBefore(padded), name));
  ABSL_ASSIGN_OR_RETURN(uint8_t* scales, arena_.Allocate<uint8_t>(layout.ScalesBefore(padded), name));
  ABSL_ASSIGN_OR_RETURN(float* row_scales, arena_.Allocate<float>(padded, name));
  if (!first.column_order.empty()) {
    ABSL_ASSIGN_OR_RETURN(int32_t* order, arena_.Allocate<int32_t>(first.columns, name));
    std::ranges::copy(first.column_order, order);
    matrix.column_order = order;
  }

  threads_.ForRanges(padded / kOutputPadding, [&](int begin, int end) {
    std::vector<uint8_t> row_codes(first.columns);
    std::vector<float> group_scales(first.columns / first.group_size);
    std::vector<uint8_t> zeros(group_scales.size());
    for (int output = begin * kOutputPadding; output < std::min(matrix.rows, end * kOutputPadding);
         ++output) {
      PackedRow values{row_codes, group_scales, zeros};
      const auto [part, row] = stack.Find(output);
      part.read_row(row, values);
      layout.WriteOutput(output, row_codes.data(), group_scales.data(), zeros.data(), codes, scales);
      row_scales[output] = values.row_scale;
    }
  });
  matrix.data = codes;
  matrix.scales = scales;
  matrix.row_scales = row_scales;
  return matrix;
}

absl::StatusOr<Matrix> WeightLoader::Quantize(const Matrix& matrix) {
  if (matrix.format != MatrixFormat::kBf16) return InvalidArgument("only a bf16 matrix can be quantised");
  const int columns = matrix.columns;
  ABSL_RETURN_IF_ERROR(CheckFp8Columns(columns, MatrixFormat::kFp8Rows));
  // Going through host memory lets the result take the place of the original in the arena.
  std::vector<Fp8> quantized(static_cast<size_t>(matrix.rows) * columns);
  std::vector<float> scales(matrix.rows);
  const PanelLayout layout{.panel_outputs = panel_outputs_, .inputs = columns};
  threads_.ForRanges(matrix.rows, [&](int begin, int end) {
    std::vector<float> values(columns);
    for (int row = begin; row < end; ++row) {
      layout.ReadOutput(static_cast<const Bf16*>(matrix.data), row, values.data());
      float largest = 0;
      for (const float value : values) largest = std::max(largest, std::abs(value));
      const float scale = scales[row] = Fp8Scale(largest);
      std::ranges::transform(values, &quantized[row * values.size()],
                             [scale](float value) { return ToFp8(value / scale); });
    }
  });
  arena_.Free(matrix.data, PaddedSize(matrix.rows, columns) * sizeof(Bf16));
  const HostTensor tensor{DType::kFp8, matrix.rows, columns,
                          reinterpret_cast<const std::byte*>(quantized.data())};
  return LoadFp8Matrix({&tensor, 1}, MatrixFormat::kFp8Rows, scales);
}

absl::StatusOr<Vector> WeightLoader::LoadVector(std::span<const HostTensor> parts) {
  int size = 0;
  for (const HostTensor& part : parts) size += part.columns;
  ABSL_ASSIGN_OR_RETURN(float* data,
                        arena_.Allocate<float>(RoundUp(size, kOutputPadding), "a weight vector"));
  float* next = data;
  for (const HostTensor& part : parts) {
    for (int i = 0; i < part.columns; ++i) *next++ = ReadValue(part, i);
  }
  return Vector{.data = data, .size = size};
}

absl::StatusOr<Matrix> WeightLoader::RandomMatrix(int rows, int columns, float amplitude, uint64_t seed) {
  const uint64_t key = MixBits(seed);
  const float step = amplitude * 0x1p-31F;
  return Pack(rows, columns, [&](int row, std::span<Bf16> values) {
    uint64_t index = row * values.size();
    for (Bf16& value : values) {
      value = ToBf16(static_cast<float>(static_cast<int32_t>(RandomBits(key, index++))) * step);
    }
  });
}

absl::StatusOr<Matrix> WeightLoader::Pack(int rows, int columns, RowSource read_row) {
  if (rows < 1 || columns < 1) return InvalidArgument("a matrix cannot be ", rows, " x ", columns);
  ABSL_ASSIGN_OR_RETURN(Bf16 * packed,
                        arena_.Allocate<Bf16>(PaddedSize(rows, columns), DescribeMatrix(rows, columns)));

  const PanelLayout layout{.panel_outputs = panel_outputs_, .inputs = columns};
  threads_.ForRanges(CeilDiv(rows, panel_outputs_), [&](int first_panel, int end_panel) {
    std::vector<Bf16> values(columns);
    for (int row = first_panel * panel_outputs_; row < std::min(rows, end_panel * panel_outputs_); ++row) {
      read_row(row, values);
      layout.WriteOutput(values.data(), row, packed);
    }
  });
  return Matrix{.data = packed, .rows = rows, .columns = columns};
}

}  // namespace baton::cpu
