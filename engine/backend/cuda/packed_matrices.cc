#include "engine/backend/cuda/packed_matrices.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/numbers.h"
#include "base/status.h"
#include "engine/backend/stacked_parts.h"

namespace baton::cuda {
namespace {

constexpr int kPanelOutputs = PackedLayout::kPanelOutputs;

PackedCodes CodesOf(MatrixFormat format) {
  if (format == MatrixFormat::kFp4) return PackedCodes::kFp4;
  return format == MatrixFormat::kInt4 ? PackedCodes::kInt4 : PackedCodes::kInt8;
}

template <typename T>
absl::StatusOr<const T*> UploadArray(const std::vector<T>& values, const std::string& name,
                                     DeviceArena& arena, Stream stream) {
  ABSL_ASSIGN_OR_RETURN(T * data, arena.Allocate<T>(values.size(), name));
  // A copy from ordinary memory has read it on returning.
  ABSL_RETURN_IF_ERROR(CudaStatus(
      cudaMemcpyAsync(data, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice, stream.handle),
      "uploading weights"));
  return data;
}

}  // namespace

PackedWeights PackedWeightsOf(const Matrix& matrix) {
  return {.layout = {CodesOf(matrix.format), matrix.columns, matrix.group_size},
          .panels = static_cast<const std::byte*>(matrix.data),
          .row_scales = static_cast<const float*>(matrix.row_scales),
          .column_order = static_cast<const int32_t*>(matrix.column_order)};
}

absl::StatusOr<Matrix> LoadPackedMatrix(std::span<const PackedTensor> parts, DeviceArena& arena,
                                        WeightUploader& uploader, Stream stream) {
  if (!stream.is_hopper) {
    return absl::UnimplementedError(
        "4-bit and INT8 matrices need a Hopper GPU (compute capability 9.0); use a bf16 checkpoint");
  }
  ABSL_RETURN_IF_ERROR(CheckPackedParts(parts));
  const PackedTensor& first = parts.front();
  const StackedParts stack(parts);
  Matrix matrix{
      .rows = stack.rows(), .columns = first.columns, .format = first.format, .group_size = first.group_size};
  const std::string name =
      absl::StrCat("a packed ", WithCommas(matrix.rows), " x ", WithCommas(matrix.columns), " matrix");
  const PackedLayout layout = PackedWeightsOf(matrix).layout;
  const int panels = CeilDiv(matrix.rows, kPanelOutputs);

  std::vector<float> row_scales(RoundUp<size_t>(matrix.rows, kPanelOutputs));
  const auto make_panel = [&](int64_t panel, std::byte* bytes) {
    std::fill_n(bytes, layout.PanelBytes(), std::byte{0});
    std::vector<uint8_t> codes(matrix.columns);
    std::vector<float> scales(matrix.columns / matrix.group_size);
    std::vector<uint8_t> zeros(scales.size());
    const int start = static_cast<int>(panel) * kPanelOutputs;
    for (int output = start; output < std::min(matrix.rows, start + kPanelOutputs); ++output) {
      PackedRow values{codes, scales, zeros};
      const auto [part, row] = stack.Find(output);
      part.read_row(row, values);
      row_scales[output] = values.row_scale * layout.WriteOutput(output - start, codes, scales, zeros, bytes);
    }
  };
  ABSL_ASSIGN_OR_RETURN(std::byte * data, arena.Allocate<std::byte>(panels * layout.PanelBytes(), name));
  ABSL_RETURN_IF_ERROR(uploader.UploadPieces(panels, layout.PanelBytes(), make_panel, data));
  matrix.data = data;
  ABSL_ASSIGN_OR_RETURN(matrix.row_scales, UploadArray(row_scales, name, arena, stream));
  if (!first.column_order.empty()) {
    ABSL_ASSIGN_OR_RETURN(matrix.column_order, UploadArray(first.column_order, name, arena, stream));
  }
  return matrix;
}

}  // namespace baton::cuda
