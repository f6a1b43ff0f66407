// The attention kernels, over shuffled blocks in which everything that a step may not read is NaN.
#include "kernels/cuda/attention.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "base/numbers.h"
#include "kernels/bf16.h"
#include "kernels/cuda/attention_plan.h"
#include "kernels/nvfp4.h"
#include "tests/kernels/cuda/attention_pools.h"
#include "tests/kernels/cuda/gpu_test.h"

namespace baton::cuda {
namespace {

using enum KvFormat;

struct Shape {
  HeadShape heads;
  int block_tokens = 0;
  int window = kNoWindow;
  KvFormat format = kBf16;
  bool has_sinks = false;
  bool hides_first_position = false;
  float score_cap = 0;
};

// Powers of two, so that a quantised cache's values are bf16 values too.
constexpr float kKeyScale = 0.25;
constexpr float kValueScale = 2;

// Positions `first` to `end - 1` of a sequence.
struct Range {
  int sequence = 0;
  int first = 0;
  int end = 0;
};

enum class Kernel : uint8_t { kPrefill, kPortablePrefill, kDecode };
constexpr std::array kKernels = {Kernel::kPrefill, Kernel::kPortablePrefill, Kernel::kDecode};

constexpr DecodeResources kNoSplits{.num_queues = 3, .max_partials = 0};
constexpr DecodeResources kSomeSplits{.num_queues = 5, .max_partials = 64};
constexpr DecodeResources kEverySplit{.num_queues = 48, .max_partials = 1024};

// Keeps three bits of the fraction, and nothing so small that either scale would make it lose more.
Bf16 RoundedForFp8(Bf16 value) {
  return {static_cast<uint16_t>(std::abs(ToDouble(value)) < kValueScale / 64 ? 0 : value.bits & 0xfff0)};
}

// A run of codes times a scale of four bits. One of them is the largest, so that the scale is found again.
void MakeNvfp4Run(std::mt19937& random, Bf16* run) {
  const float scale = static_cast<float>(8 + random() % 8) / (random() % 2 == 0 ? 32 : 64);
  for (int i = 0; i < kNvfp4RunValues; ++i) run[i].bits = cpu::ToBf16(scale * kFp4Values[random() % 16]);
  run[random() % kNvfp4RunValues].bits = cpu::ToBf16(scale * kFp4Values[7 + random() % 2 * 8]);
}

class AttentionTest : public GpuTest, public testing::WithParamInterface<Shape> {
 protected:
  static const HeadShape& heads() { return GetParam().heads; }
  static int out_width() { return heads().num_heads * heads().head_dim; }
  static float scale() { return 1 / std::sqrt(static_cast<float>(heads().head_dim)); }
  static int FirstVisible(int position) { return std::max(0, position - GetParam().window + 1); }

  // Scores spread over several units, so that a few keys dominate and a missed one shows.
  int NewSequence(int length) {
    sequences_.push_back(RandomValues(size_t{1} * length * heads().qkv_width(), 2.5F));
    std::vector<Bf16>& values = sequences_.back();
    if (GetParam().format == kFp8) std::ranges::transform(values, values.begin(), RoundedForFp8);
    if (GetParam().format == kNvfp4) {
      for (size_t i = 0; i < values.size(); i += kNvfp4RunValues) MakeNvfp4Run(random(), &values[i]);
    }
    return static_cast<int>(sequences_.size()) - 1;
  }

  // Doubles the keys every 300 positions.
  void GrowKeys(int sequence, int length) {
    constexpr int kOneDoubling = 1 << 7;
    for (int position = 0; position < length; ++position) {
      Bf16* keys = &sequences_[sequence][position * heads().qkv_width() + out_width()];
      for (int i = 0; i < heads().num_kv_heads * heads().head_dim; ++i) {
        if (keys[i].bits != 0) keys[i].bits += position / 300 * kOneDoubling;
      }
    }
  }

  // Those of the first position.
  std::span<Bf16> ValuesOf(int sequence) {
    const int width = heads().num_kv_heads * heads().head_dim;
    return std::span(sequences_[sequence]).subspan(out_width() + width, width);
  }

  // One launch, from a new pool. Returns the output rows of `ranges`, in order.
  std::vector<Bf16> Attend(Kernel kernel, const std::vector<Range>& ranges,
                           DecodeResources resources = kSomeSplits) {
    std::vector<AttentionSpan> spans;
    const AttentionParams params = Stage(ranges, spans);
    if (kernel != Kernel::kDecode) {
      const std::vector<QueryGroup> groups = PlanPrefill(spans, heads(), params.window);
      const auto launch =
          kernel == Kernel::kPrefill ? LaunchPrefillAttention : LaunchPortablePrefillAttention;
      EXPECT_EQ(launch({params, Upload(groups), static_cast<int>(groups.size())}, stream()), cudaSuccess);
    } else {
      resources.group_queries = DecodeGroupQueries(heads().head_dim);
      resources.folds_are_wide = true;
      const DecodePlan plan = PlanDecode(spans, heads(), params.window, resources);
      const int floats = resources.max_partials * heads().num_kv_heads * PartialFloats(heads().head_dim);
      EXPECT_EQ(LaunchDecodeAttention(
                    {params, resources.num_queues, UploadList(plan.queue_starts), UploadList(plan.tasks),
                     UploadList(plan.merges), Upload(std::vector(floats, NAN)),
                     spans.back().first_row + spans.back().num_rows},
                    stream()),
                cudaSuccess);
    }
    const size_t size = size_t{1} * (spans.back().first_row + spans.back().num_rows) * out_width();
    std::vector<Bf16> out = Download(params.out, size + out_width());
    EXPECT_EQ(std::count(out.end() - out_width(), out.end(), kNan), out_width()) << "wrote past the last row";
    out.resize(size);
    return out;
  }

  static std::vector<Bf16> Rows(const std::vector<Bf16>& out, int first, int count) {
    return {out.begin() + int64_t{first} * out_width(), out.begin() + int64_t{first + count} * out_width()};
  }

  void ExpectReference(const std::vector<Bf16>& row, int sequence, int position) {
    for (int head = 0; head < heads().num_heads; ++head) {
      const int kv_head = head / heads().heads_per_kv();
      const int dim = heads().head_dim;
      const Bf16* query = HeadAt(sequence, position, head);
      std::vector<double> sums(dim);
      std::vector<double> magnitudes(dim);
      double total = GetParam().has_sinks ? std::exp(double{sinks_[head]}) : 0;
      const int hidden = GetParam().hides_first_position && position > 0 ? 1 : 0;
      for (int earlier = std::max(hidden, FirstVisible(position)); earlier <= position; ++earlier) {
        const Bf16* key = HeadAt(sequence, earlier, heads().num_heads + kv_head);
        const Bf16* value = HeadAt(sequence, earlier, heads().num_heads + heads().num_kv_heads + kv_head);
        double score = 0;
        for (int i = 0; i < dim; ++i) score += ToDouble(query[i]) * ToDouble(key[i]);
        const double cap = GetParam().score_cap;
        const double weight = std::exp(cap > 0 ? cap * std::tanh(score * scale() / cap) : score * scale());
        total += weight;
        for (int i = 0; i < dim; ++i) {
          sums[i] += weight * ToDouble(value[i]);
          magnitudes[i] += weight * std::abs(ToDouble(value[i]));
        }
      }
      for (int i = 0; i < dim; ++i) {
        // Each weight is rounded to bf16, and so is the result.
        const double tolerance = kBf16Rounding * (magnitudes[i] + std::abs(sums[i])) / total;
        ASSERT_TRUE(IsClose(ToDouble(row[head * dim + i]), sums[i] / total, tolerance))
            << "position " << position << ", head " << head << ", column " << i;
      }
    }
  }

 private:
  const Bf16* HeadAt(int sequence, int position, int head) const {
    return &sequences_[sequence][position * heads().qkv_width() + head * heads().head_dim];
  }

  AttentionParams Stage(const std::vector<Range>& ranges, std::vector<AttentionSpan>& spans) {
    const int block_tokens = GetParam().block_tokens;
    std::vector<int32_t> tables;  // Blocks before the window are gone.
    for (const Range& range : ranges) {
      for (int block = 0; block < CeilDiv(range.end, block_tokens); ++block)
        tables.push_back(block < FirstVisible(range.first) / block_tokens ? -1 : 0);
    }
    const int64_t num_blocks = 1 + std::ranges::count(tables, 0);
    std::vector<int32_t> blocks(num_blocks);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::ranges::shuffle(blocks, random());
    for (int next = 0; int32_t& block : tables) block = block < 0 ? block : blocks[next++];

    const int64_t head_stride = int64_t{2} * block_tokens * heads().head_dim;
    std::vector pool(num_blocks * heads().num_kv_heads * head_stride, kNan);
    LayerCache cache{pool.data(), heads().num_kv_heads * head_stride, head_stride, block_tokens};
    std::vector<Bf16> qkv;
    int rows = 0;
    int table_start = 0;
    for (const Range& range : ranges) {
      spans.push_back({rows, range.end - range.first, range.first, table_start});
      qkv.insert(qkv.end(), HeadAt(range.sequence, range.first, 0),
                 HeadAt(range.sequence, range.end - 1, 0) + heads().qkv_width());
      FillCache(range, std::span(tables).subspan(table_start), cache);
      rows += range.end - range.first;
      table_start += CeilDiv(range.end, block_tokens);
    }
    cache.data = Upload(pool);
    cache.format = GetParam().format;
    if (cache.is_quantized()) {
      cache.key_scale = kKeyScale;
      cache.value_scale = kValueScale;
      cache.data = Upload(QuantizePool(pool, cache, heads().head_dim));
    }
    return {Upload(qkv),
            Poisoned(size_t{1} * (rows + 1) * out_width()),
            heads(),
            cache,
            UploadList(tables),
            scale(),
            GetParam().window,
            GetParam().hides_first_position,
            GetParam().score_cap,
            GetParam().has_sinks ? Upload(sinks_) : nullptr};
  }

  void FillCache(const Range& range, std::span<const int32_t> table, const LayerCache& cache) const {
    const auto [num_heads, num_kv_heads, dim] = heads();
    const int block_tokens = cache.tokens_per_block;
    for (int position = FirstVisible(range.first); position < range.end; ++position) {
      for (int head = 0; head < 2 * num_kv_heads; ++head) {
        const int row = position % block_tokens + head / num_kv_heads * block_tokens;
        std::copy_n(
            HeadAt(range.sequence, position, num_heads + head), dim,
            cache.Keys<Bf16>(table[position / block_tokens], head % num_kv_heads) + int64_t{row} * dim);
      }
    }
  }

  std::vector<std::vector<Bf16>> sequences_;  // [position][queries, keys, values]
  std::vector<float> sinks_ = {5.5F, -3, 7.25F, 0, 2.1F, 9};
};

TEST_P(AttentionTest, EveryKernelMatchesTheReference) {
  const int first = NewSequence(130);
  const int second = NewSequence(400);
  for (const Kernel kernel : kKernels) {
    const std::vector<Bf16> out = Attend(kernel, {{first, 0, 130}, {second, 381, 400}});
    for (const int position : {0, 1, 15, 16, 42, 63, 64, 100, 127, 128, 129}) {
      ExpectReference(Rows(out, position, 1), first, position);
    }
    for (const int position : {381, 384, 399})
      ExpectReference(Rows(out, 130 + position - 381, 1), second, position);
  }
}

TEST_P(AttentionTest, ARowsBitsDependOnNeitherItsChunkNorItsNeighbours) {
  const int sequence = NewSequence(300);
  const int other = NewSequence(90);
  for (const Kernel kernel : kKernels) {
    const std::vector<Bf16> whole = Attend(kernel, {{sequence, 0, 300}});
    EXPECT_TRUE(std::ranges::all_of(whole, [](Bf16 value) { return std::isfinite(ToDouble(value)); }));

    std::vector<Range> chunks = {{other, 83, 90}};
    for (const int end : {1, 38, 63, 64, 65, 127, 129, 255, 256, 257, 299, 300}) {
      chunks.push_back({sequence, chunks.size() == 1 ? 0 : chunks.back().end, end});
    }
    EXPECT_TRUE(Rows(Attend(kernel, chunks), 7, 300) == whole);
  }
}

// Each tile's largest score leads all before it by so much that the sums must shrink, or by so little that
// they need not. The rows are many, so that one thread block takes several groups in turn.
TEST_P(AttentionTest, PrefillFollowsScoresThatKeepGrowing) {
  constexpr int kLength = 1500;
  const int sequence = NewSequence(kLength);
  GrowKeys(sequence, kLength);
  UseMultiprocessors(3);
  for (const Kernel kernel : {Kernel::kPrefill, Kernel::kPortablePrefill}) {
    const std::vector<Bf16> whole = Attend(kernel, {{sequence, 0, kLength}});
    for (const int position : {255, 256, 700, 1023, kLength - 1}) {
      ExpectReference(Rows(whole, position, 1), sequence, position);
    }
    EXPECT_TRUE(Attend(kernel, {{sequence, 0, 777}, {sequence, 777, kLength}}) == whole);
  }
}

// Past 1,024 positions, pieces are longer.
TEST_P(AttentionTest, DecodeGivesTheSameBitsHoweverItIsSplit) {
  constexpr int kLength = 4610;
  const int sequence = NewSequence(kLength);
  const std::vector<Bf16> unsplit = Attend(Kernel::kDecode, {{sequence, kLength - 5, kLength}}, kNoSplits);
  ExpectReference(Rows(unsplit, 4, 1), sequence, kLength - 1);

  for (const DecodeResources& resources : {kSomeSplits, kEverySplit}) {
    EXPECT_TRUE(Attend(Kernel::kDecode, {{sequence, kLength - 5, kLength}}, resources) == unsplit);
    const std::vector<Bf16> batch =
        Attend(Kernel::kDecode, {{sequence, 700, 701}, {sequence, kLength - 4, kLength - 3}}, resources);
    EXPECT_TRUE(Rows(batch, 1, 1) == Rows(unsplit, 1, 1));
  }
  // The merge then gives a thread more columns.
  UseMultiprocessors(1);
  EXPECT_TRUE(Attend(Kernel::kDecode, {{sequence, kLength - 5, kLength}}, kEverySplit) == unsplit);
}

using Nvfp4AttentionTest = AttentionTest;

// A lone key has all of the weight, so the result is its value.
TEST_P(Nvfp4AttentionTest, EveryCodeUnderEveryScaleIsWidenedExactly) {
  constexpr int kScales = 126;  // The positive ones, from the subnormal up.
  std::vector<Range> ranges;
  std::vector<Bf16> expected;
  std::vector<float> codes(kFp4Values.begin(), kFp4Values.end());
  for (int first_scale = 0; first_scale < kScales; ++first_scale) {
    ranges.push_back({NewSequence(1), 0, 1});
    const std::span<Bf16> values = ValuesOf(ranges.back().sequence);
    for (size_t i = 0; i < values.size(); ++i) {
      if (i % kNvfp4RunValues == 0) std::ranges::shuffle(codes, random());
      const float scale =
          cpu::FromFp8(static_cast<uint8_t>(1 + (first_scale + i / kNvfp4RunValues) % kScales));
      values[i].bits = cpu::ToBf16(codes[i % kNvfp4RunValues] * scale * kValueScale);
    }
    expected.insert(expected.end(), values.begin(), values.end());
  }
  const auto is_equal = [](Bf16 a, Bf16 b) { return ToDouble(a) == ToDouble(b); };  // Zeros have two signs.
  for (const Kernel kernel : kKernels)
    EXPECT_TRUE(std::ranges::equal(Attend(kernel, ranges), expected, is_equal));
}

INSTANTIATE_TEST_SUITE_P(Shapes, Nvfp4AttentionTest,
                         testing::Values(Shape{{2, 2, 64}, 16, kNoWindow, kNvfp4},
                                         Shape{{2, 2, 128}, 16, kNoWindow, kNvfp4},
                                         Shape{{1, 1, 256}, 32, kNoWindow, kNvfp4},
                                         Shape{{1, 1, 512}, 16, kNoWindow, kNvfp4}));

INSTANTIATE_TEST_SUITE_P(Shapes, AttentionTest,
                         testing::Values(Shape{{8, 2, 128}, 64}, Shape{{3, 1, 64}, 16}, Shape{{7, 1, 32}, 48},
                                         Shape{{2, 2, 96}, 128}, Shape{{2, 1, 256}, 32},
                                         Shape{{20, 1, 32}, 64}, Shape{{4, 1, 128}, 16, 37},
                                         Shape{{6, 2, 64}, 64, 700}, Shape{{1, 1, 64}, 32, 1},
                                         Shape{{7, 1, 128}, 48, 300}, Shape{{2, 2, 64}, 256}));

INSTANTIATE_TEST_SUITE_P(OtherHeads, AttentionTest,
                         testing::Values(Shape{{3, 1, 80}, 48}, Shape{{4, 2, 112}, 16, 300},
                                         Shape{{2, 1, 16}, 32}, Shape{{1, 1, 192}, 64, 37},
                                         Shape{{5, 1, 256}, 64, 300}, Shape{{4, 1, 512}, 48, 700}));

INSTANTIATE_TEST_SUITE_P(
    Quantised, AttentionTest,
    testing::Values(Shape{{8, 2, 128}, 64, kNoWindow, kFp8}, Shape{{3, 1, 64}, 16, 300, kFp8},
                    Shape{{7, 1, 32}, 48, 37, kFp8}, Shape{{2, 2, 96}, 128, kNoWindow, kFp8},
                    Shape{{2, 1, 256}, 32, kNoWindow, kFp8}, Shape{{2, 1, 256}, 32, 700, kFp8},
                    Shape{{7, 1, 128}, 48, 37, kFp8}, Shape{{2, 1, 112}, 16, 300, kFp8},
                    Shape{{2, 1, 512}, 32, 300, kFp8}, Shape{{4, 2, 128}, 64, 700, kNvfp4},
                    Shape{{3, 1, 64}, 16, 300, kNvfp4}, Shape{{7, 1, 32}, 48, 37, kNvfp4},
                    Shape{{2, 1, 80}, 32, 700, kNvfp4}, Shape{{2, 1, 512}, 16, 300, kNvfp4},
                    Shape{{7, 1, 128}, 48, 37, kNvfp4}, Shape{{5, 1, 256}, 32, kNoWindow, kNvfp4}));

INSTANTIATE_TEST_SUITE_P(
    Scores, AttentionTest,
    testing::Values(Shape{.heads = {6, 2, 64}, .block_tokens = 64, .window = 128, .has_sinks = true},
                    Shape{.heads = {4, 1, 32}, .block_tokens = 16, .has_sinks = true, .score_cap = 2},
                    Shape{.heads = {4, 1, 128}, .block_tokens = 64, .hides_first_position = true},
                    Shape{
                        .heads = {2, 1, 32}, .block_tokens = 16, .window = 50, .hides_first_position = true},
                    Shape{.heads = {2, 1, 128}, .block_tokens = 32, .format = kFp8, .score_cap = 3},
                    Shape{.heads = {2, 1, 128}, .block_tokens = 16, .format = kNvfp4, .score_cap = 3},
                    Shape{.heads = {2, 1, 64}, .block_tokens = 32, .score_cap = 50}));

}  // namespace
}  // namespace baton::cuda
