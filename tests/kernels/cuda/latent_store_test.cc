// The norm, the rotation and the cache write of latent attention.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cuda/latent_attention.h"
#include "tests/kernels/cuda/gpu_test.h"

namespace baton::cuda {
namespace {

struct Form {
  LatentShape shape;
  bool pairs_are_neighbours = false;
  bool is_fp8 = false;
};

constexpr int kBlockTokens = 16;
constexpr int kPoolRows = 3 * kBlockTokens;
constexpr int kPlainDim = 32;
constexpr float kEpsilon = 0.01F;

class LatentStoreTest : public GpuTest, public testing::WithParamInterface<Form> {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    for (const Bf16 value : RandomValues(size_t{kPoolRows} * GetParam().shape.rotary_dim))
      cos_sin_.push_back(static_cast<float>(ToDouble(value)));
  }

  double Rotated(const Bf16* values, int position, int column) const {
    const int pairs = GetParam().shape.rotary_dim / 2;
    const int pair = column % pairs;
    const double first = ToDouble(values[GetParam().pairs_are_neighbours ? 2 * pair : pair]);
    const double second = ToDouble(values[GetParam().pairs_are_neighbours ? 2 * pair + 1 : pairs + pair]);
    const double cos = cos_sin_[2 * pairs * position + pair];
    const double sin = cos_sin_[2 * pairs * position + pairs + pair];
    return column < pairs ? first * cos - second * sin : second * cos + first * sin;
  }

  std::vector<float> cos_sin_;
};

TEST_P(LatentStoreTest, MatchesTheReferenceAndLeavesTheRestAlone) {
  const auto [shape, pairs_are_neighbours, is_fp8] = GetParam();
  const std::vector<RowPlace> places = {{0, 2}, {37, 0}, {15, 1}};
  const int rows = static_cast<int>(places.size()) + 1;
  const ptrdiff_t width = shape.width();
  const ptrdiff_t query_size = kPlainDim + shape.rotary_dim;
  const std::vector<Bf16> latent = RandomValues(rows * width);
  const std::vector<Bf16> norm = RandomValues(shape.rank);
  const std::vector<Bf16> queries = RandomValues(rows * query_size * shape.num_heads);
  Bf16* pool = Poisoned(kPoolRows * width);
  Fp8* fp8_pool = Upload(std::vector(kPoolRows * width, Fp8{0x7f}));
  const StoreLatentParams params{
      .latent = Upload(latent),
      .rows = rows,
      .places = UploadList(places),
      .shape = shape,
      .cache = {is_fp8 ? static_cast<void*>(fp8_pool) : pool, kBlockTokens, kBlockTokens, is_fp8},
      .norm = Upload(norm),
      .norm_epsilon = kEpsilon,
      .cos_sin = Upload(cos_sin_),
      .pairs_are_neighbours = pairs_are_neighbours,
      .queries = Upload(queries),
      .query_size = static_cast<int>(query_size),
      .absorbed = Poisoned(rows * width * shape.num_heads)};
  ASSERT_EQ(LaunchStoreLatent(params, stream()), cudaSuccess);
  const std::vector<Bf16> cached = Download(pool, kPoolRows * width);
  const std::vector<Fp8> codes = Download(fp8_pool, kPoolRows * width);
  const std::vector<Bf16> absorbed = Download(params.absorbed, rows * width * shape.num_heads);

  for (int row = 0; row < rows - 1; ++row) {
    const int position = places[row].position;
    const Bf16* in = &latent[row * width];
    double squares = 0;
    for (int i = 0; i < shape.rank; ++i) squares += ToDouble(in[i]) * ToDouble(in[i]);
    for (int i = 0; i < width; ++i) {
      const double expected =
          i < shape.rank ? ToDouble(in[i]) * ToDouble(norm[i]) / std::sqrt(squares / shape.rank + kEpsilon)
                         : Rotated(in + shape.rank, position, i - shape.rank);
      const ptrdiff_t at = (places[row].block * kBlockTokens + position % kBlockTokens) * width + i;
      // FP8 has three bits of fraction, and steps of 2^-9 near zero.
      ASSERT_TRUE(
          is_fp8 ? IsClose(ToDouble(codes[at]), expected, std::max(std::abs(expected) / 16, 0x1p-10) + 1e-5)
                 : IsRounded(cached[at], expected))
          << "row " << row << ", column " << i;
    }
    for (int head = row * shape.num_heads; head < (row + 1) * shape.num_heads; ++head) {
      for (int i = 0; i < shape.rotary_dim; ++i) {
        ASSERT_TRUE(IsRounded(absorbed[head * width + shape.rank + i],
                              Rotated(&queries[head * query_size + kPlainDim], position, i)));
      }
    }
  }
  const ptrdiff_t untouched = std::ranges::count(cached, kNan) + std::ranges::count(codes, Fp8{0x7f});
  EXPECT_EQ(untouched, (2 * kPoolRows - (rows - 1)) * width);
  EXPECT_EQ(std::ranges::count(absorbed, kNan),
            std::ssize(absorbed) - (rows - 1) * shape.num_heads * shape.rotary_dim);
}

INSTANTIATE_TEST_SUITE_P(Forms, LatentStoreTest,
                         testing::Values(Form{{20, 512, 64}, true}, Form{{128, 512, 64}, false, true},
                                         Form{{3, 64, 16}}, Form{{2, 48, 32}, true, true}));

}  // namespace
}  // namespace baton::cuda
