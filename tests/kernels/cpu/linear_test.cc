#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <vector>

#include "base/numbers.h"
#include "kernels/cpu/kernels.h"
#include "tests/kernels/cpu/kernel_test.h"

namespace baton::cpu {
namespace {

class LinearTest : public KernelTest {
 protected:
  void MakeOperands(int rows, int inputs, int outputs, bool has_bias) {
    inputs_ = inputs;
    padded_outputs_ = RoundUp(outputs, kOutputPadding);
    strips_ = CeilDiv(outputs, kernels().strip_outputs);
    in_ = Uniform(ptrdiff_t{rows} * inputs);
    bias_ = Uniform(has_bias ? padded_outputs_ : 0);

    weights_.resize(ptrdiff_t{outputs} * inputs);
    std::ranges::transform(Uniform(std::ssize(weights_)), weights_.begin(), ToBf16);
    packed_.assign(padded_outputs_ * inputs, 0);
    for (int output = 0; output < outputs; ++output)
      layout().WriteOutput(WeightsOf(output), output, packed_.data());
    out_.assign(rows * padded_outputs_, NAN);
  }

  PanelLayout layout() const { return {.panel_outputs = kernels().panel_outputs, .inputs = inputs_}; }
  const Bf16* WeightsOf(ptrdiff_t output) const { return weights_.data() + output * inputs_; }
  Rows in() { return {in_.data(), inputs_}; }
  Rows out() { return {out_.data(), padded_outputs_}; }

  void Multiply(int first_row, int rows, int first_strip, int end_strip) {
    kernels().linear({.in = in().From(first_row),
                      .rows = rows,
                      .inputs = inputs_,
                      .weights = packed_.data(),
                      .bias = bias_.empty() ? nullptr : bias_.data(),
                      .first_strip = first_strip,
                      .end_strip = end_strip,
                      .out = out().From(first_row)});
  }

  // Each rounding is of a partial sum or of a product, so their sizes bound the error.
  void ExpectNearReference(int row, int output) {
    const float* values = in()[row];
    const Bf16* weights = WeightsOf(output);
    double sum = bias_.empty() ? 0 : bias_[output];
    double rounded = 0;
    for (int i = 0; i < inputs_; ++i) {
      const double product = double{values[i]} * FromBf16(weights[i]);
      sum += product;
      rounded += std::abs(product) + std::abs(sum);
    }
    ASSERT_NEAR(out()[row][output], sum, rounded * kRoundoff) << "row " << row << ", output " << output;
  }

  int inputs_ = 0;
  ptrdiff_t padded_outputs_ = 0;
  int strips_ = 0;
  std::vector<float> in_, bias_, out_;
  std::vector<Bf16> weights_, packed_;
};

TEST_P(LinearTest, MatchesTheReferenceAtAwkwardShapes) {
  const struct {
    int rows, inputs, outputs;
  } shapes[] = {{1, 1, 1},    {1, 576, 192}, {2, 33, 65},   {3, 100, 7},
                {6, 900, 64}, {7, 769, 130}, {29, 1601, 37}};
  for (const auto [rows, inputs, outputs] : shapes) {
    for (const bool has_bias : {false, true}) {
      SCOPED_TRACE(testing::Message()
                   << rows << " x " << inputs << " x " << outputs << ", bias " << has_bias);
      MakeOperands(rows, inputs, outputs, has_bias);
      Multiply(0, rows, 0, strips_);
      for (int i = 0; i < rows * outputs; ++i)
        ASSERT_NO_FATAL_FAILURE(ExpectNearReference(i / outputs, i % outputs));
    }
  }
}

TEST_P(LinearTest, HasTheSameBitsHoweverItIsCut) {
  constexpr int kRows = 40;
  MakeOperands(kRows, 1601, 192, true);
  Multiply(0, kRows, 0, strips_);
  const std::vector<float> expected = out_;
  for (int rows = 1; rows < 15; ++rows) {
    std::ranges::fill(out_, NAN);
    for (int row = 0; row < kRows; row += rows) {
      Multiply(row, std::min(rows, kRows - row), 1, strips_);
      Multiply(row, std::min(rows, kRows - row), 0, 1);
    }
    EXPECT_TRUE(out_ == expected) << rows << " rows at a time";
  }
}

TEST_P(LinearTest, WritesOnlyItsOwnRowsAndStrips) {
  MakeOperands(9, 20, 192, false);
  Multiply(0, 0, 0, strips_);
  Multiply(1, 7, 1, 2);
  for (int row = 0; row < 9; ++row) {
    for (int output = 0; output < 192; ++output) {
      const bool is_own = row >= 1 && row < 8 && output / kernels().strip_outputs == 1;
      ASSERT_NE(std::isnan(out()[row][output]), is_own) << "row " << row << ", output " << output;
    }
  }
}

TEST_P(LinearTest, PackedRowsReadBack) {
  MakeOperands(1, 13, 70, false);
  std::vector<float> row(13);
  for (int output = 0; output < 70; ++output) {
    layout().ReadOutput(packed_.data(), output, row.data());
    EXPECT_TRUE(std::equal(row.begin(), row.end(), WeightsOf(output),
                           [](float a, Bf16 b) { return a == FromBf16(b); }));
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, LinearTest, KernelTest::EveryTarget(), testing::PrintToStringParamName());

TEST(Bf16Test, RoundsToNearestEvenAndKeepsNan) {
  EXPECT_EQ(FromBf16(ToBf16(257)), 256);
  EXPECT_EQ(FromBf16(ToBf16(257.01F)), 258);
  EXPECT_EQ(FromBf16(ToBf16(-259)), -260);
  EXPECT_EQ(FromBf16(ToBf16(-INFINITY)), -INFINITY);
  EXPECT_TRUE(std::isnan(FromBf16(ToBf16(std::bit_cast<float>(0xffffffff)))));
  EXPECT_TRUE(std::isnan(FromBf16(ToBf16(std::bit_cast<float>(0x7f800001)))));
}

TEST(Bf16Test, WidensHalfPrecision) {
  EXPECT_EQ(FromF16(0x0000), 0);
  EXPECT_EQ(FromF16(0x0001), 0x1p-24F);
  EXPECT_EQ(FromF16(0x83ff), -1023 * 0x1p-24F);
  EXPECT_EQ(FromF16(0x0400), 0x1p-14F);
  EXPECT_EQ(FromF16(0xbc01), -1 - 0x1p-10F);
  EXPECT_EQ(FromF16(0x7bff), 65504);
  EXPECT_EQ(FromF16(0xfc00), -INFINITY);
  EXPECT_TRUE(std::isnan(FromF16(0x7c01)));
}

}  // namespace
}  // namespace baton::cpu
