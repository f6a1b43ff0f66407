#include "kernels/cuda/sparse_attention.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "kernels/bf16.h"
#include "tests/kernels/cuda/row_pool.h"

namespace baton::cuda {
namespace {

using enum RowShape::Coding;

struct Case {
  std::string name;
  RowShape far;  // A ratio of 0 for none. The near rows are kept likewise.
  int value_width = 0;
  int heads = 0;
  int top_k = 0;   // 0 for no selection.
  int window = 0;  // 0 for no near rows, and no sinks.
  bool hides_first_position = false;
  int tokens_per_block = 64;
};

constexpr int kPositions = 2200;

// Their lists end on and beside the ends of tiles and pieces.
constexpr int kQueryPositions[] = {0,   1,   2,   3,   20,   63,   64,   127, 128,
                                   129, 256, 511, 700, 1023, 1025, 2047, 2199};

struct Query {
  Token token;
  std::vector<int32_t> selection;
  std::vector<Bf16> values;
};

using Launcher = cudaError_t (*)(const SparseAttentionParams&, Stream);
using Outputs = std::vector<std::vector<Bf16>>;

class SparseAttentionTest : public RowPoolTest, public testing::WithParamInterface<Case> {
 protected:
  void SetUp() override {
    RowPoolTest::SetUp();
    if (IsSkipped()) return;
    RowShape near = case_.far;
    near.ratio = 1;
    if (case_.far.ratio > 0) far_ = NewRows(case_.far);
    if (case_.window > 0) near_ = NewRows(near);
    for (int head = 0; case_.window > 0 && head < case_.heads; ++head)
      sinks_.push_back(static_cast<float>(head % 11 - 2));
    for (const int position : kQueryPositions)
      queries_.push_back(NewQuery({position % RowPool::kSequences, position}));
    workspace_ = Upload(std::vector(SparseWorkspaceFloats(stream()) + 1, NAN));
  }

  // A step of `queries`, and of padding rows, which must be left alone.
  Outputs Attend(std::span<const Query> queries, size_t generated_rows,
                 Launcher launch = LaunchSparseAttention, int padding_rows = 0) {
    std::vector<Token> tokens;
    std::vector<int32_t> selection;
    std::vector<Bf16> values;
    for (const Query& query : queries) {
      tokens.push_back(query.token);
      selection.insert(selection.end(), query.selection.begin(), query.selection.end());
      values.insert(values.end(), query.values.begin(), query.values.end());
    }
    const size_t row_values = queries[0].values.size();
    values.resize(values.size() + padding_rows * row_values, Bf16{0x1234});
    const auto tables = [&](const std::optional<Rows>& rows) {
      return rows ? UploadTables(rows->pool, rows->bytes, tokens) : PagedRows{};
    };
    Bf16* const in_place = Upload(values);
    const SparseAttentionParams params{.queries = in_place,
                                       .out = in_place,
                                       .rows = static_cast<int>(queries.size()) + padding_rows,
                                       .generated_rows = static_cast<int>(generated_rows),
                                       .places = UploadPlaces((far_ ? far_ : near_)->pool, tokens),
                                       .heads = case_.heads,
                                       .value_width = case_.value_width,
                                       .scale = Scale(),
                                       .sinks = sinks_.empty() ? nullptr : Upload(sinks_),
                                       .far = tables(far_),
                                       .near = tables(near_),
                                       .selection = selection.empty() ? nullptr : Upload(selection),
                                       .selection_width = case_.top_k,
                                       .window = case_.window,
                                       .hides_first_position = case_.hides_first_position,
                                       .workspace = workspace_};
    EXPECT_EQ(launch(params, stream()), cudaSuccess);
    const std::vector<Bf16> out = Download(params.queries, values.size());
    const size_t used = queries.size() * row_values;
    EXPECT_TRUE(std::ranges::equal(std::span(out).subspan(used), std::span(values).subspan(used)));
    Outputs outputs;
    for (size_t first = 0; first < used; first += row_values)
      outputs.emplace_back(&out[first], &out[first] + row_values);
    return outputs;
  }

  // Rounding each weight to bf16 moves an output by at most kBf16Rounding of the weighted mean of its values'
  // magnitudes, and rounding the output by as much of itself.
  void CheckHead(const Query& query, const std::vector<std::vector<float>>& rows, int head,
                 std::span<const Outputs> results, size_t index) {
    const size_t first = static_cast<size_t>(head) * case_.far.width;
    std::vector<double> sums(case_.value_width);
    std::vector<double> magnitudes(case_.value_width);
    double total = sinks_.empty() ? 1e-300 : std::exp(sinks_[head]);
    for (const std::vector<float>& row : rows) {
      double score = 0;
      for (size_t i = 0; i < row.size(); ++i) score += row[i] * ToDouble(query.values[first + i]);
      const double weight = std::exp(score * Scale());
      total += weight;
      for (size_t i = 0; i < sums.size(); ++i) {
        sums[i] += weight * row[i];
        magnitudes[i] += weight * std::abs(row[i]);
      }
    }
    for (const Outputs& result : results) {
      for (size_t i = 0; i < sums.size(); ++i) {
        ASSERT_TRUE(IsClose(ToDouble(result[index][first + i]), sums[i] / total,
                            kBf16Rounding * (magnitudes[i] + std::abs(sums[i])) / total + 1e-6))
            << "launch " << &result - results.data() << ", position " << query.token.position << ", head "
            << head << ", column " << i;
      }
    }
  }

  // As the tensor cores get them, in bf16.
  std::vector<std::vector<float>> ListOf(const Query& query) {
    const auto [sequence, position] = query.token;
    std::vector<std::vector<float>> rows;
    for (const int row : query.selection) {
      if (row >= 0) rows.push_back(far_->pool.Read(sequence, row));
    }
    for (int row = 0; far_ && case_.top_k == 0 && row < (position + 1) / case_.far.ratio; ++row)
      rows.push_back(far_->pool.Read(sequence, row));
    for (int row = std::max(FirstSeen(position), position + 1 - case_.window); row <= position; ++row)
      rows.push_back(near_->pool.Read(sequence, row));
    for (float& value : rows | std::views::join) value = cpu::FromBf16(cpu::ToBf16(value));
    return rows;
  }

  const std::vector<Query>& queries() const { return queries_; }

 private:
  struct Rows {
    RowPool pool;
    std::byte* bytes = nullptr;
  };

  Rows NewRows(const RowShape& shape) {
    Rows rows{FilledPool(shape, case_.tokens_per_block, kPositions)};
    rows.bytes = Upload(rows.pool.bytes());
    return rows;
  }

  // Scores then spread over about +-10, so that a few rows matter most, and the largest keeps changing.
  float Scale() const { return 9 / std::sqrt(static_cast<float>(case_.far.width)); }
  int FirstSeen(int position) const { return case_.hides_first_position && position > 0 ? 1 : 0; }

  Query NewQuery(Token token) {
    Query query{token, {}, RandomValues(static_cast<size_t>(case_.heads) * case_.far.width)};
    if (case_.top_k == 0) return query;
    std::vector<int32_t> all(std::max(0, (token.position + 1) / case_.far.ratio - FirstSeen(token.position)));
    std::iota(all.begin(), all.end(), FirstSeen(token.position));
    std::ranges::sample(all, std::back_inserter(query.selection), case_.top_k, random());
    query.selection.resize(case_.top_k, -1);
    return query;
  }

  const Case& case_ = GetParam();
  std::optional<Rows> far_;
  std::optional<Rows> near_;
  std::vector<float> sinks_;
  std::vector<Query> queries_;
  float* workspace_ = nullptr;
};

TEST_P(SparseAttentionTest, MatchesTheReference) {
  const Outputs results[] = {Attend(queries(), 0, LaunchPortableSparseAttention, 2), Attend(queries(), 0),
                             Attend(queries(), queries().size())};
  for (size_t i = 0; i < queries().size(); ++i) {
    const std::vector<std::vector<float>> rows = ListOf(queries()[i]);
    // Short lists are cheap enough for every head.
    for (int head = GetParam().heads - 1; head >= 0; head -= rows.size() <= 64 ? 1 : 13)
      ASSERT_NO_FATAL_FAILURE(CheckHead(queries()[i], rows, head, results, i));
  }
}

TEST_P(SparseAttentionTest, GivesARowTheSameBitsInEveryStep) {
  const size_t count = queries().size();
  const Outputs prompt = Attend(queries(), 0);
  const Outputs generated = Attend(queries(), count);
  for (size_t i = 0; i < count; i += 2) {
    const std::span alone(&queries()[i], 1);
    EXPECT_TRUE(Attend(alone, 0)[0] == prompt[i]) << i;
    EXPECT_TRUE(Attend(alone, 4, LaunchSparseAttention, 3)[0] == generated[i]) << i;
  }
  // With few multiprocessors no list is split, and each block takes many tasks.
  for (const int multiprocessors : {stream().multiprocessors, 5, 1}) {
    UseMultiprocessors(multiprocessors);
    EXPECT_TRUE(Attend(queries(), count + 2, LaunchSparseAttention, 2) == generated) << multiprocessors;
    const size_t generated_rows = count - 3;
    const Outputs mixed = Attend(queries(), generated_rows);
    for (size_t i = 0; i < count; ++i)
      EXPECT_TRUE(mixed[i] == (i < generated_rows ? generated : prompt)[i]) << multiprocessors << ", " << i;
  }
}

INSTANTIATE_TEST_SUITE_P(
    Shapes, SparseAttentionTest,
    testing::Values(Case{"V32", {576}, 512, 128, 2048},
                    Case{"V32InFp8", {576, 1, kFloatScales, 64}, 512, 128, 2048},
                    Case{"V32Sharded", {576, 1, kFloatScales, 64}, 512, 16, 300, 0, true, 48},
                    Case{"V4Indexed", {512, 4}, 512, 64, 512, 128},
                    Case{"V4IndexedInFp8", {512, 4, kExponentScales, 64}, 512, 72, 512, 128},
                    Case{"V4CompressedInFp8", {512, 128, kExponentScales, 64}, 512, 64, 0, 128},
                    Case{"V4WindowInFp8", {512, 0, kExponentScales, 64}, 512, 8, 0, 128, true, 16},
                    Case{"EmptyLists", {512, 4}, 512, 8},
                    Case{"SmallV32", {208, 1, kFloatScales, 16}, 192, 2, 100},
                    Case{"SmallV4", {72, 4, kExponentScales, 16}, 72, 20, 8, 21, true, 16}),
    [](const testing::TestParamInfo<Case>& info) { return info.param.name; });

}  // namespace
}  // namespace baton::cuda
