#include "engine/backend/cpu/weights.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/numbers.h"
#include "base/status.h"
#include "kernels/cpu/layouts.h"
#include "kernels/sampling_math.h"

namespace baton::cpu {
namespace {

template <typename T>
T ReadUnaligned(const std::byte* values, size_t index) {
  T value;
  std::memcpy(&value, values + index * sizeof(T), sizeof(T));
  return value;
}

float ReadValue(const HostTensor& tensor, size_t index) {
  if (tensor.type == DType::kF32) return ReadUnaligned<float>(tensor.data, index);
  const auto bits = ReadUnaligned<uint16_t>(tensor.data, index);
  return tensor.type == DType::kF16 ? FromF16(bits) : FromBf16(bits);
}

void ReadStackedRow(std::span<const HostTensor> parts, int row, std::span<Bf16> values) {
  for (; row >= parts.front().rows; parts = parts.subspan(1)) row -= parts.front().rows;
  const HostTensor& part = parts.front();
  const size_t first = row * values.size();
  if (part.type == DType::kBf16) {
    std::memcpy(values.data(), part.data + first * sizeof(Bf16), values.size_bytes());
  } else {
    for (size_t i = 0; i < values.size(); ++i) values[i] = ToBf16(ReadValue(part, first + i));
  }
}

}  // namespace

absl::StatusOr<Matrix> WeightLoader::LoadMatrix(std::span<const HostTensor> parts) {
  if (parts.empty()) return InvalidArgument("a matrix needs at least one part");
  const int columns = parts.front().columns;
  int rows = 0;
  for (const HostTensor& part : parts) {
    if (part.columns != columns) {
      return InvalidArgument("cannot stack a matrix of ", part.columns, " columns on one of ", columns);
    }
    rows += part.rows;
  }
  return Pack(rows, columns, [&](int row, std::span<Bf16> values) { ReadStackedRow(parts, row, values); });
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
  const uint64_t padded_size = RoundUp<uint64_t>(rows, kOutputPadding) * columns;
  ABSL_ASSIGN_OR_RETURN(
      Bf16 * packed,
      arena_.Allocate<Bf16>(padded_size, absl::StrCat("a ", rows, " x ", columns, " weight matrix")));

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
