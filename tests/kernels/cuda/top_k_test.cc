#include "kernels/cuda/top_k.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "tests/kernels/cuda/gpu_test.h"

namespace baton::cuda {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int32_t kUntouched = -7;

enum class Scores : uint8_t { kNormal, kUniform, kEqual, kNan, kSpecial, kRising, kAnyBits };

float Draw(Scores kind, int place, std::mt19937& random) {
  constexpr float kNanScore = std::numeric_limits<float>::quiet_NaN();
  constexpr std::array kSpecials = {0.0F, -0.0F, -kInfinity, kNanScore, -kNanScore, -1e-45F};
  switch (kind) {
    case Scores::kNormal:
      return std::normal_distribution<float>()(random);
    case Scores::kUniform:
      return std::uniform_real_distribution<float>()(random);
    case Scores::kEqual:
      return 1.5F;
    case Scores::kNan:
      return random() % 400 == 0 ? -kInfinity : kNanScore;
    case Scores::kSpecial:
      return random() % 500 == 0 ? kInfinity : kSpecials[random() % kSpecials.size()];
    case Scores::kRising:
      return static_cast<float>(place);
    case Scores::kAnyBits:
      return std::bit_cast<float>(static_cast<uint32_t>(random()));
  }
  return 0;
}

std::vector<int32_t> BestFirst(std::span<const float> scores) {
  std::vector<int32_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) {
    return scores[a] > scores[b] || (std::isnan(scores[b]) && !std::isnan(scores[a]));
  });
  return order;
}

class TopKTest : public GpuTest, public testing::WithParamInterface<Scores> {};

TEST_P(TopKTest, EqualsAFullSortInClustersOfEverySize) {
  const std::vector<ScoredPlaces> places = {
      {0, -1},   {0, 0},     {1, 5},     {0, 512},    {1, 513},
      {0, 2049}, {0, 16384}, {1, 16385}, {0, 50'003}, {0, kMaxTopKScores}};
  const int rows = static_cast<int>(places.size());
  // Whatever lies past a row's end would win.
  std::vector<float> scores(places.size() * kMaxTopKScores, kInfinity);
  std::vector<std::vector<int32_t>> orders;
  for (size_t row = 0; row < places.size(); ++row) {
    const std::span own(&scores[row * kMaxTopKScores], std::max(places[row].count, 0));
    for (int place = 0; float& score : own) score = Draw(GetParam(), place++, random());
    orders.push_back(BestFirst(own));
  }
  TopKParams params{Upload(scores), kMaxTopKScores, Upload(places), rows};

  for (const int k : {1, 12, 512, 1024, 2048}) {
    std::vector<int32_t> expected(k, kUntouched);
    for (size_t row = 1; row < places.size(); ++row) {
      const auto best = std::span(orders[row]).first(std::min(k, places[row].count));
      for (const int32_t place : best) expected.push_back(places[row].first + place);
      std::sort(expected.end() - std::ssize(best), expected.end());
      expected.resize((row + 1) * k, -1);
    }
    for (const int blocks : {1, 2, 4, 8}) {
      UseMultiprocessors(rows * blocks);
      params.k = k;
      params.chosen = Upload(std::vector(expected.size(), kUntouched));
      ASSERT_EQ(LaunchTopK(params, stream()), cudaSuccess);
      const std::vector<int32_t> chosen = Download(params.chosen, expected.size());
      const auto at = std::ranges::mismatch(chosen, expected).in1 - chosen.begin();
      ASSERT_EQ(at, std::ssize(chosen)) << "k " << k << ", " << blocks << " blocks, row " << at / k << ": "
                                        << chosen[at] << " for " << expected[at];
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Kinds, TopKTest,
                         testing::Values(Scores::kNormal, Scores::kUniform, Scores::kEqual, Scores::kNan,
                                         Scores::kSpecial, Scores::kRising, Scores::kAnyBits));

}  // namespace
}  // namespace baton::cuda
