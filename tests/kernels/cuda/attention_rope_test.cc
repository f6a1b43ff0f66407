// What comes before attention: norms, rotation and the write to the cache.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cuda/rope_and_cache.h"
#include "tests/kernels/cuda/attention_pools.h"
#include "tests/kernels/cuda/gpu_test.h"

namespace baton::cuda {
namespace {

constexpr float kEpsilon = 0.01F;  // Large enough to matter.
constexpr int kBlockTokens = 48;
constexpr int kBlocks = 3;

enum class Norms : uint8_t { kNone, kOfHeads, kOfValuesToo, kAcrossHeads };

struct RopeCase {
  HeadShape heads;
  int rotary_dim = 0;
  Norms norms = Norms::kNone;
  int pair_distance = 0;
};

class RopeTest : public GpuTest, public testing::WithParamInterface<RopeCase> {
 protected:
  static const HeadShape& heads() { return GetParam().heads; }
  static int64_t head_stride() { return int64_t{4} * kBlockTokens * heads().head_dim; }  // Two layers.
  static int64_t block_stride() { return head_stride() * heads().num_kv_heads; }
  int rows() const { return static_cast<int>(places_.size()) + 1; }  // The last is padding.

  RopeAndCacheParams Stage() {
    const Norms norms = GetParam().norms;
    if (qkv_.empty()) {
      qkv_ = RandomValues(size_t{1} * rows() * heads().qkv_width());
      weights_ = RandomValues(heads().qkv_width());
      for (const Bf16 value : RandomValues(size_t{102} * GetParam().rotary_dim))
        cos_sin_.push_back(static_cast<float>(ToDouble(value)));
    }
    const Bf16* weights = Upload(weights_);
    const Bf16* of_keys = weights + ptrdiff_t{heads().num_heads} * heads().head_dim;
    const Bf16* of_values = of_keys + ptrdiff_t{heads().num_kv_heads} * heads().head_dim;
    return {.qkv = Upload(qkv_),
            .rows = rows(),
            .places = UploadList(places_),
            .heads = heads(),
            .cache = {Poisoned(kBlocks * block_stride()), block_stride(), head_stride(), kBlockTokens},
            .cos_sin = Upload(cos_sin_),
            .rotary_dim = GetParam().rotary_dim,
            .pair_distance = GetParam().pair_distance,
            .query_norm = norms != Norms::kNone ? weights : nullptr,
            .key_norm = norms != Norms::kNone ? of_keys : nullptr,
            .value_norm = norms == Norms::kOfValuesToo ? of_values : nullptr,
            .norm_epsilon = kEpsilon,
            .squares = norms == Norms::kAcrossHeads ? Upload(std::vector(size_t{2} * rows(), NAN)) : nullptr};
  }

  struct Result {
    std::vector<Bf16> qkv, pool;
    bool operator==(const Result&) const = default;
  };

  // As one of `ranks` that hold the same values.
  Result Launch(RopeAndCacheParams params, int ranks = 1) {
    if (params.squares != nullptr) {
      EXPECT_EQ(LaunchSumSquares(params, stream()), cudaSuccess);
      std::vector<float> squares = Download(params.squares, size_t{2} * rows());
      for (float& sum : squares) sum *= static_cast<float>(ranks);
      params.squares = Upload(squares);
      params.ranks = ranks;
    }
    EXPECT_EQ(LaunchRopeAndCache(params, stream()), cudaSuccess);
    return {Download(params.qkv, qkv_.size()),
            Download(params.cache.Keys<Bf16>(0, 0), kBlocks * block_stride())};
  }

  // Where a key or a value goes in the pool.
  int64_t SlotOf(int row, int head) const {
    const int kv_head = head - heads().num_heads;
    const int64_t line = places_[row].position % kBlockTokens + kv_head / heads().num_kv_heads * kBlockTokens;
    return places_[row].block * block_stride() + kv_head % heads().num_kv_heads * head_stride() +
           line * heads().head_dim;
  }

  std::span<const Bf16> HeadsAt(int row, int first, int count) const {
    return std::span(qkv_).subspan(row * heads().qkv_width() + first * heads().head_dim,
                                   count * heads().head_dim);
  }

  std::vector<double> Reference(int row, int head) const {
    const auto [shape, rotary_dim, norms, pair_distance] = GetParam();
    const int first_value = shape.num_heads + shape.num_kv_heads;
    const int first_of_part = head < shape.num_heads ? 0 : head < first_value ? shape.num_heads : first_value;
    std::vector<double> values;
    for (const Bf16 value : HeadsAt(row, head, 1)) values.push_back(ToDouble(value));

    if (head < first_value ? norms != Norms::kNone : norms == Norms::kOfValuesToo) {
      const bool spans = norms == Norms::kAcrossHeads;
      const int in_part = first_of_part == 0 ? shape.num_heads : shape.num_kv_heads;
      const std::span<const Bf16> all = spans ? HeadsAt(row, first_of_part, in_part) : HeadsAt(row, head, 1);
      double mean = 0;
      for (const Bf16 value : all)
        mean += ToDouble(value) * ToDouble(value) / static_cast<double>(all.size());
      for (int i = 0; i < shape.head_dim; ++i)
        values[i] *= ToDouble(weights_[(spans ? head : first_of_part) * shape.head_dim + i]) /
                     std::sqrt(mean + kEpsilon);
    }
    const int pairs = head < first_value ? rotary_dim / 2 : 0;
    for (int i = 0; i < pairs; ++i) {
      const double cos = cos_sin_[places_[row].position * rotary_dim + i];
      const double sin = cos_sin_[places_[row].position * rotary_dim + pairs + i];
      const double first = values[i];
      double& second = values[i + (pair_distance > 0 ? pair_distance : pairs)];
      values[i] = first * cos - second * sin;
      second = second * cos + first * sin;
    }
    return values;
  }

 private:
  std::vector<RowPlace> places_ = {{0, 2}, {47, 2}, {48, 0}, {101, 1}};
  std::vector<Bf16> qkv_;
  std::vector<Bf16> weights_;  // Shaped like a row.
  std::vector<float> cos_sin_;
};

TEST_P(RopeTest, RotatesQueriesInPlaceAndWritesOnlyEachRowsSlot) {
  const auto [num_heads, num_kv_heads, head_dim] = heads();
  const Result result = Launch(Stage());
  for (int row = 0; row < rows() - 1; ++row) {
    for (int head = 0; head < num_heads + 2 * num_kv_heads; ++head) {
      const Bf16* actual = head < num_heads ? &result.qkv[row * heads().qkv_width() + head * head_dim]
                                            : &result.pool[SlotOf(row, head)];
      for (const double expected : Reference(row, head))
        ASSERT_TRUE(IsRounded(*actual++, expected)) << "row " << row << ", head " << head;
    }
  }
  EXPECT_EQ(std::ssize(result.pool) - std::ranges::count(result.pool, kNan),
            (rows() - 1) * 2 * num_kv_heads * head_dim);
  EXPECT_TRUE(std::ranges::equal(std::span(result.qkv).last(heads().qkv_width()),
                                 HeadsAt(rows() - 1, 0, num_heads + 2 * num_kv_heads)));

  // With more rows than multiprocessors, a thread takes several heads.
  UseMultiprocessors(1);
  EXPECT_TRUE(Launch(Stage(), /*ranks=*/2) == result);
}

// Keys are subnormal in places, and values saturate.
TEST_P(RopeTest, AQuantisedCacheGetsWhatTheCpuWouldStore) {
  const auto only_storing = [&] {
    RopeAndCacheParams params = Stage();
    params.query_norm = params.key_norm = params.value_norm = nullptr;
    params.rotary_dim = 0;
    return params;
  };
  const std::vector<Bf16> plain = Launch(only_storing()).pool;
  for (const KvFormat format : {KvFormat::kFp8, KvFormat::kNvfp4}) {
    RopeAndCacheParams params = only_storing();
    LayerCache& cache = params.cache;
    cache.format = format;
    cache.key_scale = 10.3F;
    cache.value_scale = format == KvFormat::kFp8 ? 0.001F : 0.00035F;
    cache.data = Upload(QuantizePool(std::vector(plain.size(), kNan), cache, heads().head_dim));
    ASSERT_EQ(LaunchRopeAndCache(params, stream()), cudaSuccess);
    const std::vector<uint8_t> expected = QuantizePool(plain, cache, heads().head_dim);
    EXPECT_TRUE(Download(cache.At(0), expected.size()) == expected) << "format " << static_cast<int>(format);
  }
}

using enum Norms;

INSTANTIATE_TEST_SUITE_P(
    Shapes, RopeTest,
    testing::Values(RopeCase{{32, 8, 128}, 128}, RopeCase{{9, 3, 64}, 64, kOfHeads},
                    RopeCase{{7, 1, 32}, 32, kOfHeads}, RopeCase{{4, 4, 96}, 96, kOfHeads},
                    RopeCase{{2, 1, 256}, 64, kOfHeads}, RopeCase{{3, 1, 80}, 32, kOfValuesToo},
                    RopeCase{{4, 1, 64}, 16, kOfValuesToo, 32},
                    RopeCase{{16, 2, 512}, 128, kOfValuesToo, 256}, RopeCase{{1, 1, 320}, 320},
                    RopeCase{{48, 8, 128}, 64, kAcrossHeads}, RopeCase{{4, 2, 16}, 16, kAcrossHeads}));

}  // namespace
}  // namespace baton::cuda
