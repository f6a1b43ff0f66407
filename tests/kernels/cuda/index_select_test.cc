#include "kernels/cuda/index_select.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "base/numbers.h"
#include "tests/kernels/cuda/gpu_test.h"

namespace baton::cuda {
namespace {

constexpr int32_t kUntouched = -7;
constexpr int kTokensPerBlock = 16;

struct IndexShape {
  int heads, width, ratio, top_k;
  bool is_fp8, hides_first_position;
};

// Two sequences, of `kKeys` keys each, in shuffled blocks of a pool that is otherwise NaN.
class SelectRowsTest : public GpuTest, public testing::WithParamInterface<IndexShape> {
 protected:
  static constexpr int kKeys = 1203;

  struct Query {
    int sequence, position;
    std::vector<Bf16> values, weights;
  };

  void FillCache() {
    RowCache& cache = params_.keys.cache;
    cache = {.tokens_per_block = kTokensPerBlock,
             .ratio = shape_.ratio,
             .coding = shape_.is_fp8 ? RowCoding::kFloatScales : RowCoding::kBf16,
             .width = shape_.width,
             .codes = shape_.is_fp8 ? shape_.width : 0};
    cache.block_bytes = cache.rows_per_block() * (cache.row_stride() + cache.scale_bytes()) + 16;
    blocks_each_ = CeilDiv(kKeys, cache.rows_per_block());
    tables_.resize(size_t{2} * blocks_each_);
    std::iota(tables_.begin(), tables_.end(), 0);
    std::ranges::shuffle(tables_, random());
    std::vector<std::byte> pool(tables_.size() * cache.block_bytes, std::byte{0xff});
    for (int i = 0; i < 2 * kKeys; ++i) {
      const int key = i % kKeys;
      const int block = tables_[i / kKeys * blocks_each_ + key / cache.rows_per_block()];
      const int slot = key % cache.rows_per_block();
      std::byte* rows = &pool[block * cache.block_bytes];
      WriteKey(rows + int64_t{slot} * cache.row_stride(), rows + cache.ScalesOffset(slot));
    }
    cache.first = Upload(pool);
  }

  void WriteKey(std::byte* row, std::byte* scales) {
    if (!shape_.is_fp8) {
      const std::vector<Bf16> values = RandomValues(shape_.width);
      for (const Bf16 value : values) keys_.push_back(ToDouble(value));
      std::memcpy(row, values.data(), values.size() * sizeof(Bf16));
      return;
    }
    const float scale = std::uniform_real_distribution<float>(0.5F, 1)(random()) / 448;
    for (int i = 0; i < shape_.width; ++i) {
      const Fp8 code{static_cast<uint8_t>((0x7e - random()() % 40) | (random()() & 0x80))};
      keys_.push_back(ToDouble(code) * scale);
      row[i] = std::byte{code.bits};
    }
    std::memcpy(scales, &scale, sizeof(scale));
  }

  // Generated rows, and chunks that cross the first choice and the ends of tiles.
  std::vector<Query> MakeQueries() {
    std::vector<Query> queries;
    const auto add = [&](int sequence, int first, int count) {
      for (int position = first; position < first + count; ++position) {
        queries.push_back({sequence, position, RandomValues(static_cast<size_t>(shape_.heads) * shape_.width),
                           RandomValues(shape_.heads)});
      }
    };
    add(0, kKeys * shape_.ratio - 1, 1);
    add(1, 0, 3);
    add(0, shape_.top_k * shape_.ratio - 5, 15);
    add(1, 768 * shape_.ratio - 30, 70);
    add(0, 1000 * shape_.ratio, 2);
    return queries;
  }

  // Each of `queries` gets a table of its own unless it continues the one before, as spans do. The launch has
  // two more rows, of padding.
  std::vector<int32_t> Select(std::span<const Query> queries, int rows_at_a_time) {
    SelectRowsParams params = params_;
    params.heads = shape_.heads;
    params.weight_stride = RoundUp(shape_.heads, kChunkValues);
    params.rows = static_cast<int>(queries.size()) + 2;
    params.max_keys = kKeys;
    params.hides_first_position = shape_.hides_first_position;
    params.top_k = shape_.top_k;
    std::vector<Bf16> values, weights;
    std::vector<RowPlace> places;
    std::vector<int32_t> starts, tables;
    for (const Query& query : queries) {
      values.insert(values.end(), query.values.begin(), query.values.end());
      weights.insert(weights.end(), query.weights.begin(), query.weights.end());
      weights.resize(RoundUp<size_t>(weights.size(), kChunkValues), kNan);
      if (places.empty() || places.back().position + 1 != query.position) {
        const auto table =
            std::span(tables_).subspan(static_cast<size_t>(query.sequence) * blocks_each_, blocks_each_);
        tables.insert(tables.end(), table.begin(), table.end());
      }
      places.push_back({.position = query.position});
      starts.push_back(static_cast<int32_t>(tables.size()) - blocks_each_);
    }
    params.queries = Upload(values);
    params.head_weights = Upload(weights);
    params.places = UploadList(places);
    params.keys.block_tables = UploadList(tables);
    params.keys.table_starts = UploadList(starts);
    const size_t size = static_cast<size_t>(params.rows) * shape_.top_k;
    params.selection = Upload(std::vector(size, kUntouched));
    params.workspace_bytes = SelectionWorkspaceBytes(rows_at_a_time, kKeys);
    // As a score, this would win.
    params.workspace = Upload(std::vector(params.workspace_bytes, std::byte{0x7f}));
    EXPECT_EQ(LaunchSelectRows(params, stream()), cudaSuccess);
    std::vector<int32_t> selection = Download(params.selection, size);
    EXPECT_EQ(std::ranges::count(selection, kUntouched), 2 * shape_.top_k);
    selection.resize(queries.size() * shape_.top_k);
    return selection;
  }

  double Score(const Query& query, int key) const {
    const double* values = &keys_[static_cast<size_t>(query.sequence * kKeys + key) * shape_.width];
    double score = 0;
    for (int head = 0; head < shape_.heads; ++head) {
      double product = 0;
      for (int i = 0; i < shape_.width; ++i)
        product += values[i] * ToDouble(query.values[head * shape_.width + i]);
      score += ToDouble(query.weights[head]) * std::max(product, 0.0);
    }
    return score;
  }

  void ExpectBest(const Query& query, std::span<const int32_t> chosen) const {
    const int first = shape_.hides_first_position && query.position > 0 ? 1 : 0;
    const int end = (query.position + 1) / shape_.ratio;
    double worst_chosen = std::numeric_limits<double>::infinity();
    double best_left = -worst_chosen;
    int found = 0;
    for (int key = first; key < end; ++key) {
      if (found < shape_.top_k && chosen[found] == key) {
        worst_chosen = std::min(worst_chosen, Score(query, key));
        ++found;
      } else {
        best_left = std::max(best_left, Score(query, key));
      }
    }
    ASSERT_EQ(found, std::clamp(end - first, 0, shape_.top_k)) << query.position;
    ASSERT_EQ(std::ranges::count(chosen, -1), shape_.top_k - found) << query.position;
    // Each head has 8 steps and an addition in fp32, with sums below 64: so a score errs by less than this.
    const double rounding = shape_.heads * 9 * 0x1p-18;
    ASSERT_GE(worst_chosen, best_left - 2 * rounding) << query.position;
  }

  void SetUp() override {
    GpuTest::SetUp();
    if (!stream().is_hopper) GTEST_SKIP() << "the indexer needs Hopper";
    FillCache();
  }

  IndexShape shape_ = GetParam();
  SelectRowsParams params_;
  int blocks_each_ = 0;
  std::vector<int32_t> tables_;
  std::vector<double> keys_;
};

TEST_P(SelectRowsTest, ChoosesTheBestUpToRounding) {
  const std::vector<Query> queries = MakeQueries();
  const std::vector<int32_t> selection = Select(queries, 128);
  for (size_t row = 0; row < queries.size(); row += row < 20 ? 1 : 5)
    ExpectBest(queries[row], std::span(selection).subspan(row * shape_.top_k, shape_.top_k));
}

TEST_P(SelectRowsTest, ChoosesTheSameInAnyBatch) {
  const std::vector<Query> queries = MakeQueries();
  const std::vector<int32_t> all = Select(queries, 128);
  EXPECT_TRUE(Select(queries, 1) == all);
  UseMultiprocessors(2);
  EXPECT_TRUE(Select(queries, 40) == all);

  // Backwards, every row is a run of its own.
  const std::vector<int32_t> backwards = Select(std::vector(queries.rbegin(), queries.rend()), 128);
  for (ptrdiff_t at = 0; at < std::ssize(all); at += shape_.top_k)
    EXPECT_TRUE(std::equal(backwards.end() - at - shape_.top_k, backwards.end() - at, all.begin() + at))
        << at;
}

INSTANTIATE_TEST_SUITE_P(Shapes, SelectRowsTest,
                         testing::Values(IndexShape{64, 128, 1, 512, false, false},
                                         IndexShape{64, 128, 4, 512, true, false},
                                         IndexShape{18, 32, 1, 12, true, true},
                                         IndexShape{18, 48, 4, 100, false, true}));

}  // namespace
}  // namespace baton::cuda
