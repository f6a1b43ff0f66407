#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "base/numbers.h"
#include "kernels/cpu/kernels.h"
#include "tests/kernels/cpu/kernel_test.h"

namespace baton::cpu {
namespace {

using enum KvStorage;

struct Shape {
  int head_dim = 64;
  int group_size = 3;
  int tokens_per_block = 64;
  int window = 0;
  int first_position = 0;
  int rows = 1;
  float query_amplitude = 4;
  KvStorage storage = kBf16;
  bool has_sinks = false;
  float score_cap = 0;
};

constexpr Shape kShapes[] = {
    {},
    {.rows = 140},
    {.group_size = 1, .first_position = 1200, .rows = 7},
    {.head_dim = 16, .group_size = 7, .tokens_per_block = 16, .first_position = 120, .rows = 19},
    {.head_dim = 80, .group_size = 2, .tokens_per_block = 48, .first_position = 250, .rows = 9},
    {.head_dim = 128, .group_size = 4, .tokens_per_block = 256, .first_position = 511, .rows = 2},
    {.head_dim = 32, .group_size = 1, .tokens_per_block = 16, .window = 1, .first_position = 100, .rows = 40},
    {.head_dim = 32, .group_size = 1, .tokens_per_block = 16, .window = 3, .first_position = 100, .rows = 40},
    {.group_size = 2, .tokens_per_block = 32, .window = 150, .first_position = 390, .rows = 30},
    {.first_position = 300, .rows = 3, .query_amplitude = 500},  // Most weights underflow.
    {.rows = 140, .storage = kFp8},
    {.head_dim = 16,
     .group_size = 7,
     .tokens_per_block = 16,
     .first_position = 120,
     .rows = 19,
     .storage = kFp8},
    {.head_dim = 80,
     .tokens_per_block = 48,
     .window = 150,
     .first_position = 390,
     .rows = 9,
     .storage = kFp8},
    {.rows = 20, .has_sinks = true},
    {.group_size = 8, .window = 128, .first_position = 200, .rows = 9, .storage = kFp8, .has_sinks = true},
    {.rows = 140, .score_cap = 2},
    {.window = 70,
     .first_position = 200,
     .rows = 9,
     .query_amplitude = 60,
     .has_sinks = true,
     .score_cap = 30},
    {.head_dim = 512, .group_size = 8, .first_position = 130, .rows = 7},
    {.rows = 140, .storage = kNvfp4},
    {.head_dim = 16,
     .group_size = 1,
     .tokens_per_block = 256,
     .first_position = 511,
     .rows = 2,
     .storage = kNvfp4},
    {.head_dim = 80,
     .tokens_per_block = 48,
     .window = 150,
     .first_position = 390,
     .rows = 9,
     .storage = kNvfp4},
};

// Keys reach the top of FP8's range, and many values are subnormal.
constexpr float kKeyScale = 0.0023F;
constexpr float kValueScale = 21;

class AttentionTest : public KernelTest {
 protected:
  // Blocks are shuffled, and whatever the queries may not see is NaN or has no block.
  void MakeOperands(const Shape& shape) {
    shape_ = shape;
    const int length = shape.first_position + shape.rows;
    const int first_seen = FirstSeenAt(shape.first_position);
    block_table_.resize(CeilDiv(length, shape.tokens_per_block));
    std::iota(block_table_.begin(), block_table_.end(), 0);
    std::ranges::shuffle(block_table_, random_);
    std::fill_n(block_table_.begin(), first_seen / shape.tokens_per_block, -1'000'000);

    const ptrdiff_t block_stride = ptrdiff_t{3} * shape.tokens_per_block * shape.head_dim;
    pool_.assign(block_table_.size() * block_stride, 0xffff);  // NaN in every type.
    kv_ = {pool_.data(),   block_stride,  block_table_.data(), shape.tokens_per_block,
           shape.head_dim, shape.storage, kKeyScale,           kValueScale};
    for (int position = first_seen; position < length; ++position) {
      Store(position, Uniform(shape.head_dim), Uniform(shape.head_dim));
    }
    queries_ = Uniform(ptrdiff_t{num_queries()} * shape.head_dim, shape.query_amplitude);
    sinks_ = Uniform(shape.has_sinks ? shape.group_size : 0, 6);
  }

  void Store(int position, std::vector<float> key, std::vector<float> value) {
    if (shape_.storage == kNvfp4) {
      // With no norm, and no rotated values, it only stores.
      return kernels().rotate_and_store(
          {.key = key.data(), .value = value.data(), .position = position, .kv = kv_});
    }
    for (ptrdiff_t i = 0; i < shape_.head_dim; ++i) {
      if (shape_.storage == kFp8) {
        kv_.Key<Fp8>(position)[i * kAttentionWidth] = ToFp8(key[i] / kKeyScale);
        kv_.Value<Fp8>(position)[i] = ToFp8(value[i] / kValueScale);
      } else {
        kv_.Key<Bf16>(position)[i * kAttentionWidth] = ToBf16(key[i]);
        kv_.Value<Bf16>(position)[i] = ToBf16(value[i]);
      }
    }
  }

  static double Nvfp4At(const uint8_t* head, ptrdiff_t stride, ptrdiff_t i) {
    const uint8_t* run = head + i / 16 * 9 * stride;
    return kFp4Values[run[i % 8 * stride] >> (i % 16 / 8 * 4) & 15] * FromFp8(run[8 * stride]);
  }

  double KeyAt(int position, ptrdiff_t i) const {
    if (shape_.storage == kNvfp4)
      return kKeyScale * Nvfp4At(kv_.AsNvfp4Bytes().Key<uint8_t>(position), kAttentionWidth, i);
    return shape_.storage == kFp8 ? double{kKeyScale} * FromFp8(kv_.Key<Fp8>(position)[i * kAttentionWidth])
                                  : FromBf16(kv_.Key<Bf16>(position)[i * kAttentionWidth]);
  }

  double ValueAt(int position, ptrdiff_t i) const {
    if (shape_.storage == kNvfp4)
      return kValueScale * Nvfp4At(kv_.AsNvfp4Bytes().Value<uint8_t>(position), 1, i);
    return shape_.storage == kFp8 ? double{kValueScale} * FromFp8(kv_.Value<Fp8>(position)[i])
                                  : FromBf16(kv_.Value<Bf16>(position)[i]);
  }

  int num_queries() const { return shape_.rows * shape_.group_size; }
  float scale() const { return 1 / std::sqrt(static_cast<float>(shape_.head_dim)); }
  int FirstSeenAt(int position) const {
    return shape_.window > 0 ? std::max(0, position - shape_.window + 1) : 0;
  }

  std::vector<float> Attend(int queries_at_a_time) {
    std::vector<float> out(queries_.size(), NAN);
    std::vector<float> workspace(AttentionWorkspaceFloats(shape_.head_dim), NAN);
    const ptrdiff_t stride = ptrdiff_t{shape_.group_size} * shape_.head_dim;
    for (int first = 0; first <= num_queries(); first += queries_at_a_time) {
      kernels().attend({.queries = {queries_.data(), stride},
                        .group_size = shape_.group_size,
                        .first_position = shape_.first_position,
                        .first_query = first,
                        .num_queries = std::min(queries_at_a_time, num_queries() - first),
                        .window = shape_.window,
                        .scale = scale(),
                        .score_cap = shape_.score_cap,
                        .sinks = sinks_.empty() ? nullptr : sinks_.data(),
                        .kv = kv_,
                        .workspace = workspace.data(),
                        .out = {out.data(), stride}});
    }
    return out;
  }

  std::vector<double> Reference(int query) const {
    const float* q = queries_.data() + ptrdiff_t{query} * shape_.head_dim;
    const int position = shape_.first_position + query / shape_.group_size;
    std::vector<double> scores;
    for (int seen = FirstSeenAt(position); seen <= position; ++seen) {
      double dot = 0;
      for (ptrdiff_t i = 0; i < shape_.head_dim; ++i) dot += q[i] * KeyAt(seen, i);
      const double cap = shape_.score_cap;
      scores.push_back(cap > 0 ? cap * std::tanh(dot * scale() / cap) : dot * scale());
    }
    const double max_score = std::ranges::max(scores);
    double total = sinks_.empty() ? 0 : std::exp(sinks_[query % shape_.group_size] - max_score);
    for (double& score : scores) total += score = std::exp(score - max_score);

    std::vector<double> out(shape_.head_dim);
    for (int seen = 0; seen < std::ssize(scores); ++seen) {
      const double weight = scores[seen] / total;
      for (int i = 0; i < shape_.head_dim; ++i) out[i] += weight * ValueAt(FirstSeenAt(position) + seen, i);
    }
    return out;
  }

  Shape shape_;
  std::vector<int32_t> block_table_;
  std::vector<Bf16> pool_;
  PagedKv kv_;
  std::vector<float> queries_, sinks_;
};

TEST_P(AttentionTest, MatchesTheReference) {
  for (const Shape& shape : kShapes) {
    MakeOperands(shape);
    const std::vector<float> out = Attend(kMaxAttentionQueries);
    // Values are within 1, and a score's rounding error, which grows with the query, is a weight's relative
    // error.
    const double tolerance = 8 * shape.query_amplitude * kRoundoff;
    for (int query = 0; query < num_queries(); ++query) {
      const std::vector<double> expected = Reference(query);
      for (int i = 0; i < shape.head_dim; ++i) {
        ASSERT_NEAR(out[query * shape.head_dim + i], expected[i], tolerance)
            << "shape " << &shape - kShapes << ", query " << query << ", dimension " << i;
      }
    }
  }
}

TEST_P(AttentionTest, HasTheSameBitsHoweverQueriesAreGrouped) {
  for (const Shape& shape : kShapes) {
    MakeOperands(shape);
    const std::vector<float> expected = Attend(1);
    for (const int queries : {2, 3, 5, 6, 7, 13, kMaxAttentionQueries}) {
      EXPECT_TRUE(Attend(queries) == expected)
          << "shape " << &shape - kShapes << ", " << queries << " at a time";
    }
  }
}

TEST_P(AttentionTest, Nvfp4KeepsTheNearestValueThatItsRunsScaleAllows) {
  MakeOperands({.storage = kNvfp4});
  for (int trial = 0; trial < 100; ++trial) {
    const std::vector<float> values = Uniform(shape_.head_dim);
    Store(0, values, values);
    for (int i = 0; i < shape_.head_dim; ++i) {
      float largest = 0;
      for (int j = i - i % 16; j < i - i % 16 + 16; ++j) largest = std::max(largest, std::abs(values[j]));
      for (const auto& [stored, global] : {std::pair(KeyAt(0, i), kKeyScale), {ValueAt(0, i), kValueScale}}) {
        const double unit = double{global} * FromFp8(ToFp8(largest / 6 / global));
        for (const float code : kFp4Values)
          ASSERT_LE(std::abs(stored - values[i]), std::abs(code * unit - values[i]) + 1e-6);
      }
    }
  }
}

TEST(Fp4Test, TiesGoToTheEvenCode) {
  for (int code = 0; code < 7; ++code)
    EXPECT_EQ(ToFp4((kFp4Values[code] + kFp4Values[code + 1]) / 2), code + code % 2);
}

TEST_P(AttentionTest, ANanPositionReachesOnlyTheQueriesThatSeeIt) {
  constexpr int kPoisoned = 123;
  for (const KvStorage storage : {kBf16, kFp8, kNvfp4}) {
    const Shape shape{.group_size = 1, .window = 10, .first_position = 100, .rows = 48, .storage = storage};
    MakeOperands(shape);
    const std::vector<float> clean = Attend(kMaxAttentionQueries);
    const std::vector<float> nan(shape.head_dim, NAN);
    Store(kPoisoned, nan, nan);
    const std::vector<float> out = Attend(kMaxAttentionQueries);
    for (int i = 0; i < std::ssize(out); ++i) {
      const int position = shape.first_position + i / shape.head_dim;
      const bool sees_it = position >= kPoisoned && position < kPoisoned + shape.window;
      ASSERT_TRUE(sees_it ? std::isnan(out[i]) : out[i] == clean[i]) << "position " << position;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, AttentionTest, KernelTest::EveryTarget(),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace baton::cpu
