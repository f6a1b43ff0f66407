// The kernels that treat each row by itself.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <vector>

#include "kernels/cuda/copy_blocks.h"
#include "kernels/cuda/gather_rows.h"
#include "kernels/cuda/rms_norm.h"
#include "kernels/cuda/rope_and_cache.h"
#include "kernels/cuda/silu_multiply.h"
#include "tests/kernels/cuda/gpu_test.h"

namespace baton::cuda {
namespace {

constexpr float kEpsilon = 0.01F;  // Large enough to matter.

std::vector<double> Widen(const std::vector<Bf16>& values, int first, int count) {
  std::vector<double> wide(count);
  std::ranges::transform(std::span(values).subspan(first, count), wide.begin(),
                         [](Bf16 value) { return ToDouble(value); });
  return wide;
}

void Normalise(std::vector<double>& values, const std::vector<Bf16>& weight) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  const double scale = 1 / std::sqrt(squares / static_cast<double>(values.size()) + kEpsilon);
  for (size_t i = 0; i < values.size(); ++i) values[i] *= scale * ToDouble(weight[i]);
}

testing::AssertionResult AreRounded(const std::vector<Bf16>& actual, int64_t first,
                                    const std::vector<double>& expected) {
  for (size_t i = 0; i < expected.size(); ++i) {
    if (auto result = IsRounded(actual[first + i], expected[i]); !result) return result << " at " << i;
  }
  return testing::AssertionSuccess();
}

using RowwiseTest = GpuTest;

TEST_F(RowwiseTest, GatherReadsPendingIdsAndZeroesPadding) {
  constexpr int kWidth = 2056;
  const std::vector<Bf16> table = RandomValues(size_t{10} * kWidth);
  Bf16* out = Poisoned(size_t{4} * kWidth);
  ASSERT_EQ(LaunchGatherRows(
                {Upload(table), UploadList<int32_t>({9, -2, 0}), Upload<int32_t>({1, 7}), out, 4, kWidth},
                stream()),
            cudaSuccess);

  std::vector<Bf16> expected;
  for (const int id : {9, 7, 0})
    std::ranges::copy(std::span(table).subspan(id * kWidth, kWidth), std::back_inserter(expected));
  expected.resize(size_t{4} * kWidth);
  EXPECT_TRUE(Download(out, expected.size()) == expected);
}

TEST_F(RowwiseTest, RmsNormMatchesTheReference) {
  constexpr int kRows = 3;
  for (const int width : {8, 576, 4096, 5128, kMaxRmsNormWidth}) {
    const int size = kRows * width;
    const std::vector<Bf16> in = RandomValues(size);
    const std::vector<Bf16> weight = RandomValues(width);
    Bf16* out = Poisoned(size);
    ASSERT_EQ(LaunchRmsNorm({Upload(in), nullptr, Upload(weight), out, kRows, width, kEpsilon}, stream()),
              cudaSuccess);

    const std::vector<Bf16> actual = Download(out, size);
    for (int first = 0; first < size; first += width) {
      std::vector<double> expected = Widen(in, first, width);
      Normalise(expected, weight);
      ASSERT_TRUE(AreRounded(actual, first, expected)) << "width " << width;
    }
  }
}

TEST_F(RowwiseTest, FusedAddGivesTheBitsOfAnAddAndThenANorm) {
  constexpr int kRows = 3;
  constexpr int kWidth = 5128;
  constexpr int kSize = kRows * kWidth;
  const std::vector<Bf16> update = RandomValues(kSize);
  const std::vector<Bf16> residual = RandomValues(kSize);
  const Bf16* weight = Upload(RandomValues(kWidth));
  Bf16* fused = Upload(update);
  Bf16* sum = Upload(residual);
  Bf16* unfused = Poisoned(kSize);
  ASSERT_EQ(LaunchRmsNorm({fused, sum, weight, fused, kRows, kWidth, kEpsilon}, stream()), cudaSuccess);
  ASSERT_EQ(LaunchRmsNorm({sum, nullptr, weight, unfused, kRows, kWidth, kEpsilon}, stream()), cudaSuccess);

  const std::vector<Bf16> sums = Download(sum, kSize);
  for (int i = 0; i < kSize; ++i)
    ASSERT_TRUE(IsRounded(sums[i], ToDouble(update[i]) + ToDouble(residual[i])));
  EXPECT_TRUE(Download(fused, kSize) == Download(unfused, kSize));
}

TEST_F(RowwiseTest, SiluMultiplyMatchesTheReference) {
  constexpr int kRows = 3;
  constexpr int kWidth = 2568;
  constexpr int kSize = kRows * kWidth;
  // At the larger amplitude, exp overflows.
  for (const float amplitude : {6.0F, 200.0F}) {
    const std::vector<Bf16> gate_up = RandomValues(size_t{2} * kSize, amplitude);
    Bf16* out = Poisoned(kSize);
    ASSERT_EQ(LaunchSiluMultiply({Upload(gate_up), out, kRows, kWidth}, stream()), cudaSuccess);

    const std::vector<Bf16> actual = Download(out, kSize);
    for (int i = 0; i < kSize; ++i) {
      const int at = i / kWidth * 2 * kWidth + i % kWidth;
      const double gate = ToDouble(gate_up[at]);
      ASSERT_TRUE(IsRounded(actual[i], gate / (1 + std::exp(-gate)) * ToDouble(gate_up[at + kWidth]))) << i;
    }
  }
}

TEST_F(RowwiseTest, CopyBlocksTouchesOnlyItsDestinations) {
  constexpr size_t kBlock = 600'008;  // Values: more than one sweep of the kernel's threads.
  constexpr size_t kBytes = kBlock * sizeof(Bf16);
  std::vector<Bf16> expected = RandomValues(4 * kBlock);
  Bf16* pool = Upload(expected);
  const PoolCopy* copies = Upload<PoolCopy>({{2 * kBytes, 0, kBytes}, {kBytes, 3 * kBytes, 16}});
  ASSERT_EQ(LaunchCopyBlocks({reinterpret_cast<std::byte*>(pool), copies, 2}, stream()), cudaSuccess);

  std::copy_n(&expected[2 * kBlock], kBlock, expected.begin());
  std::copy_n(&expected[kBlock], 8, &expected[3 * kBlock]);
  EXPECT_TRUE(Download(pool, expected.size()) == expected);
}

TEST_F(RowwiseTest, ZeroRowsLaunchNothing) {
  EXPECT_EQ(LaunchGatherRows({.width = 64}, stream()), cudaSuccess);
  EXPECT_EQ(LaunchRmsNorm({.width = 64}, stream()), cudaSuccess);
  EXPECT_EQ(LaunchSiluMultiply({.width = 64}, stream()), cudaSuccess);
  EXPECT_EQ(LaunchRopeAndCache({.heads = {1, 1, 64}}, stream()), cudaSuccess);
  EXPECT_EQ(LaunchCopyBlocks({}, stream()), cudaSuccess);
}

}  // namespace
}  // namespace baton::cuda
