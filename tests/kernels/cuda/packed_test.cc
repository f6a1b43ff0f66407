#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/backend/cuda/packed_matrices.h"
#include "kernels/bf16.h"
#include "kernels/cuda/packed_product.h"
#include "kernels/cuda/silu_multiply.h"
#include "tests/kernels/cuda/gpu_test.h"

namespace baton::cuda {
namespace {

using enum MatrixFormat;
using enum PackedTile;

struct Way {
  PackedTile tile;
  bool splits = false;
};

constexpr std::array kWays = {Way{k4},   Way{k8},        Way{k16},       Way{k32},       Way{k64},
                              Way{k128}, Way{k32, true}, Way{k64, true}, Way{k128, true}};

struct Case {
  MatrixFormat format = kInt4;
  int outputs = 0;
  int inputs = 0;
  int group_size = 0;
  bool is_reordered = false;
};

std::string NameOf(const testing::TestParamInfo<Case>& info) {
  const Case& c = info.param;
  const char* format = c.format == kFp4 ? "Fp4" : c.format == kInt4 ? "Int4" : "Int8";
  return absl::StrCat(format, "_", c.outputs, "x", c.inputs, "_by", c.group_size);
}

float Rounded(float value) { return cpu::FromBf16(cpu::ToBf16(value)); }

class PackedTest : public GpuTest, public testing::WithParamInterface<Case> {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (!IsSkipped() && !stream().is_hopper) GTEST_SKIP() << "packed matrices need Hopper";
  }

  // Random codes, zero points and scales of either sign, with a part for each expert.
  PackedProductParams Load(int experts) {
    const Case& c = GetParam();
    PackedTensor part{c.format, c.outputs, c.inputs, c.group_size};
    std::vector<int32_t> order(c.inputs);
    std::iota(order.begin(), order.end(), 0);
    if (c.is_reordered) {
      std::ranges::shuffle(order, random());
      part.column_order = order;
    }
    weights_.assign(static_cast<size_t>(experts) * c.outputs, std::vector<double>(c.inputs));
    std::vector<PackedTensor> parts(experts, part);
    for (int expert = 0; expert < experts; ++expert) {
      parts[expert].read_row = [&, expert](int row, PackedRow& out) {
        DrawRow(expert * c.outputs + row, order, out);
      };
    }
    WeightUploader uploader(stream().handle, /*threads=*/3);
    const Matrix matrix = LoadPackedMatrix(parts, arena(), uploader, stream()).value();
    CHECK_OK(uploader.Finish());
    bias_ = RandomValues(weights_.size());
    return {
        .weights = PackedWeightsOf(matrix), .bias = Upload(bias_), .outputs = c.outputs, .experts = experts};
  }

  float* PoisonedPartials() {
    auto* partials = arena().Allocate<float>(kPackedPartialBytes / sizeof(float), "a test").value();
    CHECK_EQ(cudaMemsetAsync(partials, 0xff, kPackedPartialBytes, stream().handle), cudaSuccess);
    return partials;
  }

  // Into a poisoned output with a spare row, which must stay so.
  std::vector<Bf16> Run(PackedTile tile, PackedProductParams params) {
    const size_t width = params.outputs / (params.is_gated ? 2 : 1);
    params.out = Poisoned((params.rows + 1) * width);
    params.scratch = Poisoned(static_cast<size_t>(params.rows) * GetParam().inputs + 1);
    CHECK_EQ(LaunchPackedProductWith(tile, params, stream()), cudaSuccess);
    std::vector<Bf16> out = Download(params.out, (params.rows + 1) * width);
    EXPECT_TRUE(std::ranges::all_of(std::span(out).last(width), [](Bf16 value) { return value == kNan; }));
    out.resize(params.rows * width);
    return out;
  }

  // Each step of 16 inputs, and each part, may cost an fp32 rounding of the sum so far.
  testing::AssertionResult IsProduct(const Bf16* out, const Bf16* in, int expert) const {
    for (int column = 0; column < GetParam().outputs; ++column) {
      const int output = expert * GetParam().outputs + column;
      double sum = ToDouble(bias_[output]);
      double magnitude = std::abs(sum);
      for (int i = 0; i < GetParam().inputs; ++i) {
        const double term = weights_[output][i] * ToDouble(in[i]);
        sum += term;
        magnitude += std::abs(term);
      }
      const double tolerance =
          kBf16Rounding * std::abs(sum) + (GetParam().inputs / 16.0 + 10) * 0x1p-23 * magnitude;
      if (auto close = IsClose(ToDouble(out[column]), sum, tolerance); !close)
        return close << " in output " << column;
    }
    return testing::AssertionSuccess();
  }

 private:
  // Also notes the weights that packed_product.h defines.
  void DrawRow(int row, std::span<const int32_t> order, PackedRow& out) {
    constexpr std::array kFp4Values = {0.0F, 0.5F, 1.0F, 1.5F, 2.0F, 3.0F, 4.0F, 6.0F};
    const Case& c = GetParam();
    std::mt19937 bits(row);
    const int codes = c.format == kInt8 ? 256 : 16;
    for (size_t group = 0; group < out.scales.size(); ++group) {
      // Those of FP4 are in E4M3, up to 448, and the others have more bits than bf16.
      const float scale = c.format == kFp4
                              ? std::ldexp(static_cast<float>(bits() % 15), static_cast<int>(bits() % 6))
                              : static_cast<float>(bits() % 2000) / 4096 / static_cast<float>(codes);
      out.scales[group] = bits() % 4 == 0 ? -scale : scale;
      out.zeros[group] = bits() % codes;
    }
    if (c.format == kFp4) out.row_scale = static_cast<float>(1 + bits() % 100) * 1e-6F;
    for (int i = 0; i < c.inputs; ++i) {
      const int code = out.codes[i] = bits() % codes;
      const float scale = out.scales[i / c.group_size];
      const auto level = static_cast<float>(code - out.zeros[i / c.group_size]);
      double& weight = weights_[row][order[i]];
      if (c.format == kFp4) {
        weight = (code < 8 ? 1.0 : -1.0) * kFp4Values[code % 8] * scale * out.row_scale;
      } else {
        weight = c.group_size == c.inputs ? double{level} * scale : Rounded(level * Rounded(scale));
      }
    }
  }

  std::vector<std::vector<double>> weights_;
  std::vector<Bf16> bias_;
};

TEST_P(PackedTest, ARowHasTheSameRightBitsInEveryTileAndBatch) {
  constexpr ptrdiff_t kRows = 150;
  const ptrdiff_t inputs = GetParam().inputs;
  const ptrdiff_t outputs = GetParam().outputs;
  PackedProductParams params = Load(/*experts=*/1);
  const std::vector<Bf16> in = RandomValues(kRows * inputs);
  params.in = Upload(in);
  EXPECT_TRUE(Run(k4, params).empty());
  params.rows = kRows;
  const std::vector<Bf16> all = Run(k4, params);
  for (ptrdiff_t row = 0; row < kRows; row += 21)
    ASSERT_TRUE(IsProduct(&all[row * outputs], &in[row * inputs], 0)) << "row " << row;

  UseMultiprocessors(2);  // So that a block takes several tiles.
  float* partials = PoisonedPartials();
  for (const int rows : {1, 13, int{kRows}}) {
    params.rows = rows;
    params.in = Upload(std::vector(in.end() - rows * inputs, in.end()));
    for (const auto [tile, splits] : kWays) {
      params.partials = splits ? partials : nullptr;
      EXPECT_TRUE(std::ranges::equal(Run(tile, params), std::span(all).last(rows * outputs)))
          << rows << " rows in tiles of " << static_cast<int>(tile) << (splits ? ", split" : "");
    }
  }
}

TEST_P(PackedTest, GatingHasTheBitsOfItsOwnKernel) {
  PackedProductParams params = Load(/*experts=*/1);
  params.rows = 21;
  params.bias = nullptr;
  params.in = Upload(RandomValues(static_cast<size_t>(params.rows) * GetParam().inputs));
  const Bf16* gate_up = Upload(Run(k4, params));
  params.is_gated = true;
  if (!CanGatePacked(params.outputs)) {
    EXPECT_EQ(LaunchPackedProduct(params, stream()), cudaErrorInvalidValue);
    return;
  }
  const size_t count = params.rows * params.outputs / 2;
  Bf16* gated = Poisoned(count);
  ASSERT_EQ(LaunchSiluMultiply({gate_up, gated, params.rows, params.outputs / 2}, stream()), cudaSuccess);
  const std::vector<Bf16> expected = Download(gated, count);
  float* partials = PoisonedPartials();
  for (const auto [tile, splits] : kWays) {
    params.partials = splits ? partials : nullptr;
    EXPECT_TRUE(Run(tile, params) == expected) << static_cast<int>(tile) << (splits ? ", split" : "");
  }
}

TEST_P(PackedTest, EachExpertMultipliesItsOwnRows) {
  constexpr int kTokens = 9;
  constexpr int kSpareRows = 40;
  const ptrdiff_t inputs = GetParam().inputs;
  const ptrdiff_t outputs = GetParam().outputs;
  const int experts = inputs * outputs < 10'000 ? 70 : 5;
  std::vector<int32_t> starts = {0};
  for (int expert = 0; expert < experts; ++expert)
    starts.push_back(starts.back() + std::array{0, 1, 130, 0, 16, 3, 9}[expert % 7]);
  std::vector<int32_t> in_rows(starts.back() + kSpareRows, 1 << 30);
  std::generate_n(in_rows.begin(), starts.back(), [&] { return random()() % kTokens; });
  const std::vector<Bf16> in = RandomValues(kTokens * inputs);
  PackedProductParams params = Load(experts);
  params.in = Upload(in);
  params.rows = static_cast<int>(in_rows.size());
  params.expert_starts = Upload(starts);
  params.in_rows = Upload(in_rows);

  const std::vector<Bf16> out = Run(k4, params);
  for (int expert = 0; expert < experts; ++expert) {
    for (int row = starts[expert]; row < starts[expert + 1]; row += 43)
      ASSERT_TRUE(IsProduct(&out[row * outputs], &in[in_rows[row] * inputs], expert)) << "row " << row;
  }
  EXPECT_EQ(std::ranges::count(std::span(out).last(kSpareRows * outputs), kNan), kSpareRows * outputs);
  UseMultiprocessors(3);
  for (const PackedTile tile : {k8, k16, k32, k64, k128})
    EXPECT_TRUE(Run(tile, params) == out) << static_cast<int>(tile);
}

// Between them: every count of parts and of scale slots, parts that are short or empty, and rings that wrap.
INSTANTIATE_TEST_SUITE_P(Shapes, PackedTest,
                         testing::Values(Case{kInt4, 128, 7168, 128}, Case{kInt4, 72, 96, 32, true},
                                         Case{kInt4, 256, 2176, 64, true}, Case{kInt4, 8, 48, 16},
                                         Case{kInt4, 200, 768, 384}, Case{kInt4, 64, 80, 80},
                                         Case{kInt8, 128, 1040, 1040}, Case{kInt8, 96, 2112, 48},
                                         Case{kFp4, 384, 2880, 32}, Case{kFp4, 40, 32, 16},
                                         Case{kFp4, 136, 528, 16}),
                         NameOf);

}  // namespace
}  // namespace baton::cuda
