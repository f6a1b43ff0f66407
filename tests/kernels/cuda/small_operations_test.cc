// The row-wise kernels that only some architectures and drafting models use.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "kernels/cuda/columns.h"
#include "kernels/cuda/finish_logits.h"
#include "kernels/cuda/hidden_states.h"
#include "kernels/cuda/layer_norm.h"
#include "kernels/cuda/rotate_heads.h"
#include "kernels/cuda/silu_multiply.h"
#include "tests/kernels/cuda/gpu_test.h"

namespace baton::cuda {
namespace {

constexpr int kRows = 3;

class SmallOperationsTest : public GpuTest {
 protected:
  std::vector<float> RandomFloats(int count, float amplitude = 1) {
    std::vector<float> floats;
    for (const Bf16 value : RandomValues(count, amplitude))
      floats.push_back(static_cast<float>(ToDouble(value)));
    return floats;
  }
};

TEST_F(SmallOperationsTest, ColumnsAreScaledAndAddedAndNoOthersChange) {
  constexpr int kWidth = 2056, kStride = kWidth + 16;
  const std::vector<Bf16> in = RandomValues(size_t{kRows} * kWidth),
                          before = RandomValues(size_t{kRows} * kStride);
  for (const bool adds : {false, true}) {
    Bf16* out = Upload(before);
    ASSERT_EQ(LaunchColumns({Upload(in), kWidth, out + 8, kStride, kRows, kWidth, 1.7F, adds}, stream()),
              cudaSuccess);
    const std::vector<Bf16> after = Download(out, before.size());
    for (int i = 0; i < kRows * kStride; ++i) {
      double expected = ToDouble(before[i]);
      if (const int column = i % kStride - 8; column >= 0 && column < kWidth)
        expected = 1.7 * ToDouble(in[i / kStride * kWidth + column]) + (adds ? expected : 0);
      ASSERT_TRUE(IsRounded(after[i], expected)) << i;
    }
  }
}

TEST_F(SmallOperationsTest, EveryTermOfAGatingCounts) {
  constexpr int kWidth = 512;
  const Gating gating{.slope = 1.7F, .cubic = 0.07F, .limit = 2, .up_offset = 1};
  const std::vector<Bf16> in = RandomValues(size_t{2} * kWidth, 4);
  Bf16* out = Poisoned(kWidth);
  ASSERT_EQ(LaunchSiluMultiply({Upload(in), out, 1, kWidth, {}, gating}, stream()), cudaSuccess);
  const std::vector<Bf16> gated = Download(out, kWidth);
  for (int i = 0; i < kWidth; ++i) {
    const double gate = std::min(ToDouble(in[i]), 2.0);
    const double up = std::clamp(ToDouble(in[kWidth + i]), -2.0, 2.0) + 1;
    ASSERT_TRUE(IsRounded(gated[i], up * gate / (1 + std::exp(-gate * (1.7 + 0.07 * gate * gate))))) << i;
  }
}

TEST_F(SmallOperationsTest, LayerNorm) {
  constexpr int kWidth = 72;
  const std::vector<Bf16> in = RandomValues(size_t{kRows} * kWidth);
  const std::vector<float> weight = RandomFloats(kWidth), bias = RandomFloats(kWidth);
  Bf16* values = Upload(in);
  ASSERT_EQ(LaunchLayerNorm({values, Upload(weight), Upload(bias), kRows, kWidth, 0.1F}, stream()),
            cudaSuccess);
  const std::vector<Bf16> out = Download(values, in.size());
  for (int first = 0; first < kRows * kWidth; first += kWidth) {
    double mean = 0, variance = 0;
    for (int i = 0; i < kWidth; ++i) mean += ToDouble(in[first + i]) / kWidth;
    for (int i = 0; i < kWidth; ++i) variance += std::pow(ToDouble(in[first + i]) - mean, 2) / kWidth;
    for (int i = 0; i < kWidth; ++i)
      ASSERT_TRUE(
          IsRounded(out[first + i],
                    (ToDouble(in[first + i]) - mean) / std::sqrt(variance + 0.1) * weight[i] + bias[i]));
  }
}

TEST_F(SmallOperationsTest, RotatesOnlyItsColumnsOfTheListedRows) {
  constexpr int kHeads = 70, kHeadDim = 56, kFirst = 16, kPairs = 16, kLag = 3;
  const std::vector<int32_t> positions = {1, 9};
  const std::vector<float> angles = RandomFloats(10 * 2 * kPairs);
  const std::vector<Bf16> in = RandomValues(size_t{kRows} * kHeads * kHeadDim);
  for (const bool neighbours : {false, true}) {
    Bf16* values = Upload(in);
    ASSERT_EQ(LaunchRotateHeads({values, kRows, UploadList(positions), kHeads, kHeadDim, kFirst,
                                 Upload(angles), 2 * kPairs, neighbours, /*is_inverse=*/neighbours, kLag},
                                stream()),
              cudaSuccess);
    std::vector<double> expected(in.size());
    std::ranges::transform(in, expected.begin(), [](Bf16 value) { return ToDouble(value); });
    for (int item = 0; item < 2 * kHeads * kPairs; ++item) {
      const int head = item / kPairs, pair = item % kPairs;
      const int angle = std::max(0, positions[head / kHeads] - kLag) * 2 * kPairs + pair;
      const double cosine = angles[angle], sine = (neighbours ? -1.0 : 1.0) * angles[angle + kPairs];
      const int x = head * kHeadDim + kFirst + (neighbours ? 2 * pair : pair),
                y = x + (neighbours ? 1 : kPairs);
      expected[x] = ToDouble(in[x]) * cosine - ToDouble(in[y]) * sine;
      expected[y] = ToDouble(in[y]) * cosine + ToDouble(in[x]) * sine;
    }
    const std::vector<Bf16> out = Download(values, in.size());
    for (size_t i = 0; i < out.size(); ++i) ASSERT_TRUE(IsRounded(out[i], expected[i])) << i;
  }
}

TEST_F(SmallOperationsTest, EachRowReadsTheStateThatWasStoredBeforeIt) {
  constexpr int kWidth = 24;
  const std::vector<Bf16> states = RandomValues(size_t{4} * kWidth);
  // Two positions a block. The last row is padding.
  HiddenStatesParams params{.values = Upload(states),
                            .rows = 4,
                            .width = kWidth,
                            .cache = Poisoned(size_t{3} * 2 * kWidth),
                            .tokens_per_block = 2,
                            .positions = UploadList<int32_t>({0, 1, 2}),
                            .block_tables = UploadList<int32_t>({1, 2, 0}),
                            .table_starts = UploadList<int32_t>({1, 1, 1})};
  ASSERT_EQ(LaunchStoreStates(params, stream()), cudaSuccess);
  params.values = Poisoned(states.size());
  ASSERT_EQ(LaunchReadPreviousStates(params, stream()), cudaSuccess);
  std::vector<Bf16> expected(kWidth);
  expected.insert(expected.end(), states.begin(), states.begin() + ptrdiff_t{2} * kWidth);
  expected.resize(states.size(), kNan);
  EXPECT_TRUE(Download(params.values, states.size()) == expected);
}

TEST_F(SmallOperationsTest, LogitsAreCappedAndSpread) {
  constexpr int kSome = 600, kSomeStride = 608, kAll = 1300, kAllStride = 1304;
  const std::vector<float> logits = RandomFloats(kRows * kSomeStride, 9);
  std::vector<float> tokens(kSome);
  for (int i = 0; i < kSome; ++i) tokens[i] = static_cast<float>(kAll - 1 - 2 * i);
  const LogitRows some{Upload(logits), kRows, kSome, kSomeStride};
  const LogitRows all{Upload(RandomFloats(kRows * kAllStride)), kRows, kAll, kAllStride};
  ASSERT_EQ(LaunchCapLogits({some, 3}, stream()), cudaSuccess);
  ASSERT_EQ(LaunchSpreadLogits({some, Upload(tokens), all}, stream()), cudaSuccess);
  const std::vector<float> out = Download(all.data, size_t{kRows} * kAllStride);
  for (int item = 0; item < kRows * kAll; ++item) {
    const int row = item / kAll, from_end = kAll - 1 - item % kAll;
    const float logit = out[row * kAllStride + item % kAll];
    if (from_end % 2 == 0 && from_end / 2 < kSome) {
      ASSERT_TRUE(IsClose(logit, 3 * std::tanh(logits[row * kSomeStride + from_end / 2] / 3.0), 1e-5));
    } else {
      ASSERT_EQ(logit, -std::numeric_limits<float>::infinity());
    }
  }
}

}  // namespace
}  // namespace baton::cuda
