// A whole layer of experts, against fp64 and, bit for bit, against the dense kernels.
#include "kernels/cuda/expert_layer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <random>
#include <span>
#include <tuple>
#include <vector>

#include "base/numbers.h"
#include "kernels/cuda/quantize.h"
#include "kernels/cuda/silu_multiply.h"
#include "kernels/cuda/tiled_product.h"
#include "tests/kernels/cuda/gpu_test.h"

namespace baton::cuda {
namespace {

constexpr int kRows = 416;
constexpr Routing kRouting{.experts = 9, .chosen = 3, .normalizes = true};
constexpr Gating kClamped{.slope = 1.702F, .limit = 1.5F, .up_offset = 1};

class ExpertLayerTest : public GpuTest {
 protected:
  // Loads run from nearly every row down to none, so that tiles have every height.
  void MakeLayer(Operands operands, int width, int inner, const Gating& gating, bool is_biased) {
    std::vector<float> logits(size_t{kRows} * kRouting.experts);
    for (size_t i = 0; i < logits.size(); ++i) {
      const size_t expert = i % kRouting.experts;
      logits[i] = expert == 5 ? -50 : std::normal_distribution<float>(-0.45F * expert, 1)(random());
    }
    in_ = RandomValues(size_t{kRows} * width);
    layer_ = {.router = {.routing = kRouting,
                         .logits = Upload(logits),
                         .first_held = is_biased ? 1 : 0,
                         .held = kRouting.experts - (is_biased ? 2 : 0),
                         .counters = Upload(std::vector<int32_t>(kMaxExperts + 1))},
              .in = Upload(in_),
              .width = width,
              .inner = inner,
              .gating = gating};
    layer_.gate_up = RandomStack(operands, 2 * inner, width, is_biased);
    layer_.down = RandomStack(operands, width, inner, is_biased);

    RouterParams router = layer_.router;
    constexpr int kChoices = kRows * kRouting.chosen;
    router.rows = kRows;
    router.tokens = UploadList(std::vector<int32_t>(kRows));
    router.out = {Upload(std::vector<ExpertChoice>(kChoices)),
                  Upload(std::vector<int32_t>(kChoices)),
                  Upload(std::vector<int32_t>(kRouting.experts + 1)),
                  Upload(std::vector<ExpertRun>(kChoices)),
                  kChoices,
                  1,
                  Upload(std::vector<int32_t>(2))};
    ASSERT_EQ(LaunchRouter(router, stream()), cudaSuccess);
    choices_ = Download(router.out.choices, kChoices);
  }

  // Launched for one row more, which must stay as it was.
  std::vector<Bf16> Run(int first, int rows) {
    ExpertLayerParams params = layer_;
    const size_t width = params.width;
    std::vector<Bf16> in((rows + 1) * width, kNan);
    std::copy_n(&in_[first * width], rows * width, in.begin());
    params.in = Upload(in);
    if (const Operands operands = params.gate_up.operands; operands != Operands::kBf16)
      params.quantized_in = Quantized(params.in, rows + 1, params.width, operands == Operands::kFp8Blocks);
    params.out = Poisoned(in.size());
    params.router.logits += ptrdiff_t{first} * kRouting.experts;
    params.router.rows = rows + 1;
    params.router.tokens = UploadList(std::vector<int32_t>(rows));
    params.workspace = Upload(std::vector(ExpertWorkspaceBytes(params), std::byte{0xff}));
    EXPECT_EQ(LaunchExpertLayer(params, stream()), cudaSuccess);
    EXPECT_TRUE(Download(params.out + rows * width, width) == std::vector(width, kNan));
    return Download(params.out, rows * width);
  }

  // Every expert takes every row through the dense kernels.
  std::vector<Bf16> RunDense() {
    const size_t width = layer_.width;
    std::vector<float> sums(kRows * width);
    for (int expert = 0; expert < layer_.router.held; ++expert) {
      const Bf16* gate_up = Multiply(layer_.in, layer_.gate_up, expert, 2 * layer_.inner, layer_.width);
      Bf16* gated = Poisoned(size_t{kRows} * layer_.inner);
      EXPECT_EQ(LaunchSiluMultiply({gate_up, gated, kRows, layer_.inner, {}, layer_.gating}, stream()),
                cudaSuccess);
      const std::vector<Bf16> results =
          Download(Multiply(gated, layer_.down, expert, layer_.width, layer_.inner), sums.size());
      for (size_t i = 0; i < choices_.size(); ++i) {
        if (choices_[i].expert != layer_.router.first_held + expert) continue;
        for (size_t at = i / kRouting.chosen * width, end = at + width; at < end; ++at)
          sums[at] = std::fma(static_cast<float>(ToDouble(results[at])), choices_[i].weight, sums[at]);
      }
    }
    std::vector<Bf16> rounded(sums.size());
    std::ranges::transform(sums, rounded.begin(), [](float sum) {
      const auto bits = std::bit_cast<uint32_t>(sum);
      return Bf16{static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
    });
    return rounded;
  }

  void ExpectDenseBitsInAnyBatch() {
    const std::vector<Bf16> expected = RunDense();
    for (const auto& [first, rows, multiprocessors] :
         {std::tuple(0, kRows, 132), {0, kRows, 3}, {7, 1, 132}, {20, 15, 2}, {3, 16, 132}, {100, 150, 5}}) {
      UseMultiprocessors(multiprocessors);
      const std::vector<Bf16> actual = Run(first, rows);
      const auto [got, wanted] =
          std::mismatch(actual.begin(), actual.end(), expected.begin() + ptrdiff_t{first} * layer_.width);
      EXPECT_TRUE(got == actual.end())
          << rows << " rows of " << layer_.width << ": value " << got - actual.begin() << " is "
          << ToDouble(*got) << ", not " << ToDouble(*wanted);
    }
  }

  const ExpertLayerParams& layer() const { return layer_; }
  std::span<const Bf16> in() const { return in_; }
  std::span<const ExpertChoice> choices() const { return choices_; }

 private:
  Fp8Rows Quantized(const Bf16* values, int rows, int width, bool by_blocks) {
    const Fp8Rows out{Upload(std::vector<Fp8>(size_t{1} * rows * width)),
                      Upload(std::vector<float>(size_t{1} * rows * CeilDiv(width, kScaleBlock))), by_blocks,
                      rows};
    EXPECT_EQ(LaunchQuantize({values, out, rows, width}, stream()), cudaSuccess);
    return out;
  }

  ExpertStack RandomStack(Operands operands, int outputs, int inputs, bool is_biased) {
    const int rows = layer_.router.held * outputs;
    const float amplitude = 3 / std::sqrt(static_cast<float>(inputs));
    const Bf16* weight = Upload(RandomValues(size_t{1} * rows * inputs, amplitude));
    const Bf16* bias = is_biased ? Upload(RandomValues(rows)) : nullptr;
    if (operands == Operands::kBf16) return {weight, operands, nullptr, bias};
    std::vector<float> scales(operands == Operands::kFp8Rows ? rows
                                                             : rows / kScaleBlock * BlockScaleStride(inputs));
    for (float& scale : scales)
      scale = std::uniform_real_distribution(0.5F, 1.5F)(random()) * amplitude / 448;
    return {Quantized(weight, rows, inputs, false).values, operands, Upload(scales), bias};
  }

  const Bf16* Multiply(const Bf16* in, const ExpertStack& stack, int expert, int outputs, int inputs) {
    const ptrdiff_t first = ptrdiff_t{expert} * outputs;
    const bool is_fp8 = stack.operands != Operands::kBf16;
    const bool by_blocks = stack.operands == Operands::kFp8Blocks;
    Bf16* out = Poisoned(size_t{kRows} * outputs);
    ProductParams product{
        .in = in,
        .weight = static_cast<const std::byte*>(stack.weight) + first * inputs * (is_fp8 ? 1 : 2),
        .bias = stack.bias != nullptr ? stack.bias + first : nullptr,
        .out = out,
        .rows = kRows,
        .inputs = inputs,
        .outputs = outputs,
        .operands = stack.operands};
    if (is_fp8) {
      product.ReadFrom(Quantized(in, kRows, inputs, by_blocks));
      product.weight_scales =
          stack.scales + (by_blocks ? first / kScaleBlock * BlockScaleStride(inputs) : first);
    }
    EXPECT_EQ(LaunchTiledProduct(Tilings().front(), product, stream()), cudaSuccess);
    return out;
  }

  ExpertLayerParams layer_;
  std::vector<Bf16> in_;
  std::vector<ExpertChoice> choices_;
};

TEST_F(ExpertLayerTest, MatchesTheReference) {
  if (!stream().is_hopper) GTEST_SKIP() << "experts need Hopper";
  constexpr size_t kWidth = 72;
  constexpr size_t kInner = 40;
  MakeLayer(Operands::kBf16, kWidth, kInner, {}, false);
  const std::vector<Bf16> actual = Run(0, kRows);
  const size_t values = kRouting.experts * kWidth * kInner;
  const std::vector<Bf16> gate_up = Download(static_cast<const Bf16*>(layer().gate_up.weight), 2 * values);
  const std::vector<Bf16> down = Download(static_cast<const Bf16*>(layer().down.weight), values);

  std::vector<double> expected(actual.size());
  std::vector<double> magnitude(actual.size());
  for (size_t i = 0; i < choices().size() * kInner; ++i) {
    const ExpertChoice& choice = choices()[i / kInner];
    const size_t first = i / kInner / kRouting.chosen * kWidth;
    const size_t unit = i % kInner;
    double gate = 0;
    double up = 0;
    for (size_t j = 0; j < kWidth; ++j) {
      gate += ToDouble(in()[first + j]) * ToDouble(gate_up[(2 * kInner * choice.expert + unit) * kWidth + j]);
      up += ToDouble(in()[first + j]) *
            ToDouble(gate_up[(2 * kInner * choice.expert + kInner + unit) * kWidth + j]);
    }
    for (size_t j = 0; j < kWidth; ++j) {
      const double term = gate / (1 + std::exp(-gate)) * up * choice.weight *
                          ToDouble(down[(choice.expert * kWidth + j) * kInner + unit]);
      expected[first + j] += term;
      magnitude[first + j] += std::abs(term);
    }
  }
  // Each term passes through five roundings, which mostly cancel over 120 terms.
  for (size_t i = 0; i < actual.size(); ++i)
    ASSERT_TRUE(IsClose(ToDouble(actual[i]), expected[i], 2 * kBf16Rounding * magnitude[i])) << i;
}

TEST_F(ExpertLayerTest, Bf16HasTheDenseBitsInAnyBatch) {
  if (!stream().is_hopper) GTEST_SKIP() << "experts need Hopper";
  MakeLayer(Operands::kBf16, 64, 32, kTanhGelu, false);
  ExpectDenseBitsInAnyBatch();
  MakeLayer(Operands::kBf16, 584, 200, kClamped, true);
  ExpectDenseBitsInAnyBatch();
}

TEST_F(ExpertLayerTest, Fp8HasTheDenseBitsInAnyBatch) {
  if (!stream().is_hopper) GTEST_SKIP() << "experts need Hopper";
  for (const auto& [operands, width, inner, is_biased] : {std::tuple(Operands::kFp8Rows, 64, 32, false),
                                                          {Operands::kFp8Rows, 720, 208, true},
                                                          {Operands::kFp8Blocks, 128, 128, true},
                                                          {Operands::kFp8Blocks, 896, 256, false}}) {
    MakeLayer(operands, width, inner, is_biased ? kClamped : Gating{}, is_biased);
    ExpectDenseBitsInAnyBatch();
  }
}

}  // namespace
}  // namespace baton::cuda
