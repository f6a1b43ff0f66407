// Random weights in the formats that the config names, the same in every process.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <numbers>
#include <random>
#include <vector>

#include "base/status.h"
#include "engine/model/weight_formats.h"
#include "engine/model/weights.h"
#include "kernels/bf16.h"
#include "kernels/sampling_math.h"

namespace baton {
namespace {

// Back ends quantise only to FP8 by rows, so the other formats are drawn on the host.
absl::StatusOr<Matrix> RandomBlockMatrix(const WeightSpec& weight, float rms, uint64_t seed,
                                         Backend& backend) {
  // Each byte gets a random sign and one of the 16 magnitudes from 0.5 to 1.875.
  constexpr uint64_t kRandomBits = 0x8f8f8f8f8f8f8f8f;
  constexpr uint64_t kFixedBits = 0x3030303030303030;
  constexpr float kRmsOfValues = 1.159F;
  std::vector<uint64_t> words(weight.rows() * weight.columns() / sizeof(uint64_t));
  std::mt19937_64 random(seed);
  for (uint64_t& word : words) word = (random() & kRandomBits) | kFixedBits;
  const HostTensor tensor{DType::kFp8, static_cast<int>(weight.rows()), static_cast<int>(weight.columns()),
                          reinterpret_cast<const std::byte*>(words.data())};
  const std::vector<float> scales(CountFp8Scales(weight, MatrixFormat::kFp8Blocks), rms / kRmsOfValues);
  return backend.LoadFp8Matrix({&tensor, 1}, MatrixFormat::kFp8Blocks, scales);
}

absl::StatusOr<Matrix> RandomPackedMatrix(const WeightSpec& weight, const Packing& packing, float rms,
                                          uint64_t seed, Backend& backend) {
  const auto columns = static_cast<int>(weight.columns());
  const int codes = 1 << packing.bits();
  const bool is_fp4 = packing.format == MatrixFormat::kFp4;
  constexpr float kRmsOfFp4 = 2.926F;
  const float scale = rms / (is_fp4 ? kRmsOfFp4 : static_cast<float>(codes) / std::sqrt(12.0F));
  const auto read_row = [&, key = MixBits(seed)](int row, PackedRow& out) {
    // Eight codes at a time.
    constexpr uint64_t kOnes = 0x0101010101010101;
    for (int column = 0; column < columns; column += 8) {
      uint64_t bytes = RandomBits(key, uint64_t{1} * row * columns + column) & kOnes * (codes - 1);
      // The lowest integer has no opposite, and would give every output the same bias.
      const uint64_t are_zero = ~(((bytes & kOnes * 0x7f) + kOnes * 0x7f) | bytes) >> 7 & kOnes;
      if (!is_fp4) bytes |= are_zero * (codes / 2);
      std::memcpy(&out.codes[column], &bytes, sizeof(bytes));
    }
    std::ranges::fill(out.scales, cpu::FromBf16(cpu::ToBf16(scale)));
    std::ranges::fill(out.zeros, codes / 2);
  };
  const PackedTensor tensor{.format = packing.format,
                            .rows = static_cast<int>(weight.rows()),
                            .columns = columns,
                            .group_size = packing.GroupSize(columns),
                            .read_row = read_row};
  return backend.LoadPackedMatrix({&tensor, 1});
}

absl::StatusOr<Matrix> DummyMatrix(const WeightSpec& weight, const Quantization& quantization, uint64_t seed,
                                   Backend& backend) {
  const Scheme scheme = ConfiguredScheme(weight, weight.parts.front(), quantization);
  const MatrixFormat format = FormatFor(weight, scheme, quantization);
  ABSL_RETURN_IF_ERROR(CheckShape(weight, scheme, format));
  const auto columns = static_cast<int>(weight.columns());
  // Values uniform in +-a have variance a^2 / 3, and an output sums one for each column, on all ranks.
  const int terms = weight.selection ? columns : weight.parts.front().Whole().columns.count;
  const float amplitude = weight.dummy_gain * std::sqrt(3.0F / static_cast<float>(terms));
  const float rms = amplitude / std::numbers::sqrt3_v<float>;
  if (format == MatrixFormat::kFp8Blocks) return RandomBlockMatrix(weight, rms, seed, backend);
  if (IsPacked(format) && scheme.packing)
    return RandomPackedMatrix(weight, *scheme.packing, rms, seed, backend);
  ABSL_ASSIGN_OR_RETURN(const Matrix matrix,
                        backend.RandomMatrix(static_cast<int>(weight.rows()), columns, amplitude, seed));
  return format == MatrixFormat::kBf16 ? matrix : backend.Quantize(matrix);
}

absl::Status LoadDummy(const WeightSpec& weight, const Quantization& quantization, uint64_t seed,
                       Backend& backend) {
  if (Matrix* const* matrix = std::get_if<Matrix*>(&weight.target)) {
    ABSL_ASSIGN_OR_RETURN(**matrix, DummyMatrix(weight, quantization, seed, backend));
    return absl::OkStatus();
  }
  const auto size = static_cast<int>(weight.rows() * weight.columns());
  std::vector<float> values(size, weight.dummy_gain);
  for (int i = 0; weight.id_limit > 0 && i < size; ++i) values[i] = static_cast<float>(i % weight.id_limit);
  const HostTensor tensor = AsHostTensor(values);
  return LoadValues(weight, {&tensor, 1}, backend);
}

}  // namespace

absl::Status LoadDummyWeights(const WeightTable& table, const Quantization& quantization, Backend& backend) {
  uint64_t seed = 0;
  for (const WeightSpec& weight : table) {
    if (std::holds_alternative<AttentionLayer*>(weight.target)) continue;
    // Ranks that have the same slice draw the same values.
    const auto held =
        std::ranges::find_if(weight.parts, [](const TensorSpec& part) { return part.Held().rows.count > 0; });
    const uint64_t place =
        (held - weight.parts.begin()) + held->Held().rows.first + held->Held().columns.first;
    ABSL_RETURN_IF_ERROR(WithContext(LoadDummy(weight, quantization, ++seed + (place << 32), backend),
                                     "making " + weight.parts.front().name));
  }
  return absl::OkStatus();
}

}  // namespace baton
