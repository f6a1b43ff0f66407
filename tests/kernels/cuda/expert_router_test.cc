// The router's product, its choices and its sort.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "base/numbers.h"
#include "kernels/cpu/router.h"
#include "kernels/cuda/router.h"
#include "kernels/cuda/router_logits.h"
#include "tests/kernels/cuda/gpu_test.h"

namespace baton::cuda {
namespace {

using enum Routing::Scoring;

class ExpertRouterTest : public GpuTest {
 protected:
  static constexpr int kVocabulary = 50;
  static constexpr int kTileRows = 16;

  // Multiples of `step`, so that many are equal and no others are within rounding of each other.
  std::vector<float> RandomSteps(size_t count, int least, int most, float step) {
    std::vector<float> values(count);
    for (float& value : values) value = std::uniform_int_distribution(least, most)(random()) * step;
    return values;
  }

  // Against the CPU's router. The launch is for three rows more than the step has.
  void Check(const Routing& routing, int rows, bool is_biased, bool has_table) {
    SCOPED_TRACE(testing::Message() << routing.experts << " experts, " << rows << " rows");
    const size_t experts = routing.experts;
    const size_t chosen = routing.chosen;
    std::vector<float> logits = RandomSteps(experts * (rows + 3), -40, 40, 0.125F);
    if (rows > 3) {
      std::fill_n(logits.begin(), experts, NAN);
      logits[experts + 1] = INFINITY;
      logits[2 * experts] = -INFINITY;
      logits[3 * experts + 2] = 30;
    }
    const std::vector<float> bias = RandomSteps(experts, -4, 4, 0.0371F);
    const std::vector<float> scales = RandomSteps(experts, 1, 9, 0.25F);
    const std::vector<float> table = RandomSteps(kVocabulary * chosen, 0, routing.experts - 1, 1);
    std::vector<int32_t> tokens(rows);
    for (int32_t& token : tokens) token = static_cast<int32_t>(random()() % kVocabulary);
    std::vector<int32_t> listed = tokens;
    listed.back() = -2;

    const int room = (rows + 3) * routing.chosen;
    RouterParams params{.routing = routing,
                        .logits = Upload(logits),
                        .rows = rows + 3,
                        .tokens = UploadList(listed),
                        .pending_tokens = Upload(std::vector{0, tokens.back()}),
                        .choice_bias = is_biased ? Upload(bias) : nullptr,
                        .expert_scales = is_biased ? Upload(scales) : nullptr,
                        .table = has_table ? Upload(table) : nullptr,
                        .first_held = is_biased ? routing.experts / 3 : 0,
                        .held = is_biased ? routing.experts / 2 : routing.experts,
                        .loads = Upload(std::vector<uint32_t>(experts)),
                        .counters = Upload(std::vector<int32_t>(kMaxExperts + 1))};
    const int max_tiles = MaxExpertTiles(room, params.held, kTileRows);
    params.out = {Upload(std::vector(room, ExpertChoice{-7, -7, NAN})),
                  Upload(std::vector(room, -7)),
                  Upload(std::vector(params.held + 1, -7)),
                  Upload(std::vector(max_tiles, ExpertRun{7, 7, 7, 7})),
                  max_tiles,
                  kTileRows,
                  Upload(std::vector(2, 7))};
    for (int launch = 0; launch < 2; ++launch) ASSERT_EQ(LaunchRouter(params, stream()), cudaSuccess);

    const std::vector<ExpertChoice> choices = Download(params.out.choices, room);
    cpu::Router reference(routing, is_biased ? bias.data() : nullptr, is_biased ? scales.data() : nullptr);
    std::vector<cpu::ExpertChoice> expected(chosen);
    std::vector<uint32_t> loads(experts);
    for (int row = 0; row < rows; ++row) {
      reference.Choose(&logits[row * experts], expected, has_table ? &table[tokens[row] * chosen] : nullptr);
      for (size_t i = 0; i < chosen; ++i) {
        ASSERT_EQ(choices[row * chosen + i].expert, expected[i].expert) << "row " << row;
        // Sums of up to 576 terms in fp32, in two orders.
        ASSERT_TRUE(IsClose(choices[row * chosen + i].weight, expected[i].weight, 1e-5 * expected[i].weight));
        loads[expected[i].expert] += 2;
      }
    }
    EXPECT_EQ(choices[rows * chosen].expert, -7);
    EXPECT_EQ(Download(params.loads, experts), loads);
    ExpectSorted(params, std::span(choices).first(rows * chosen));
  }

 private:
  void ExpectSorted(const RouterParams& params, std::span<const ExpertChoice> choices) {
    const std::vector<int32_t> starts = Download(params.out.starts, params.held + 1);
    std::vector<int32_t> sources = Download(params.out.sources, choices.size());
    int placed = 0;
    for (int i = 0; i < std::ssize(choices); ++i) {
      const int expert = choices[i].expert - params.first_held;
      const int place = choices[i].place;
      ASSERT_EQ(place >= 0, expert >= 0 && expert < params.held);
      if (place < 0) continue;
      ASSERT_TRUE(starts[expert] <= place && place < starts[expert + 1]);
      ASSERT_EQ(sources[place], i / params.routing.chosen);
      sources[place] = -1;
      ++placed;
    }
    EXPECT_EQ(Download(params.out.turns, 2), std::vector(2, 0));
    EXPECT_EQ(starts.front(), 0);
    EXPECT_EQ(starts.back(), placed);

    std::vector<int> expected;
    for (int expert = 0; expert < params.held; ++expert) {
      const int rows = starts[expert + 1] - starts[expert];
      const int first_tile = static_cast<int>(expected.size() / 4);
      for (int i = 0; i < CeilDiv(rows, kTileRows); ++i)
        expected.insert(expected.end(), {expert, first_tile, starts[expert], rows});
    }
    ASSERT_LE(std::ssize(expected), 4 * params.out.max_tiles);
    expected.resize(size_t{4} * params.out.max_tiles);
    EXPECT_EQ(Download(reinterpret_cast<const int*>(params.out.tiles), expected.size()), expected);
  }
};

TEST_F(ExpertRouterTest, EveryRuleChoosesAsTheCpuDoes) {
  for (const int rows : {1, 15, 16, 300}) {
    Check({.experts = 128, .chosen = 8, .normalizes = true}, rows, false, false);
    Check({.experts = 3, .chosen = 3}, rows, false, false);
    Check({.experts = 160, .chosen = 6, .groups = 8, .chosen_groups = 3, .scale = 16}, rows, false, false);
    Check({256, 8, kSigmoid, 8, 4, 2, true, 2.5F}, rows, true, false);
    Check({12, 3, kSigmoid, 4, 2, 2, true, 2.5F}, rows, true, false);
    Check({.experts = kMaxExperts, .chosen = kMaxChosenExperts, .scoring = kRootOfSoftplus}, rows, true,
          false);
    Check({.experts = 384, .chosen = 6, .scoring = kRootOfSoftplus, .normalizes = true}, rows, false, true);
  }
}

TEST_F(ExpertRouterTest, LogitsMatchTheReferenceWithTheSameBitsInAnyBatch) {
  constexpr size_t kRows = 270;
  for (const auto& [experts, width] : {std::pair(3, 72), {70, 2880}}) {
    const std::vector<Bf16> in = RandomValues(kRows * width);
    const std::vector<Bf16> weight = RandomValues(size_t{1} * experts * width);
    const std::vector<float> bias = RandomSteps(experts, -9, 9, 0.1F);
    RouterLogitsParams params{Upload(in), Upload(weight), Upload(bias)};
    params.width = width;
    params.experts = experts;
    const auto logits_of = [&](int rows) {
      params.rows = rows + 1;
      params.tokens = UploadList(std::vector<int32_t>(rows));
      params.logits = Upload(std::vector(size_t{1} * params.rows * params.experts, NAN));
      EXPECT_EQ(LaunchRouterLogits(params, stream()), cudaSuccess);
      EXPECT_TRUE(std::isnan(Download(params.logits + ptrdiff_t{rows} * params.experts, 1)[0]));
      return Download(params.logits, size_t{1} * rows * params.experts);
    };
    const std::vector<float> all = logits_of(kRows);
    for (size_t i = 0; i < all.size(); i += 7) {
      double sum = bias[i % experts];
      double magnitude = 0;
      for (int input = 0; input < width; ++input) {
        const double term =
            ToDouble(in[i / experts * width + input]) * ToDouble(weight[i % experts * width + input]);
        sum += term;
        magnitude += std::abs(term);
      }
      ASSERT_TRUE(IsClose(all[i], sum, 0x1p-21 * magnitude)) << i;
    }
    for (const int rows : {1, 9, 200}) {
      const std::vector<float> some = logits_of(rows);
      EXPECT_TRUE(std::equal(some.begin(), some.end(), all.begin())) << rows;
    }
    params.in += (kRows - 1) * width;
    EXPECT_TRUE(std::ranges::equal(logits_of(1), std::span(all).last(experts)));
  }
}

}  // namespace
}  // namespace baton::cuda
