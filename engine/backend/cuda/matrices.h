// A model's vectors on the device, and its matrices in bf16 and FP8.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/backend/backend.h"
#include "engine/backend/cuda/resources.h"
#include "engine/backend/cuda/weight_uploader.h"
#include "kernels/cuda/product.h"

namespace baton::cuda {

constexpr Operands OperandsOf(const Matrix& matrix) {
  if (matrix.format == MatrixFormat::kBf16) return Operands::kBf16;
  return matrix.format == MatrixFormat::kFp8Rows ? Operands::kFp8Rows : Operands::kFp8Blocks;
}

// The methods are those of Backend. The GPU must be the current one.
class Matrices {
 public:
  Matrices(DeviceArena& arena, WeightUploader& uploader, Stream stream, int max_rows)
      : arena_(arena), uploader_(uploader), stream_(stream), max_rows_(max_rows) {}

  absl::StatusOr<Matrix> Load(std::span<const HostTensor> parts);
  absl::StatusOr<Matrix> LoadFp8(std::span<const HostTensor> parts, MatrixFormat format,
                                 std::span<const float> scales);
  absl::StatusOr<Matrix> Random(int rows, int columns, float amplitude, uint64_t seed);
  absl::StatusOr<Matrix> Quantize(const Matrix& matrix);
  absl::StatusOr<Vector> LoadVector(std::span<const HostTensor> parts);

  // Room for the quantised input of any FP8 matrix so far.
  const Fp8Rows& fp8_input() const { return fp8_input_; }

 private:
  template <typename Value>
  absl::StatusOr<Value*> Allocate(const Matrix& matrix);
  // Also checks that the kernels can multiply by it, and makes room for its input.
  absl::StatusOr<Fp8Rows> AllocateFp8(Matrix& matrix);

  DeviceArena& arena_;
  WeightUploader& uploader_;
  Stream stream_;
  int max_rows_;
  Fp8Rows fp8_input_;
  int fp8_input_width_ = 0;
};

}  // namespace baton::cuda
