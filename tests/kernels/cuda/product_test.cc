// The canonical product, the probe that guards it, and cuBLASLt held to it.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "engine/backend/cuda/cublas_products.h"
#include "engine/backend/cuda/products.h"
#include "kernels/cuda/canonical_product.h"
#include "kernels/cuda/compare_rows.h"
#include "kernels/cuda/few_rows_product.h"
#include "kernels/cuda/fill_random.h"
#include "kernels/cuda/silu_multiply.h"
#include "kernels/cuda/tiled_product.h"
#include "tests/kernels/cuda/gpu_test.h"
#include "tests/support/status_testing.h"

namespace baton::cuda {
namespace {

class ProductTest : public GpuTest {
 protected:
  Bf16* Filled(int rows, int columns, RandomPattern pattern = RandomPattern::kIndependent) {
    Bf16* data = arena().Allocate<Bf16>(int64_t{rows} * columns, "a test").value();
    EXPECT_EQ(LaunchFillRandom({data, rows, columns, 1, random()(), pattern}, stream()), cudaSuccess);
    return data;
  }

  bool Differ(const void* actual, const void* expected, int rows, int expected_rows, int row_bytes) {
    int32_t* differs = Upload<int32_t>({0});
    EXPECT_EQ(LaunchCompareRows({actual, expected, rows, expected_rows, row_bytes, differs}, stream()),
              cudaSuccess);
    return Download(differs, 1)[0] != 0;
  }
};

TEST_F(ProductTest, TheCanonicalProductMatchesTheReference) {
  constexpr int kRows = 67;
  constexpr int kInputs = 72;  // The last step is half empty.
  constexpr int kOutputs = 24;
  constexpr int kSize = kRows * kOutputs;
  const std::vector<Bf16> in = RandomValues(size_t{kRows} * kInputs);
  const std::vector<Bf16> weight = RandomValues(size_t{kOutputs} * kInputs);
  const std::vector<Bf16> bias = RandomValues(kOutputs);
  Bf16* rounded = Poisoned(kSize);
  float* wide = Upload(std::vector(kSize, NAN));
  for (const ProductParams& product :
       {ProductParams{Upload(in), Upload(weight), Upload(bias), rounded, false, kRows, kInputs, kOutputs},
        ProductParams{Upload(in), Upload(weight), nullptr, wide, true, kRows, kInputs, kOutputs}}) {
    ASSERT_EQ(LaunchCanonicalProduct(product, stream()), cudaSuccess);
  }

  const std::vector<Bf16> with_bias = Download(rounded, kSize);
  const std::vector<float> without_bias = Download(wide, kSize);
  for (int i = 0; i < kSize; ++i) {
    double sum = 0;
    for (int k = 0; k < kInputs; ++k) {
      sum += ToDouble(in[i / kOutputs * kInputs + k]) * ToDouble(weight[i % kOutputs * kInputs + k]);
    }
    ASSERT_TRUE(IsClose(without_bias[i], sum, 1e-5)) << i;
    ASSERT_TRUE(IsRounded(with_bias[i], sum + ToDouble(bias[i % kOutputs]))) << i;
  }
}

TEST_F(ProductTest, TheFewRowsProductHasTheCanonicalBits) {
  for (const auto [inputs, outputs, has_bias, out_is_fp32, operands] :
       {ProductShape{8, 8}, ProductShape{576, 72, true}, ProductShape{3592, 40, false, true}}) {
    for (const int rows : {1, 3, 9, 16, 17, kMaxFewRows}) {
      const size_t out_values = size_t{1} * rows * outputs * (out_is_fp32 ? 2 : 1);
      Bf16* expected = Poisoned(out_values);
      Bf16* actual = Poisoned(out_values);
      ProductParams product{Filled(rows, inputs, RandomPattern::kProbeInput),
                            Filled(outputs, inputs, RandomPattern::kProbeWeight),
                            has_bias ? Filled(1, outputs) : nullptr,
                            expected,
                            out_is_fp32,
                            rows,
                            inputs,
                            outputs};
      ASSERT_EQ(LaunchCanonicalProduct(product, stream()), cudaSuccess);
      product.out = actual;
      ASSERT_EQ(LaunchFewRowsProduct(product, stream()), cudaSuccess);
      EXPECT_TRUE(Download(actual, out_values) == Download(expected, out_values)) << rows << " x " << inputs;
    }
  }
}

TEST_F(ProductTest, EveryTilingHasTheCanonicalBitsPlainAndGated) {
  if (!stream().is_hopper) GTEST_SKIP() << "tiled products need Hopper";
  // With few multiprocessors, a block takes many tiles.
  Stream narrow = stream();
  narrow.multiprocessors = 8;
  for (const auto& [shape, rows] : {std::pair(ProductShape{72, 16}, 1),
                                    {{3592, 2064, true}, 5},
                                    {{3592, 2064}, 40},
                                    {{576, 1008, true}, 70},
                                    {{3592, 272, false, true}, 190},
                                    {{200, 592, true}, 4500}}) {
    const size_t out_values = size_t{1} * rows * shape.outputs * (shape.out_is_fp32 ? 2 : 1);
    Bf16* plain = Poisoned(out_values);
    Bf16* gated = Poisoned(out_values);
    ProductParams product{Filled(PaddedRows(rows), shape.inputs, RandomPattern::kProbeInput),
                          Filled(shape.outputs, shape.inputs, RandomPattern::kProbeWeight),
                          shape.has_bias ? Filled(1, shape.outputs) : nullptr,
                          plain,
                          shape.out_is_fp32,
                          rows,
                          shape.inputs,
                          shape.outputs};
    ASSERT_EQ(LaunchCanonicalProduct(product, stream()), cudaSuccess);
    ASSERT_EQ(LaunchSiluMultiply({plain, gated, rows, shape.outputs / 2}, stream()), cudaSuccess);
    for (const bool is_gated : {false, true}) {
      if (is_gated && shape.out_is_fp32) continue;
      // Past a gated product's end, both are still poisoned.
      const std::vector<Bf16> expected = Download(is_gated ? gated : plain, out_values);
      product.is_gated = is_gated;
      ASSERT_TRUE(Tilings().front().Accepts(product));
      for (const Tiling& tiling : Tilings()) {
        if (!tiling.Accepts(product)) continue;
        Bf16* actual = Poisoned(out_values);
        product.out = actual;
        ASSERT_EQ(LaunchTiledProduct(tiling, product, narrow), cudaSuccess);
        EXPECT_TRUE(Download(actual, out_values) == expected)
            << tiling.name << ", " << rows << " rows" << (is_gated ? ", gated" : "");
      }
    }
  }
}

TEST_F(ProductTest, CompareRowsFindsOneBitInAnyRow) {
  constexpr int kWidth = 4104;
  const std::vector<Bf16> expected = RandomValues(size_t{2} * kWidth);
  std::vector<Bf16> actual(size_t{5} * kWidth);
  for (size_t i = 0; i < actual.size(); ++i) actual[i] = expected[i % expected.size()];
  EXPECT_FALSE(Differ(Upload(actual), Upload(expected), 5, 2, kWidth * sizeof(Bf16)));
  actual.back().bits ^= 1;
  EXPECT_TRUE(Differ(Upload(actual), Upload(expected), 5, 2, kWidth * sizeof(Bf16)));
}

TEST_F(ProductTest, TheProbeExposesAnotherOrderOfAdditions) {
  constexpr int kSide = kProbeRows;
  constexpr int kInputs = 128;
  constexpr int kSize = kSide * kSide;
  std::vector<Bf16> in =
      Download(Filled(kSide, kInputs, RandomPattern::kProbeInput), size_t{kSide} * kInputs);
  std::vector<Bf16> weight =
      Download(Filled(kSide, kInputs, RandomPattern::kProbeWeight), size_t{kSide} * kInputs);
  const auto multiply = [&] {
    Bf16* out = Poisoned(kSize);
    EXPECT_EQ(LaunchCanonicalProduct({Upload(in), Upload(weight), nullptr, out, false, kSide, kInputs, kSide},
                                     stream()),
              cudaSuccess);
    return Download(out, kSize);
  };

  const std::vector<Bf16> in_order = multiply();
  for (std::vector<Bf16>* matrix : {&in, &weight}) {
    for (auto row = matrix->begin(); row != matrix->end(); row += kInputs)
      std::rotate(row, row + 32, row + kInputs);
  }
  const std::vector<Bf16> reordered = multiply();
  int changed = 0;
  for (int i = 0; i < kSize; ++i) changed += in_order[i] == reordered[i] ? 0 : 1;
  EXPECT_GT(changed, kSize / 20);
}

class PreparedProductTest : public ProductTest, public testing::WithParamInterface<ProductShape> {};

TEST_P(PreparedProductTest, EveryRowHasTheCanonicalBitsAtEveryRowCount) {
  constexpr int kMaxRows = 300;
  const auto [inputs, outputs, has_bias, out_is_fp32, operands] = GetParam();
  const int padded_rows = PaddedRows(kMaxRows);
  const int row_bytes = outputs * (out_is_fp32 ? 4 : 2);
  const size_t out_values = size_t{1} * padded_rows * row_bytes / sizeof(Bf16);
  ProductParams product{Filled(padded_rows, inputs),
                        Filled(outputs, inputs),
                        has_bias ? Filled(1, outputs) : nullptr,
                        Poisoned(out_values),
                        out_is_fp32,
                        kMaxRows,
                        inputs,
                        outputs};
  const void* expected = product.out;
  ASSERT_EQ(LaunchCanonicalProduct(product, stream()), cudaSuccess);

  Products products(CublasProducts::Create(arena(), stream().handle).value(), stream());
  ASSERT_OK(products.Prepare(
      GetParam(), {kMaxRows, Filled(padded_rows, inputs), Poisoned(out_values), {product.weight}}));
  for (const int rows : {1, 16, 17, 33, 64, 65, 190, kMaxRows}) {
    product.rows = rows;
    product.out = Poisoned(out_values);
    ASSERT_OK(products.Run(product));
    EXPECT_FALSE(Differ(product.out, expected, rows, rows, row_bytes)) << rows << " rows";
  }
  product.rows = padded_rows + 1;
  EXPECT_THAT(products.Run(product), FailsWith("was not prepared"));
}

INSTANTIATE_TEST_SUITE_P(Shapes, PreparedProductTest,
                         testing::Values(ProductShape{576, 960}, ProductShape{4096, 512, true},
                                         ProductShape{72, 40, true}, ProductShape{896, 1008, false, true}));

TEST(PaddedRowsTest, IsItsOwnPaddingAndWastesLittle) {
  for (int rows = 1; rows <= 40'000; ++rows) {
    const int padded = PaddedRows(rows);
    ASSERT_GE(padded, rows);
    ASSERT_LT(padded - rows, std::max(64, rows / 16));
    ASSERT_EQ(PaddedRows(padded), padded);
  }
}

}  // namespace
}  // namespace baton::cuda
