#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "kernels/bf16.h"
#include "tests/kernels/cpu/kernel_test.h"

namespace baton::cpu {
namespace {

class LowRankTest : public KernelTest {
 protected:
  std::vector<Bf16> Weights(ptrdiff_t count) {
    std::vector<Bf16> weights(count);
    std::ranges::transform(Uniform(count), weights.begin(), ToBf16);
    return weights;
  }
};

TEST_P(LowRankTest, MatchesDoublePrecisionAtAnyWidthAndWritesNoFurther) {
  constexpr ptrdiff_t kRank = ptrdiff_t{3} * kRankStep;
  for (const int inputs : {1, 16, 37, 576}) {
    const int outputs = inputs + 2;
    const ptrdiff_t stride = outputs + 5;
    const std::vector<float> in = Uniform(inputs);
    const std::vector<Bf16> down = Weights(kRank * inputs);
    const std::vector<Bf16> up = Weights(kRank * stride);
    std::vector<float> out = Uniform(stride);

    std::vector<double> expected(out.begin(), out.end());
    std::vector<double> magnitudes(stride);
    for (ptrdiff_t r = 0; r < kRank; ++r) {
      for (int output = 0; output < outputs; ++output) {
        for (int input = 0; input < inputs; ++input) {
          const double term =
              double{in[input]} * FromBf16(down[r * inputs + input]) * FromBf16(up[r * stride + output]);
          expected[output] += term;
          magnitudes[output] += std::abs(term) + 1.0 / inputs;
        }
      }
    }
    kernels().add_low_rank({in.data(), inputs, down.data(), up.data(), stride, kRank, outputs, out.data()});
    for (int output = 0; output < stride; ++output) {
      ASSERT_NEAR(out[output], expected[output], 16 * kRoundoff * magnitudes[output])
          << inputs << " " << output;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, LowRankTest, KernelTest::EveryTarget(), testing::PrintToStringParamName());

}  // namespace
}  // namespace baton::cpu
