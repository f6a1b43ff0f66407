// Latent attention, over shuffled blocks in which everything that a step may not read is NaN.
#include "kernels/cuda/latent_attention.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

#include "base/numbers.h"
#include "tests/kernels/cuda/gpu_test.h"

namespace baton::cuda {
namespace {

struct Setting {
  LatentShape shape;
  int block_tokens = 0;
  bool is_fp8 = false;
  bool hides_first_position = false;
  bool is_portable = false;
};

// The last `rows` of the first `length` positions.
struct Tail {
  int length = 0;
  int rows = 1;
};

// With no queue, the rows are a prompt's.
struct Splitting {
  int num_queues = 0;
  int max_partials = 0;
};

constexpr Splitting kPrompt{};
constexpr Splitting kNoSplits{2, 0};
constexpr Splitting kSomeSplits{7, 400};
constexpr Splitting kEverySplit{64, 4096};

constexpr int kLength = 3200;  // More than three of the longest pieces.
constexpr int kLayers = 2;     // The second is the one in use.

// Every span is a prefix of one sequence, in blocks of its own.
class LatentAttentionTest : public GpuTest, public testing::WithParamInterface<Setting> {
 protected:
  static const LatentShape& shape() { return GetParam().shape; }
  static ptrdiff_t width() { return shape().width(); }
  static ptrdiff_t row_values() { return shape().num_heads * width(); }
  static float scale() { return 1 / std::sqrt(static_cast<float>(width())); }

  // Scores spread over several units, so that a few keys dominate and a missed one shows. Some keys are 16
  // times as large, which makes the softmax change its base.
  void SetUp() override {
    GpuTest::SetUp();
    queries_ = RandomValues(kDistinctQueries * row_values(), 3);
    codes_.resize(kLength * width());
    keys_.resize(codes_.size());
    for (size_t i = 0; i < codes_.size(); ++i) {
      const uint32_t exponent = 5 + random()() % 3 + (i / width() % 900 == 700 ? 4 : 0);
      codes_[i].bits = (random()() & 0x87) | exponent << 3;
      keys_[i].bits = std::bit_cast<uint32_t>(static_cast<float>(ToDouble(codes_[i]))) >> 16;
    }
  }

  // One launch. Returns the output of each row and head, in order.
  std::vector<Bf16> Attend(const std::vector<Tail>& tails, Splitting splitting) {
    std::vector<AttentionSpan> spans;
    LatentWork work{.attention = Stage(tails, spans)};
    Stream chosen = stream();
    chosen.is_hopper &= !GetParam().is_portable;
    if (splitting.num_queues == 0) {
      const std::vector<QueryGroup> groups =
          PlanPrefill(spans, shape().num_heads, kNoWindow, kLatentGroupQueries);
      work.prefill = {Upload(groups), static_cast<int>(groups.size())};
      chosen.multiprocessors = 5;
    } else {
      DecodeResources resources = LatentDecodeResources(shape(), chosen);
      resources.num_queues = splitting.num_queues;
      resources.max_partials = std::min(resources.max_partials, splitting.max_partials);
      const DecodePlan plan = PlanDecode(spans, shape().AsHeads(), kNoWindow, resources);
      work.decode = {resources.num_queues, UploadList(plan.queue_starts), UploadList(plan.tasks),
                     UploadList(plan.merges), Upload(std::vector(LatentWorkspaceFloats(resources), NAN))};
    }
    EXPECT_EQ(LaunchLatentAttention(work, chosen), cudaSuccess);

    const std::vector<Bf16> all = Download(work.attention.queries, work.attention.rows * row_values());
    EXPECT_EQ(std::count(all.end() - row_values(), all.end(), kNan), row_values()) << "wrote to padding";
    std::vector<Bf16> out;
    for (auto head = all.begin(); head < all.end() - row_values(); head += width())
      out.insert(out.end(), head, head + shape().rank);
    return out;
  }

  // The weights are rounded to bf16, and so is the result.
  void ExpectReference(const Bf16* out, int position, int head) {
    const Bf16* query = QueriesAt(position) + head * width();
    std::vector<double> sums(shape().rank);
    std::vector<double> magnitudes(shape().rank);
    double total = 0;
    for (int key = GetParam().hides_first_position && position > 0 ? 1 : 0; key <= position; ++key) {
      const Bf16* row = &keys_[key * width()];
      double score = 0;
      for (int i = 0; i < width(); ++i) score += ToDouble(query[i]) * ToDouble(row[i]);
      const double weight = std::exp(score * scale());
      total += weight;
      for (int i = 0; i < shape().rank; ++i) {
        sums[i] += weight * ToDouble(row[i]);
        magnitudes[i] += weight * std::abs(ToDouble(row[i]));
      }
    }
    for (int i = 0; i < shape().rank; ++i) {
      ASSERT_TRUE(IsClose(ToDouble(out[i]), sums[i] / total,
                          kBf16Rounding * (std::abs(sums[i]) + magnitudes[i]) / total + 1e-5))
          << "position " << position << ", head " << head << ", column " << i;
    }
  }

 private:
  static constexpr int kDistinctQueries = 11;

  const Bf16* QueriesAt(int position) const { return &queries_[position % kDistinctQueries * row_values()]; }

  template <typename Value>
  void* UploadPool(const std::vector<Value>& rows, Value nan, const std::vector<AttentionSpan>& spans,
                   const std::vector<int32_t>& blocks, const LatentCache& cache) {
    std::vector<Value> pool(blocks.size() * cache.block_stride * width(), nan);
    const ptrdiff_t layer_start = (kLayers - 1) * width() * cache.tokens_per_block;
    for (const AttentionSpan& span : spans) {
      for (int position = 0; position < span.first_position + span.num_rows; ++position) {
        const int row = cache.RowOf(blocks[span.table_start + position / cache.tokens_per_block], position);
        std::copy_n(&rows[position * width()], width(), &pool[layer_start + row * width()]);
      }
    }
    return Upload(pool) + layer_start;
  }

  // The queries end in a row of padding.
  LatentAttentionParams Stage(const std::vector<Tail>& tails, std::vector<AttentionSpan>& spans) {
    const int block_tokens = GetParam().block_tokens;
    std::vector<Bf16> queries;
    int rows = 0;
    int num_blocks = 0;
    for (const Tail& tail : tails) {
      spans.push_back({rows, tail.rows, tail.length - tail.rows, num_blocks});
      rows += tail.rows;
      num_blocks += CeilDiv(tail.length, block_tokens);
      for (int position = tail.length - tail.rows; position < tail.length; ++position)
        queries.insert(queries.end(), QueriesAt(position), QueriesAt(position) + row_values());
    }
    queries.insert(queries.end(), row_values(), kNan);
    std::vector<int32_t> blocks(num_blocks);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::ranges::shuffle(blocks, random());

    LatentCache cache{nullptr, kLayers * block_tokens, block_tokens, GetParam().is_fp8};
    cache.data = cache.is_fp8 ? UploadPool(codes_, Fp8{0x7f}, spans, blocks, cache)
                              : UploadPool(keys_, kNan, spans, blocks, cache);
    return {Upload(queries),
            rows + 1,
            shape(),
            cache,
            UploadList(blocks),
            scale(),
            GetParam().hides_first_position};
  }

  std::vector<Bf16> queries_;
  std::vector<Fp8> codes_;
  std::vector<Bf16> keys_;  // The same values.
};

TEST_P(LatentAttentionTest, MatchesTheReference) {
  const std::vector<Tail> tails = {{3, 3}, {66, 4}, {128, 1}, {1026, 3}, {kLength - 7, 1}};
  const int heads = shape().num_heads;
  for (const Splitting splitting : {kPrompt, kSomeSplits}) {
    const std::vector<Bf16> out = Attend(tails, splitting);
    const Bf16* row = out.data();
    for (const Tail& tail : tails) {
      for (int position = tail.length - tail.rows; position < tail.length; ++position) {
        // Later positions take longer, so they check fewer of the heads.
        for (int head = heads - 1; head >= 0; head -= position < 200 ? 1 : 27)
          ASSERT_NO_FATAL_FAILURE(ExpectReference(row + ptrdiff_t{head} * shape().rank, position, head));
        row += ptrdiff_t{heads} * shape().rank;
      }
    }
  }
}

// The rows lie on both sides of the end of a tile, and of a piece.
TEST_P(LatentAttentionTest, BitsDependOnNeitherNeighboursNorSplits) {
  constexpr int kEnd = 3074;
  constexpr int kRows = 5;
  std::vector<Tail> apart;
  for (int row = kRows - 1; row >= 0; --row) apart.push_back({kEnd - row});
  const auto expect_ending = [&](const std::vector<Bf16>& out, const std::vector<Bf16>& expected) {
    EXPECT_TRUE(std::equal(expected.rbegin(), expected.rend(), out.rbegin()));
  };

  const std::vector<Bf16> generated = Attend(apart, kNoSplits);
  for (const Splitting splitting : {kNoSplits, kSomeSplits, kEverySplit}) {
    SCOPED_TRACE(splitting.num_queues);
    expect_ending(Attend({{kEnd, kRows}}, splitting), generated);
    expect_ending(Attend({{70, 2}, {1500, 1}, {kEnd, kRows + 2}}, splitting), generated);
  }
  expect_ending(Attend({{70, 70}, {kEnd, kRows + 6}}, kPrompt), Attend(apart, kPrompt));
}

INSTANTIATE_TEST_SUITE_P(Settings, LatentAttentionTest,
                         testing::Values(Setting{{16, 512, 64}, 64}, Setting{{128, 512, 64}, 16, false, true},
                                         Setting{{40, 512, 64}, 48, true, true},
                                         Setting{{5, 512, 64}, 128, true},
                                         Setting{{20, 512, 64}, 32, false, false, true},
                                         Setting{{3, 64, 16}, 16, true, true}));

}  // namespace
}  // namespace baton::cuda
