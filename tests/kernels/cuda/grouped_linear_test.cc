#include "kernels/cuda/grouped_linear.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "tests/kernels/cuda/gpu_test.h"

namespace baton::cuda {
namespace {

struct GroupedShape {
  int groups, inputs, outputs, copied;
};

class GroupedLinearTest : public GpuTest, public testing::WithParamInterface<GroupedShape> {
 protected:
  static constexpr size_t kRows = 300;
  // Between a group's inputs and what is copied, and after its outputs. The first holds NaN, and the second
  // keeps it.
  static constexpr int kGap = 8;

  void Prepare() {
    const auto [groups, inputs, outputs, copied] = GetParam();
    const int in_group = inputs + kGap + copied;
    const int out_group = outputs + copied + kGap;
    in_ = RandomValues(kRows * groups * in_group);
    for (size_t at = inputs; at < in_.size(); at += in_group) std::fill_n(&in_[at], kGap, kNan);
    weight_ = RandomValues(static_cast<size_t>(groups) * outputs * inputs);
    params_ = {.in = Upload(in_),
               .in_strides = {groups * in_group, in_group},
               .weight = Upload(weight_),
               .out_strides = {groups * out_group, out_group},
               .groups = groups,
               .inputs = inputs,
               .outputs = outputs,
               .copied = copied};
  }

  // With one more row, which stays poisoned.
  std::vector<Bf16> Multiply(size_t first_row, size_t rows) {
    GroupedLinearParams params = params_;
    params.in += first_row * params.in_strides.row;
    params.rows = static_cast<int>(rows);
    params.out = Poisoned((rows + 1) * params.out_strides.row);
    EXPECT_EQ(LaunchGroupedLinear(params, stream()), cudaSuccess);
    std::vector<Bf16> out = Download(params.out, (rows + 1) * params.out_strides.row);
    EXPECT_EQ(std::count(out.end() - params.out_strides.row, out.end(), kNan), params.out_strides.row);
    out.resize(rows * params.out_strides.row);
    return out;
  }

  std::vector<Bf16> in_, weight_;
  GroupedLinearParams params_;
};

TEST_P(GroupedLinearTest, MatchesTheReference) {
  Prepare();
  const auto [groups, inputs, outputs, copied] = GetParam();
  const std::vector<Bf16> all = Multiply(0, kRows);
  for (size_t part = 0; part < kRows * groups; part += 7) {
    const Bf16* in = &in_[part * params_.in_strides.group];
    const Bf16* out = &all[part * params_.out_strides.group];
    for (int output = 0; output < outputs; ++output) {
      const Bf16* weights = &weight_[(part % groups * outputs + output) * inputs];
      double sum = 0;
      for (int i = 0; i < inputs; ++i) sum += ToDouble(in[i]) * ToDouble(weights[i]);
      // Terms are below 1, and each step of 16 may lose the last bit of an fp32 sum that is below `inputs`.
      const double tolerance = kBf16Rounding * std::abs(sum) + inputs / 16.0 * inputs * 0x1p-23;
      ASSERT_TRUE(IsClose(ToDouble(out[output]), sum, tolerance)) << part << ", " << output;
    }
    ASSERT_TRUE(std::equal(out + outputs, out + outputs + copied, in + inputs + kGap)) << part;
    ASSERT_EQ(std::count(out + outputs + copied, out + outputs + copied + kGap, kNan), kGap) << part;
  }
}

TEST_P(GroupedLinearTest, GivesARowTheSameBitsInAnyBatchAndTile) {
  Prepare();
  const std::vector<Bf16> all = Multiply(0, kRows);
  for (const int multiprocessors : {1, 12, 132}) {
    UseMultiprocessors(multiprocessors);
    for (const size_t rows : {0, 1, 13, 64, 65, 297}) {
      const std::vector<Bf16> some = Multiply(3, rows);
      EXPECT_TRUE(std::equal(some.begin(), some.end(), &all[size_t{3} * params_.out_strides.row]))
          << rows << " rows on " << multiprocessors;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Shapes, GroupedLinearTest,
                         testing::Values(GroupedShape{2, 32, 64, 16}, GroupedShape{3, 80, 48, 0},
                                         GroupedShape{2, 192, 64, 0}, GroupedShape{5, 128, 512, 64},
                                         GroupedShape{4, 512, 128, 0}, GroupedShape{2, 2048, 256, 0}));

}  // namespace
}  // namespace baton::cuda
