#include "engine/model/weight_formats.h"

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/numbers.h"
#include "base/status.h"
#include "engine/model/weights.h"

namespace baton {
namespace {

absl::Status ExpectMultiple(const TensorSpec& part, int64_t size, std::string_view axis,
                            std::string_view format, int multiple) {
  if (size % multiple == 0) return absl::OkStatus();
  return absl::UnimplementedError(absl::StrCat("tensor ", part.name, " has ", size, " ", axis, ", but its ",
                                               format, " format needs a multiple of ", multiple,
                                               "; run this model unquantised"));
}

// As the CPU back end holds it.
int64_t CountPackedBytes(const WeightSpec& weight, const Packing& packing) {
  const int64_t columns = weight.columns();
  const int64_t groups = columns / packing.GroupSize(static_cast<int>(columns));
  const int scale_bytes = SizeOf(packing.format == MatrixFormat::kFp4 ? DType::kBf16 : DType::kF32);
  return weight.rows() * (columns * packing.bits() / 8 + groups * scale_bytes + SizeOf(DType::kF32));
}

std::string DescribePacking(const Packing& packing) {
  return absl::StrCat(packing.format == MatrixFormat::kFp4 ? "fp" : "int", packing.bits(), " by ",
                      packing.group_size == 0 ? "rows" : absl::StrCat("groups of ", packing.group_size));
}

}  // namespace

Scheme ConfiguredScheme(const WeightSpec& weight, const TensorSpec& part, const Quantization& quantization) {
  return weight.MayBeQuantized() ? quantization.SchemeOf(part.module()) : Scheme{};
}

MatrixFormat FormatFor(const WeightSpec& weight, const Scheme& stored, const Quantization& quantization) {
  if (weight.selection) return MatrixFormat::kBf16;
  if (stored.packing) return stored.packing->format;
  if (stored.scales == WeightScales::kBlock) return MatrixFormat::kFp8Blocks;
  const bool is_fp8 = stored.IsQuantized() || (weight.MayBeQuantized() && quantization.QuantizesAtLoad());
  return is_fp8 ? MatrixFormat::kFp8Rows : MatrixFormat::kBf16;
}

absl::Status CheckShape(const WeightSpec& weight, const Scheme& stored, MatrixFormat format) {
  const TensorSpec& first = weight.parts.front();
  if (stored.packing) {
    const int multiple = stored.packing->group_size == 0 ? 16 : stored.packing->group_size;
    return ExpectMultiple(first, first.shape.back(), "columns", "packed", multiple);
  }
  if (format == MatrixFormat::kBf16) return absl::OkStatus();
  const bool of_blocks = format == MatrixFormat::kFp8Blocks;
  ABSL_RETURN_IF_ERROR(ExpectMultiple(first, weight.columns(), "columns", "FP8", of_blocks ? kFp8Block : 16));
  // A block cannot straddle two parts.
  for (const TensorSpec& part : std::span(weight.parts).first(weight.parts.size() - 1)) {
    ABSL_RETURN_IF_ERROR(
        ExpectMultiple(part, part.Held().rows.count, "rows", "FP8", of_blocks ? kFp8Block : 1));
  }
  return absl::OkStatus();
}

absl::Status CheckCut(const TensorSpec& part, const Scheme& stored) {
  const bool of_blocks = stored.scales == WeightScales::kBlock;
  const auto check = [&](Interval held, Interval all, std::string_view axis, int multiple) {
    for (const int cut : {held.first, held.end()}) {
      if (cut == all.count || cut % multiple == 0) continue;
      return absl::UnimplementedError(absl::StrCat("ranks would cut tensor ", part.name, " after ", cut, " ",
                                                   axis, ", but its format needs a multiple of ", multiple,
                                                   "; lower --tensor-parallel-size"));
    }
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(check(part.Held().rows, part.Whole().rows, "rows", of_blocks ? kFp8Block : 1));
  return check(part.Held().columns, part.Whole().columns, "columns",
               of_blocks              ? kFp8Block
               : stored.IsQuantized() ? 16
                                      : 1);
}

int64_t CountFp8Scales(const WeightSpec& weight, MatrixFormat format) {
  if (format != MatrixFormat::kFp8Blocks) return weight.rows();
  return CeilDiv<int64_t>(weight.rows(), kFp8Block) * CeilDiv<int64_t>(weight.columns(), kFp8Block);
}

uint64_t CountBytes(const WeightTable& table, const Quantization& quantization) {
  uint64_t bytes = 0;
  for (const WeightSpec& weight : table) {
    if (std::holds_alternative<AttentionLayer*>(weight.target)) continue;
    const int64_t values = weight.rows() * weight.columns();
    const Scheme scheme = ConfiguredScheme(weight, weight.parts.front(), quantization);
    const MatrixFormat format = FormatFor(weight, scheme, quantization);
    if (format == MatrixFormat::kBf16) {
      bytes += values * SizeOf(DType::kBf16);
    } else if (scheme.packing) {
      bytes += CountPackedBytes(weight, *scheme.packing);
    } else {
      bytes += values * SizeOf(DType::kFp8) + CountFp8Scales(weight, format) * SizeOf(DType::kF32);
    }
  }
  return bytes;
}

std::string DescribeFormats(const WeightTable& table, const Quantization& quantization) {
  int by_rows = 0;
  int by_blocks = 0;
  std::map<std::string, int> packed;
  for (const WeightSpec& weight : table) {
    const Scheme scheme = ConfiguredScheme(weight, weight.parts.front(), quantization);
    const MatrixFormat format = FormatFor(weight, scheme, quantization);
    by_rows += format == MatrixFormat::kFp8Rows ? 1 : 0;
    by_blocks += format == MatrixFormat::kFp8Blocks ? 1 : 0;
    if (IsPacked(format) && scheme.packing) ++packed[DescribePacking(*scheme.packing)];
  }
  std::vector<std::string> kinds;
  if (by_rows + by_blocks > 0)
    kinds.push_back(absl::StrCat("fp8 (", by_rows, " matrices by rows, ", by_blocks, " by blocks)"));
  for (const auto& [name, count] : packed) kinds.push_back(absl::StrCat(name, " (", count, " matrices)"));
  return kinds.empty() ? "none" : absl::StrJoin(kinds, ", ");
}

absl::Status CheckCuts(const WeightTable& table, const Quantization& quantization) {
  for (const WeightSpec& weight : table) {
    const Scheme scheme = ConfiguredScheme(weight, weight.parts.front(), quantization);
    for (const TensorSpec& part : weight.parts) ABSL_RETURN_IF_ERROR(CheckCut(part, scheme));
  }
  return absl::OkStatus();
}

}  // namespace baton
