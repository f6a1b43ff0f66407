#include "engine/model/weights.h"

#include <cmath>
#include <cstddef>
#include <numbers>
#include <random>
#include <span>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "absl/log/log.h"
#include "absl/strings/strip.h"
#include "base/numbers.h"
#include "base/status.h"
#include "engine/model/fp8_scales.h"

namespace baton {
namespace {

// A weight, checked and ready to load.
struct Source {
  std::vector<HostTensor> parts;
  MatrixFormat format = MatrixFormat::kBf16;  // On the back end.
  std::vector<float> scales;                  // Of parts that are in FP8 already.
  KvScales kv_scales;
};

int64_t CountRows(const WeightSpec& weight) {
  int64_t rows = 0;
  for (const TensorSpec& part : weight.parts) rows += part.shape.front();
  return rows;
}

int64_t CountColumns(const WeightSpec& weight) {
  const std::vector<int64_t>& shape = weight.parts.front().shape;
  return shape.size() == 2 ? shape.back() : 1;
}

int64_t CountScales(const WeightSpec& weight, MatrixFormat format) {
  if (format != MatrixFormat::kFp8Blocks) return CountRows(weight);
  return CeilDiv<int64_t>(CountRows(weight), kFp8Block) * CeilDiv<int64_t>(CountColumns(weight), kFp8Block);
}

bool MayBeFp8(const WeightSpec& weight) {
  return weight.is_of_layer && std::holds_alternative<Matrix*>(weight.target);
}

std::string ModuleOf(const TensorSpec& part) { return std::string(absl::StripSuffix(part.name, ".weight")); }

WeightScales ConfiguredScales(const WeightSpec& weight, const TensorSpec& part,
                              const Quantization& quantization) {
  return MayBeFp8(weight) ? quantization.ScalesOf(ModuleOf(part)) : WeightScales::kNone;
}

MatrixFormat FormatFor(const WeightSpec& weight, WeightScales scales, const Quantization& quantization) {
  if (scales == WeightScales::kBlock) return MatrixFormat::kFp8Blocks;
  const bool is_fp8 = scales != WeightScales::kNone || (MayBeFp8(weight) && quantization.QuantizesAtLoad());
  return is_fp8 ? MatrixFormat::kFp8Rows : MatrixFormat::kBf16;
}

// What the config alone says.
MatrixFormat ConfiguredFormat(const WeightSpec& weight, const Quantization& quantization) {
  return FormatFor(weight, ConfiguredScales(weight, weight.parts.front(), quantization), quantization);
}

absl::Status CheckFp8Shape(const WeightSpec& weight, MatrixFormat format) {
  if (format == MatrixFormat::kBf16) return absl::OkStatus();
  const bool of_blocks = format == MatrixFormat::kFp8Blocks;
  const auto refuse = [](const TensorSpec& part, int64_t size, std::string_view axis, int multiple) {
    return absl::UnimplementedError(absl::StrCat("tensor ", part.name, " has ", size, " ", axis,
                                                 ", but its FP8 format needs a multiple of ", multiple,
                                                 "; run this model unquantised"));
  };
  const int multiple = of_blocks ? kFp8Block : 16;
  if (CountColumns(weight) % multiple != 0)
    return refuse(weight.parts.front(), CountColumns(weight), "columns", multiple);
  // A block cannot straddle two parts.
  for (const TensorSpec& part : std::span(weight.parts).first(weight.parts.size() - 1)) {
    if (of_blocks && part.shape.front() % kFp8Block != 0)
      return refuse(part, part.shape.front(), "rows", kFp8Block);
  }
  return absl::OkStatus();
}

// Makers leave modules unquantised without listing them, so a tensor that is plainly so is taken as it is.
bool IsPlainlyUnquantized(const Checkpoint& checkpoint, const TensorSpec& part) {
  return checkpoint.Get(part.name, part.shape).ok() && !HasWeightScales(checkpoint, ModuleOf(part));
}

absl::StatusOr<Source> FindSource(const WeightSpec& weight, const Quantization& quantization,
                                  const Checkpoint& checkpoint) {
  Source source;
  const TensorSpec& first = weight.parts.front();
  if (std::holds_alternative<AttentionLayer*>(weight.target)) {
    ABSL_ASSIGN_OR_RETURN(source.kv_scales,
                          ReadKvScales(checkpoint, first.name, static_cast<int>(first.shape.front())));
    return source;
  }
  for (const TensorSpec& part : weight.parts) {
    WeightScales kind = ConfiguredScales(weight, part, quantization);
    if (kind != WeightScales::kNone && IsPlainlyUnquantized(checkpoint, part)) kind = WeightScales::kNone;
    const MatrixFormat format = FormatFor(weight, kind, quantization);
    if (&part != &first && format != source.format) {
      return absl::UnimplementedError(absl::StrCat(
          "tensors ", first.name, " and ", part.name,
          " are quantised differently, but they form one matrix; quantise both alike, or neither"));
    }
    source.format = format;
    ABSL_ASSIGN_OR_RETURN(const HostTensor tensor, kind == WeightScales::kNone
                                                       ? checkpoint.Get(part.name, part.shape)
                                                       : checkpoint.GetFp8(part.name, part.shape));
    source.parts.push_back(tensor);
    if (kind == WeightScales::kNone) continue;
    ABSL_ASSIGN_OR_RETURN(const std::vector<float> scales,
                          ReadWeightScales(checkpoint, ModuleOf(part), kind, tensor.rows, tensor.columns));
    source.scales.insert(source.scales.end(), scales.begin(), scales.end());
  }
  ABSL_RETURN_IF_ERROR(CheckFp8Shape(weight, source.format));
  return source;
}

absl::StatusOr<Matrix> LoadMatrix(const Source& source, Backend& backend) {
  if (!source.scales.empty()) return backend.LoadFp8Matrix(source.parts, source.format, source.scales);
  ABSL_ASSIGN_OR_RETURN(const Matrix matrix, backend.LoadMatrix(source.parts));
  return source.format == MatrixFormat::kBf16 ? matrix : backend.Quantize(matrix);
}

absl::Status Load(const WeightSpec& weight, const Source& source, Backend& backend) {
  if (Matrix* const* matrix = std::get_if<Matrix*>(&weight.target)) {
    ABSL_ASSIGN_OR_RETURN(**matrix, LoadMatrix(source, backend));
  } else if (Vector* const* vector = std::get_if<Vector*>(&weight.target)) {
    ABSL_ASSIGN_OR_RETURN(**vector, backend.LoadVector(source.parts));
  } else if (AttentionLayer* const* attention = std::get_if<AttentionLayer*>(&weight.target)) {
    (*attention)->key_scale = source.kv_scales.key;
    (*attention)->value_scale = source.kv_scales.value;
  } else {
    ABSL_ASSIGN_OR_RETURN(*std::get<std::optional<Vector>*>(weight.target), backend.LoadVector(source.parts));
  }
  return absl::OkStatus();
}

// Back ends quantise only by rows, so these are drawn on the host.
absl::StatusOr<Matrix> RandomBlockMatrix(const WeightSpec& weight, float rms, uint64_t seed,
                                         Backend& backend) {
  // Each byte gets a random sign and one of the 16 magnitudes from 0.5 to 1.875.
  constexpr uint64_t kRandomBits = 0x8f8f8f8f8f8f8f8f;
  constexpr uint64_t kFixedBits = 0x3030303030303030;
  constexpr float kRmsOfValues = 1.159F;
  std::vector<uint64_t> words(CountRows(weight) * CountColumns(weight) / sizeof(uint64_t));
  std::mt19937_64 random(seed);
  for (uint64_t& word : words) word = (random() & kRandomBits) | kFixedBits;
  const HostTensor tensor{DType::kFp8, static_cast<int>(CountRows(weight)),
                          static_cast<int>(CountColumns(weight)),
                          reinterpret_cast<const std::byte*>(words.data())};
  const std::vector<float> scales(CountScales(weight, MatrixFormat::kFp8Blocks), rms / kRmsOfValues);
  return backend.LoadFp8Matrix({&tensor, 1}, MatrixFormat::kFp8Blocks, scales);
}

absl::StatusOr<Matrix> DummyMatrix(const WeightSpec& weight, MatrixFormat format, uint64_t seed,
                                   Backend& backend) {
  ABSL_RETURN_IF_ERROR(CheckFp8Shape(weight, format));
  const auto columns = static_cast<int>(CountColumns(weight));
  // Values uniform in +-a have variance a^2 / 3, and an output sums `columns` of them.
  const float amplitude = weight.dummy_gain * std::sqrt(3.0F / static_cast<float>(columns));
  if (format == MatrixFormat::kFp8Blocks)
    return RandomBlockMatrix(weight, amplitude / std::numbers::sqrt3_v<float>, seed, backend);
  ABSL_ASSIGN_OR_RETURN(const Matrix matrix,
                        backend.RandomMatrix(static_cast<int>(CountRows(weight)), columns, amplitude, seed));
  return format == MatrixFormat::kBf16 ? matrix : backend.Quantize(matrix);
}

absl::Status LoadDummy(const WeightSpec& weight, const Quantization& quantization, uint64_t seed,
                       Backend& backend) {
  if (Matrix* const* matrix = std::get_if<Matrix*>(&weight.target)) {
    ABSL_ASSIGN_OR_RETURN(**matrix,
                          DummyMatrix(weight, ConfiguredFormat(weight, quantization), seed, backend));
    return absl::OkStatus();
  }
  const auto size = static_cast<int>(CountRows(weight));
  const std::vector<float> values(size, weight.dummy_gain);
  const HostTensor tensor{DType::kF32, 1, size, reinterpret_cast<const std::byte*>(values.data())};
  return Load(weight, {.parts = {tensor}}, backend);
}

// Like transformers, Baton ignores tensors that the config does not call for. They may mean a wrong config.
void WarnOfUnusedTensors(const WeightTable& table, const Checkpoint& checkpoint) {
  // Exporters often leave a copy of a tied head, and older ones the RoPE frequencies.
  absl::flat_hash_set<std::string_view> expected = {"lm_head.weight"};
  for (const WeightSpec& weight : table) {
    for (const TensorSpec& part : weight.parts) expected.insert(part.name);
  }
  std::vector<std::string_view> unused;
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    if (!expected.contains(name) && !name.ends_with(".inv_freq") && !IsScale(name)) unused.push_back(name);
  }
  if (unused.empty()) return;
  LOG(WARNING) << "config.json does not call for " << unused.size()
               << " of the checkpoint's tensors, such as " << unused.front() << "; they are ignored";
}

}  // namespace

uint64_t CountBytes(const WeightTable& table, const Quantization& quantization) {
  uint64_t bytes = 0;
  for (const WeightSpec& weight : table) {
    if (std::holds_alternative<AttentionLayer*>(weight.target)) continue;
    const int64_t values = CountRows(weight) * CountColumns(weight);
    const MatrixFormat format = ConfiguredFormat(weight, quantization);
    bytes += format == MatrixFormat::kBf16
                 ? values * SizeOf(DType::kBf16)
                 : values * SizeOf(DType::kFp8) + CountScales(weight, format) * SizeOf(DType::kF32);
  }
  return bytes;
}

std::string DescribeFormats(const WeightTable& table, const Quantization& quantization) {
  int by_rows = 0;
  int by_blocks = 0;
  for (const WeightSpec& weight : table) {
    const MatrixFormat format = ConfiguredFormat(weight, quantization);
    by_rows += format == MatrixFormat::kFp8Rows ? 1 : 0;
    by_blocks += format == MatrixFormat::kFp8Blocks ? 1 : 0;
  }
  if (by_rows + by_blocks == 0) return "none";
  return absl::StrCat("fp8 (", by_rows, " matrices by rows, ", by_blocks, " by blocks)");
}

absl::Status LoadWeights(const WeightTable& table, const Quantization& quantization,
                         const Checkpoint& checkpoint, Backend& backend) {
  // A fault in the last tensor should not wait for all the others to be read.
  std::vector<Source> sources;
  for (const WeightSpec& weight : table) {
    ABSL_ASSIGN_OR_RETURN(sources.emplace_back(), FindSource(weight, quantization, checkpoint));
  }
  WarnOfUnusedTensors(table, checkpoint);

  for (size_t i = 0; i < table.size(); ++i) {
    ABSL_RETURN_IF_ERROR(
        WithContext(Load(table[i], sources[i], backend), "loading " + table[i].parts[0].name));
  }
  return absl::OkStatus();
}

absl::Status LoadDummyWeights(const WeightTable& table, const Quantization& quantization, Backend& backend) {
  for (size_t i = 0; i < table.size(); ++i) {
    ABSL_RETURN_IF_ERROR(
        WithContext(LoadDummy(table[i], quantization, i + 1, backend), "making " + table[i].parts[0].name));
  }
  return absl::OkStatus();
}

}  // namespace baton
