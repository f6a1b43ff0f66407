// Quantising, alone and fused, and products of FP8 matrices.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/numbers.h"
#include "engine/backend/cuda/product_probe.h"
#include "engine/backend/cuda/products.h"
#include "kernels/cuda/quantize.h"
#include "kernels/cuda/rms_norm.h"
#include "kernels/cuda/silu_multiply.h"
#include "kernels/cuda/tiled_product.h"
#include "tests/kernels/cuda/gpu_test.h"
#include "tests/support/status_testing.h"

namespace baton::cuda {
namespace {

class Fp8Test : public GpuTest {
 protected:
  Fp8Rows NewRows(int rows, int width, bool by_blocks) {
    const size_t stride = PaddedRows(rows);
    return {Upload(std::vector(stride * width, Fp8{0x7f})),
            Upload(std::vector(stride * CeilDiv(width, kScaleBlock), NAN)), by_blocks,
            static_cast<int>(stride)};
  }

  Fp8Rows Quantized(const Bf16* in, int rows, int width, bool by_blocks) {
    const Fp8Rows out = NewRows(rows, width, by_blocks);
    EXPECT_EQ(LaunchQuantize({in, out, rows, width}, stream()), cudaSuccess);
    return out;
  }

  void ExpectQuantized(const Fp8Rows& actual, const Bf16* source, int rows, int width) {
    const int group = actual.by_blocks ? kScaleBlock : width;
    const std::vector<Bf16> in = Download(source, size_t{1} * rows * width);
    const std::vector<Fp8> values = Download(actual.values, in.size());
    const std::vector<float> scales =
        Download(actual.scales, size_t{1} * actual.scale_stride * (width / group));
    for (int first = 0; first < rows * width; first += group) {
      float largest = 1e-10F;
      for (const Bf16 value : std::span(in).subspan(first, group)) {
        largest = std::max(largest, static_cast<float>(std::abs(ToDouble(value))));
      }
      const float scale = largest / 448;
      ASSERT_EQ(scales[first % width / group * actual.scale_stride + first / width], scale) << first;
      for (int i = first; i < first + group; i += 7) {
        ASSERT_EQ(values[i].bits, NearestFp8(static_cast<float>(ToDouble(in[i])) / scale).bits) << i;
      }
    }
  }
};

TEST_F(Fp8Test, QuantisingMatchesTheReferenceAloneAndFused) {
  for (const auto& [rows, width, by_blocks] :
       {std::tuple(3, 16, false), {3, 5136, false}, {140, 384, true}, {2, 14336, true}, {140, 576, false}}) {
    std::vector<Bf16> values = RandomValues(size_t{2} * rows * width, 5);
    std::fill_n(values.begin(), std::min(width, kScaleBlock), Bf16{});
    const Bf16* in = Upload(values);
    ExpectQuantized(Quantized(in, rows, width, by_blocks), in, rows, width);

    Bf16* plain = Poisoned(size_t{1} * rows * width);
    Bf16* fused = Poisoned(size_t{1} * rows * width);
    const Fp8Rows of_norm = NewRows(rows, width, by_blocks);
    const Bf16* weight = Upload(RandomValues(width));
    ASSERT_EQ(LaunchRmsNorm({in, nullptr, weight, plain, rows, width, 1e-5F}, stream()), cudaSuccess);
    ASSERT_EQ(LaunchRmsNorm({in, nullptr, weight, fused, rows, width, 1e-5F, of_norm}, stream()),
              cudaSuccess);
    ExpectQuantized(of_norm, plain, rows, width);
    EXPECT_TRUE(Download(fused, size_t{1} * rows * width) == Download(plain, size_t{1} * rows * width));
    const Fp8Rows of_norm_alone = NewRows(rows, width, by_blocks);
    ASSERT_EQ(LaunchRmsNorm({in, nullptr, weight, nullptr, rows, width, 1e-5F, of_norm_alone}, stream()),
              cudaSuccess);
    ExpectQuantized(of_norm_alone, plain, rows, width);

    const Fp8Rows of_silu = NewRows(rows, width, by_blocks);
    ASSERT_EQ(LaunchSiluMultiply({in, plain, rows, width}, stream()), cudaSuccess);
    ASSERT_EQ(LaunchSiluMultiply({in, fused, rows, width, of_silu}, stream()), cudaSuccess);
    ExpectQuantized(of_silu, plain, rows, width);
    EXPECT_TRUE(Download(fused, size_t{1} * rows * width) == Download(plain, size_t{1} * rows * width));
    const Fp8Rows of_silu_alone = NewRows(rows, width, by_blocks);
    ASSERT_EQ(LaunchSiluMultiply({in, nullptr, rows, width, of_silu_alone}, stream()), cudaSuccess);
    ExpectQuantized(of_silu_alone, plain, rows, width);
  }
}

class Fp8ProductTest : public Fp8Test, public testing::WithParamInterface<ProductShape> {
 protected:
  static constexpr int kMaxRows = 300;

  void SetUp() override {
    Fp8Test::SetUp();
    if (IsSkipped()) return;
    if (!stream().is_hopper) GTEST_SKIP() << "FP8 products need Hopper";
    const auto [inputs, outputs, has_bias, out_is_fp32, operands] = GetParam();
    in_ = Upload(RandomValues(size_t{1} * PaddedRows(kMaxRows) * inputs));
    weight_ = Quantized(Upload(RandomValues(size_t{1} * outputs * inputs)), outputs, inputs, false).values;
    scales_.resize(std::max(outputs, CeilDiv(outputs, kScaleBlock) * BlockScaleStride(inputs)));
    for (float& scale : scales_) scale = static_cast<float>(1 + random()() % 1000) * 1e-5F;
    bias_ = has_bias ? RandomValues(outputs) : std::vector<Bf16>(outputs);
  }

  static bool by_blocks() { return GetParam().operands == Operands::kFp8Blocks; }
  static size_t OutValues(int rows) { return size_t{1} * rows * GetParam().outputs; }

  ProductParams Product(int rows) {
    const ProductShape& shape = GetParam();
    ProductParams product{nullptr,
                          weight_,
                          shape.has_bias ? Upload(bias_) : nullptr,
                          Poisoned(OutValues(PaddedRows(kMaxRows))),
                          false,
                          rows,
                          shape.inputs,
                          shape.outputs,
                          shape.operands,
                          Upload(scales_)};
    return product.ReadFrom(Quantized(in_, rows, shape.inputs, by_blocks()));
  }

  std::vector<Bf16> Result(const ProductParams& product) {
    return Download(static_cast<const Bf16*>(product.out), OutValues(product.rows));
  }

  ProductUse Use() {
    const int rows = PaddedRows(kMaxRows);
    return {kMaxRows, Poisoned(size_t{1} * rows * GetParam().inputs), Poisoned(OutValues(rows)), {weight_}};
  }

  const Bf16* in_ = nullptr;
  const Fp8* weight_ = nullptr;
  std::vector<float> scales_;
  std::vector<Bf16> bias_;
};

TEST_P(Fp8ProductTest, MatchesTheReference) {
  constexpr int kRows = 70;
  const ProductParams product = Product(kRows);
  const int inputs = product.inputs;
  ASSERT_EQ(LaunchFp8Product(product, stream()), cudaSuccess);
  const std::vector<Bf16> actual = Result(product);
  const auto in = Download(static_cast<const Fp8*>(product.in), size_t{1} * kRows * inputs);
  const auto in_scales =
      Download(product.in_scales, size_t{1} * product.in_scale_stride * CeilDiv(inputs, kScaleBlock));
  const auto weight = Download(weight_, size_t{1} * product.outputs * inputs);

  for (int i = 0; i < kRows * product.outputs; i += 37) {
    const int row = i / product.outputs;
    const int output = i % product.outputs;
    double sum = 0;
    double squares = 0;
    for (int k = 0; k < inputs; ++k) {
      const int block = by_blocks() ? k / kScaleBlock : 0;
      const double scale =
          scales_[by_blocks() ? output / kScaleBlock * BlockScaleStride(inputs) + block : output];
      const double term = ToDouble(in[row * inputs + k]) * in_scales[block * product.in_scale_stride + row] *
                          ToDouble(weight[output * inputs + k]) * scale;
      sum += term;
      squares += term * term;
    }
    sum += ToDouble(bias_[output]);
    // Each step cuts the running sum, which is a few times the terms' norm at most, to 14 bits.
    const int steps = CeilDiv(by_blocks() ? kScaleBlock : inputs, 32);
    const double tolerance = kBf16Rounding * std::abs(sum) + (steps + 4) * 0x1p-12 * std::sqrt(squares);
    ASSERT_TRUE(IsClose(ToDouble(actual[i]), sum, tolerance)) << "row " << row << ", output " << output;
  }
}

TEST_P(Fp8ProductTest, EveryKernelGivesARowTheSameBitsAtEveryRowCount) {
  const ProductParams whole = Product(kMaxRows);
  ASSERT_EQ(LaunchFp8Product(whole, stream()), cudaSuccess);
  const std::vector<Bf16> expected = Result(whole);
  Bf16* gated = Poisoned(OutValues(kMaxRows) / 2);
  if (whole.outputs % (2 * kChunkValues) == 0) {
    ASSERT_EQ(LaunchSiluMultiply({static_cast<const Bf16*>(whole.out), gated, kMaxRows, whole.outputs / 2},
                                 stream()),
              cudaSuccess);
  }
  Products products(CublasProducts::Create(arena(), stream().handle).value(), stream());
  ASSERT_OK(products.Prepare(GetParam(), Use()));

  for (const int rows : {1, 9, 33, 64, 65, 190, kMaxRows}) {
    const auto expect_equal = [&](const ProductParams& product, std::string_view kernel) {
      EXPECT_TRUE(std::ranges::equal(Result(product), std::span(expected).first(OutValues(rows))))
          << rows << " rows, " << kernel;
    };
    for (const Tiling& tiling : Tilings()) {
      ProductParams product = Product(rows);
      const bool fits =
          rows > tiling.tile_rows - 64 && (!by_blocks() || kScaleBlock % tiling.tile_columns == 0);
      ASSERT_EQ(LaunchTiledProduct(tiling, product, stream()), fits ? cudaSuccess : cudaErrorInvalidValue);
      if (fits) expect_equal(product, tiling.name);

      product.is_gated = true;
      if (product.outputs % (2 * kChunkValues) != 0 || !tiling.Accepts(product)) continue;
      ASSERT_EQ(LaunchTiledProduct(tiling, product, stream()), cudaSuccess);
      EXPECT_TRUE(Download(static_cast<const Bf16*>(product.out), OutValues(rows) / 2) ==
                  Download(gated, OutValues(rows) / 2))
          << rows << " rows, gated, " << tiling.name;
    }
    const ProductParams product = Product(rows);
    ASSERT_OK(products.Run(product));
    expect_equal(product, "the one chosen");
  }
}

TEST_P(Fp8ProductTest, TheProbeExposesAScaleThatIsOneBitOff) {
  const ProductUse use = Use();
  const auto probe = ProductProbe::Create(GetParam(), use, stream()).value();
  ProductParams product = probe->ForRows(2).value();
  const auto launch = [&] { return CudaStatus(LaunchFp8Product(product, stream()), "testing"); };
  EXPECT_TRUE(probe->IsPassedBy(product, launch).value());

  // The first block alone, since the probe's blocks cancel in pairs.
  std::vector<float> scales =
      Download(product.in_scales, size_t{1} * product.in_scale_stride * CeilDiv(product.inputs, kScaleBlock));
  for (float& scale : std::span(scales).first(2)) scale = std::nextafter(scale, INFINITY);
  product.in_scales = Upload(scales);
  EXPECT_FALSE(probe->IsPassedBy(product, launch).value());
}

INSTANTIATE_TEST_SUITE_P(Shapes, Fp8ProductTest,
                         testing::Values(ProductShape{576, 960, false, false, Operands::kFp8Rows},
                                         ProductShape{4096, 512, true, false, Operands::kFp8Rows},
                                         ProductShape{48, 72, true, false, Operands::kFp8Rows},
                                         ProductShape{4096, 512, false, false, Operands::kFp8Blocks},
                                         ProductShape{640, 200, true, false, Operands::kFp8Blocks}));

}  // namespace
}  // namespace baton::cuda
