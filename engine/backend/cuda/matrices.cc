#include "engine/backend/cuda/matrices.h"

#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/numbers.h"
#include "base/status.h"
#include "engine/backend/cuda/products.h"
#include "engine/backend/tensor_values.h"
#include "kernels/cuda/fill_random.h"
#include "kernels/cuda/quantize.h"

namespace baton::cuda {
namespace {

static_assert(kScaleBlock == kFp8Block);

absl::StatusOr<Matrix> ShapeOfStack(std::span<const HostTensor> parts, MatrixFormat format) {
  if (parts.empty()) return InvalidArgument("a matrix needs at least one part");
  Matrix matrix{.columns = parts[0].columns, .format = format};
  for (const HostTensor& part : parts) {
    if (part.columns != matrix.columns) {
      return InvalidArgument("the parts of a matrix have ", matrix.columns, " and ", part.columns,
                             " columns");
    }
    if ((part.type == DType::kFp8) == (format == MatrixFormat::kBf16)) {
      return InvalidArgument("a matrix has scales if its parts are FP8, and only then");
    }
    matrix.rows += part.rows;
  }
  return matrix;
}

}  // namespace

// Rows of zeros pad it, so that a head of any vocabulary fills whole chunks of logits.
template <typename Value>
absl::StatusOr<Value*> Matrices::Allocate(const Matrix& matrix) {
  return arena_.Allocate<Value>(
      RoundUp<int64_t>(matrix.rows, kChunkValues) * matrix.columns,
      absl::StrCat("a ", WithCommas(matrix.rows), " x ", WithCommas(matrix.columns), " matrix"));
}

absl::StatusOr<Fp8Rows> Matrices::AllocateFp8(Matrix& matrix) {
  if (!stream_.is_hopper) {
    return absl::UnimplementedError(
        "FP8 matrices need a Hopper GPU (compute capability 9.0); use a bf16 checkpoint");
  }
  const bool by_blocks = matrix.format == MatrixFormat::kFp8Blocks;
  const int multiple = by_blocks ? kScaleBlock : 16;
  if (matrix.columns % multiple != 0 || matrix.columns > kMaxQuantizedWidth) {
    return absl::UnimplementedError(absl::StrCat("this FP8 matrix has ", matrix.columns,
                                                 " columns but needs a multiple of ", multiple, ", up to ",
                                                 kMaxQuantizedWidth));
  }
  if (matrix.columns > fp8_input_width_) {
    constexpr std::string_view kWhat = "quantised activations";
    const int64_t rows = PaddedRows(max_rows_);
    arena_.Free(fp8_input_.values);
    arena_.Free(fp8_input_.scales);
    ABSL_ASSIGN_OR_RETURN(fp8_input_.values, arena_.Allocate<Fp8>(rows * matrix.columns, kWhat));
    ABSL_ASSIGN_OR_RETURN(fp8_input_.scales,
                          arena_.Allocate<float>(rows * CeilDiv(matrix.columns, kScaleBlock), kWhat));
    fp8_input_width_ = matrix.columns;
  }

  Fp8Rows stored;
  const int scales =
      by_blocks ? CeilDiv(matrix.rows, kScaleBlock) * BlockScaleStride(matrix.columns) : matrix.rows;
  ABSL_ASSIGN_OR_RETURN(stored.values, Allocate<Fp8>(matrix));
  ABSL_ASSIGN_OR_RETURN(stored.scales, arena_.Allocate<float>(scales, "a matrix's scales"));
  matrix.data = stored.values;
  matrix.scales = stored.scales;
  return stored;
}

absl::StatusOr<Matrix> Matrices::Load(std::span<const HostTensor> parts) {
  ABSL_ASSIGN_OR_RETURN(Matrix matrix, ShapeOfStack(parts, MatrixFormat::kBf16));
  ABSL_ASSIGN_OR_RETURN(Bf16 * data, Allocate<Bf16>(matrix));
  ABSL_RETURN_IF_ERROR(uploader_.Upload(parts, data));
  matrix.data = data;
  return matrix;
}

absl::StatusOr<Matrix> Matrices::LoadFp8(std::span<const HostTensor> parts, MatrixFormat format,
                                         std::span<const float> scales) {
  ABSL_ASSIGN_OR_RETURN(Matrix matrix, ShapeOfStack(parts, format));
  ABSL_ASSIGN_OR_RETURN(const Fp8Rows stored, AllocateFp8(matrix));
  const bool by_blocks = format == MatrixFormat::kFp8Blocks;
  const size_t lines = by_blocks ? CeilDiv(matrix.rows, kScaleBlock) : 1;
  const size_t in_line = by_blocks ? matrix.columns / kScaleBlock : matrix.rows;
  if (scales.size() != lines * in_line) {
    return InvalidArgument("an FP8 matrix has ", scales.size(), " scales but needs ", lines * in_line);
  }
  const size_t line_bytes = in_line * sizeof(float);
  const size_t stride_bytes = by_blocks ? BlockScaleStride(matrix.columns) * sizeof(float) : line_bytes;
  // A copy from ordinary memory has read it on returning.
  ABSL_RETURN_IF_ERROR(
      CudaStatus(cudaMemcpy2DAsync(stored.scales, stride_bytes, scales.data(), line_bytes, line_bytes, lines,
                                   cudaMemcpyHostToDevice, stream_.handle),
                 "uploading scales"));
  ABSL_RETURN_IF_ERROR(uploader_.Upload(parts, stored.values));
  return matrix;
}

absl::StatusOr<Vector> Matrices::LoadVector(std::span<const HostTensor> parts) {
  std::vector<float> values;
  for (const HostTensor& part : parts) {
    for (int i = 0; i < part.rows * part.columns; ++i) values.push_back(ReadValue(part, i));
  }
  const int size = static_cast<int>(values.size());
  const int padded = RoundUp(size, kChunkValues);
  ABSL_ASSIGN_OR_RETURN(Bf16 * data, arena_.Allocate<Bf16>(int64_t{3} * padded, "a vector of weights"));
  ABSL_RETURN_IF_ERROR(uploader_.Upload(parts, data));
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaMemcpyAsync(data + padded, values.data(), size * sizeof(float),
                                                  cudaMemcpyHostToDevice, stream_.handle),
                                  "uploading a vector"));
  return Vector{data, size};
}

absl::StatusOr<Matrix> Matrices::Random(int rows, int columns, float amplitude, uint64_t seed) {
  ABSL_ASSIGN_OR_RETURN(Bf16 * data, Allocate<Bf16>({.rows = rows, .columns = columns}));
  ABSL_RETURN_IF_ERROR(
      CudaStatus(LaunchFillRandom({data, rows, columns, amplitude, seed}, stream_), "making random weights"));
  return Matrix{data, rows, columns};
}

absl::StatusOr<Matrix> Matrices::Quantize(const Matrix& matrix) {
  if (matrix.format != MatrixFormat::kBf16) return InvalidArgument("this matrix is quantised already");
  Matrix quantized{.rows = matrix.rows, .columns = matrix.columns, .format = MatrixFormat::kFp8Rows};
  ABSL_ASSIGN_OR_RETURN(const Fp8Rows stored, AllocateFp8(quantized));
  const QuantizeParams params{static_cast<const Bf16*>(matrix.data), stored, matrix.rows, matrix.columns};
  ABSL_RETURN_IF_ERROR(CudaStatus(LaunchQuantize(params, stream_), "quantising weights"));
  arena_.Free(matrix.data);
  return quantized;
}

}  // namespace baton::cuda
