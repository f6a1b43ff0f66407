// One FP8 product, or one attention over an FP8 cache, against the definitions in backend.h.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <memory>
#include <numeric>
#include <random>
#include <span>
#include <vector>

#include "base/status.h"
#include "kernels/bf16.h"
#include "kernels/fp8.h"
#include "tests/support/backend/devices.h"
#include "tests/support/backend/fp8_support.h"
#include "tests/support/backend/plan_builder.h"
#include "tests/support/status_testing.h"
#include "tests/unit/backend/fp8_values.h"

namespace baton {
namespace {

constexpr int kTokens = 100;
constexpr int kBlockSize = 16;
constexpr double kBf16Roundoff = 0x1p-8;

// Every value is exact in bf16.
float Exact(float value) { return cpu::FromBf16(cpu::ToBf16(value)); }

float Rounded(float value) { return cpu::FromFp8(cpu::ToFp8(value)); }

// Whether dividing by a scale and multiplying by its inverse could round to different FP8 values.
bool IsNearTie(float scaled) { return Rounded(scaled * 0.9999F) != Rounded(scaled * 1.0001F); }

// Runs one operation on given rows, which it takes from an embedding table and returns through a head.
class Fp8Test : public DeviceTest {
 protected:
  using Operation = std::function<void(Ops&, Activation in, Activation out)>;

  void Create(int outputs, int head_dim = 64, DType kv_type = DType::kBf16) {
    backend_.reset();
    outputs_ = outputs;
    backend_ = CreateBackend(GetParam(), {.limits = {kTokens, 1, kTokens, 1, kTokens},
                                          .vocab_size = outputs,
                                          .num_heads = outputs / head_dim,
                                          .head_dim = head_dim,
                                          .threads = 2,
                                          .kv_type = kv_type})
                   .value();
    const uint64_t block_bytes = uint64_t{2} * kBlockSize * head_dim * SizeOf(kv_type);
    layout_ = {{{.tokens_per_block = kBlockSize, .bytes_per_block = block_bytes, .num_blocks = 32}}};
  }

  // `in` has kTokens rows.
  absl::Status Start(std::vector<float> in, const Operation& operation) {
    const int width = static_cast<int>(in.size()) / kTokens;
    in.resize(static_cast<size_t>(width) * outputs_);
    std::vector<float> identity(static_cast<size_t>(outputs_) * outputs_);
    for (size_t i = 0; i < identity.size(); i += outputs_ + 1) identity[i] = 1;
    ABSL_ASSIGN_OR_RETURN(const Matrix table, backend_->LoadMatrix(std::array{AsTensor(in, outputs_)}));
    ABSL_ASSIGN_OR_RETURN(const Matrix head, backend_->LoadMatrix(std::array{AsTensor(identity, outputs_)}));
    ABSL_ASSIGN_OR_RETURN(const Activation input, backend_->NewActivation(width));
    ABSL_ASSIGN_OR_RETURN(const Activation output, backend_->NewActivation(outputs_));
    return backend_->Start(layout_, [=](Ops& ops) {
      ops.Embed(table, input);
      operation(ops, input, output);
      ops.Logits(output, head);
    });
  }

  std::vector<float> Compute(SpanKind kind, int chunk) {
    std::vector<TokenId> tokens(kTokens);
    std::iota(tokens.begin(), tokens.end(), 0);
    PlanBuilder plans(layout_);
    const int sequence = plans.NewSequence();
    std::vector<float> out;
    for (int first = 0; first < kTokens; first += chunk) {
      plans.AddSpan(sequence, std::span(tokens).subspan(first, chunk), kind, LogitsFor::kEveryRow);
      EXPECT_OK(RunStep(*backend_, plans.TakePlan()));
      const std::vector<float> rows = backend_->ReadLogits().value();
      out.insert(out.end(), rows.begin(), rows.end());
    }
    return out;
  }

  float Uniform(float amplitude) { return Exact(amplitude * (static_cast<float>(random_()) * 0x1p-31F - 1)); }

  // Each kFp8Block of a row has its own magnitude, so that each scale matters. Scales are shared by `run`
  // values.
  std::vector<float> UnevenRows(int rows, int columns, int run) {
    std::vector<float> values(static_cast<size_t>(rows) * columns);
    float amplitude = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      if (i % columns % kFp8Block == 0) amplitude = std::exp2(Uniform(2));
      values[i] = Uniform(amplitude);
    }
    const Fp8Values quantized(values, columns, 1, run);
    for (size_t i = 0; i < values.size(); ++i) {
      if (IsNearTie(values[i] / quantized.ScaleOf(i))) values[i] = 0;
    }
    return values;
  }

  void ExpectProduct(MatrixFormat format, int inputs, int outputs, bool quantize_on_device);

  std::mt19937 random_;
  int outputs_ = 0;
  std::unique_ptr<Backend> backend_;
  KvLayout layout_;
};

void Fp8Test::ExpectProduct(MatrixFormat format, int inputs, int outputs, bool quantize_on_device) {
  Create(outputs);
  const int run = format == MatrixFormat::kFp8Blocks ? kFp8Block : inputs;
  std::vector<float> in = UnevenRows(kTokens, inputs, run);
  std::vector<float> values = UnevenRows(outputs, inputs, inputs);
  // A row of zeros must not divide by its largest magnitude.
  std::fill_n(in.begin(), inputs, 0.0F);
  std::fill_n(values.begin(), inputs, 0.0F);
  std::vector<float> biases(outputs);
  for (float& bias : biases) bias = Uniform(4);

  const Fp8Values x(in, inputs, 1, run);
  const Fp8Values w = Fp8Values::OfWeights(values, inputs, format);
  ASSERT_OK_AND_ASSIGN(
      const Matrix matrix,
      quantize_on_device
          ? backend_->Quantize(backend_->LoadMatrix(std::array{AsTensor(values, outputs)}).value())
          : backend_->LoadFp8Matrix(w.Parts(), format, w.scales()));
  EXPECT_EQ(matrix.format, format);
  ASSERT_OK_AND_ASSIGN(const Vector bias, backend_->LoadVector(std::array{AsTensor(biases, 1)}));
  ASSERT_OK(Start(in, [=](Ops& ops, Activation from, Activation to) { ops.Linear(from, matrix, bias, to); }));

  const std::vector<float> out = Compute(SpanKind::kPrompt, kTokens);
  EXPECT_TRUE(Compute(SpanKind::kGenerated, 1) == out);
  for (size_t i = 0; i < out.size(); ++i) {
    const size_t row = i / outputs;
    const size_t output = i % outputs;
    double sum = 0;
    double magnitudes = 0;
    for (int k = 0; k < inputs; ++k) {
      const double product = x[row * inputs + k] * w[output * inputs + k];
      sum += product;
      magnitudes += std::abs(product);
    }
    // Tensor cores keep about 14 bits of a sum of FP8 products. An input that was not quantised errs by far
    // more.
    const double tolerance =
        (std::abs(sum) + std::abs(sum + biases[output])) * kBf16Roundoff + magnitudes * 0x1p-11;
    ASSERT_NEAR(out[i], sum + biases[output], tolerance) << "row " << row << ", output " << output;
  }
}

TEST_P(Fp8Test, AProductByRows) {
  if (!HasFp8Matrices(GetParam())) GTEST_SKIP() << "no FP8 matrices";
  ExpectProduct(MatrixFormat::kFp8Rows, 272, 208, /*quantize_on_device=*/false);
}

TEST_P(Fp8Test, AProductByBlocks) {
  if (!HasFp8Matrices(GetParam())) GTEST_SKIP() << "no FP8 matrices";
  ExpectProduct(MatrixFormat::kFp8Blocks, 384, 256, /*quantize_on_device=*/false);
}

TEST_P(Fp8Test, AProductByBlocksWhoseLastAreShort) {
  if (!HasFp8Matrices(GetParam())) GTEST_SKIP() << "no FP8 matrices";
  ExpectProduct(MatrixFormat::kFp8Blocks, 256, 320, /*quantize_on_device=*/false);
}

TEST_P(Fp8Test, AProductWithAMatrixThatTheBackendQuantised) {
  if (!HasFp8Matrices(GetParam())) GTEST_SKIP() << "no FP8 matrices";
  ExpectProduct(MatrixFormat::kFp8Rows, 272, 208, /*quantize_on_device=*/true);
}

TEST_P(Fp8Test, QuantisingFreesTheOriginal) {
  if (!HasFp8Matrices(GetParam())) GTEST_SKIP() << "no FP8 matrices";
  Create(128);
  for (const int rows : {2048, 6144}) {
    const uint64_t before = backend_->Memory().own_bytes;
    ASSERT_OK(backend_->Quantize(backend_->RandomMatrix(rows, 1024, 1, 1).value()));
    EXPECT_LT(backend_->Memory().own_bytes - before, uint64_t{2048} * rows) << "that is its size in bf16";
  }
}

TEST_P(Fp8Test, ColumnsThatTheFormatLacksAreRefusedAndNamed) {
  if (!HasFp8Matrices(GetParam())) GTEST_SKIP() << "no FP8 matrices";
  Create(128);
  const Fp8Values w(std::vector<float>(size_t{128} * 200), 200, 1, 200);
  EXPECT_THAT(backend_->LoadFp8Matrix(w.Parts(), MatrixFormat::kFp8Rows, w.scales()), FailsWith("200"));
}

// The first position's output is its own value as the cache holds it.
TEST_P(Fp8Test, AttentionReadsWhatTheCacheStores) {
  // Some keys and values are beyond what these scales can hold.
  constexpr float kKeyScale = 0.0041F;
  constexpr float kValueScale = 0.0019F;
  constexpr int kHeads = 4;
  for (const int head_dim : {32, 64, 96, 128, 256}) {
    SCOPED_TRACE(head_dim);
    const int outputs = kHeads * head_dim;
    const size_t width = outputs + 2 * head_dim;
    Create(outputs, head_dim, DType::kFp8);
    std::vector<float> qkv(kTokens * width);
    std::vector<double> stored(qkv.size());
    for (size_t i = 0; i < qkv.size(); ++i) {
      const size_t head = i % width / head_dim;
      const float scale = head == kHeads ? kKeyScale : kValueScale;
      qkv[i] = Uniform(head <= kHeads ? 2 : 1);
      if (IsNearTie(qkv[i] / scale)) qkv[i] = 0;
      stored[i] = head < kHeads ? qkv[i] : scale * Rounded(qkv[i] / scale);
    }
    std::vector<float> no_rotation(static_cast<size_t>(kTokens) * head_dim);
    for (int i = 0; i < std::ssize(no_rotation); ++i) no_rotation[i] = i % head_dim < head_dim / 2 ? 1 : 0;
    const AttentionLayer layer{.num_heads = kHeads,
                               .num_kv_heads = 1,
                               .head_dim = head_dim,
                               .scale = 1 / std::sqrt(static_cast<float>(head_dim)),
                               .rope = backend_->LoadRopeTable(no_rotation, head_dim).value(),
                               .key_scale = kKeyScale,
                               .value_scale = kValueScale,
                               .layers_in_group = 1};
    ASSERT_OK(Start(qkv, [=](Ops& ops, Activation in, Activation out) { ops.Attention(layer, in, out); }));

    std::vector<double> expected(static_cast<size_t>(kTokens) * outputs);
    for (size_t query = 0; query < size_t{kTokens} * kHeads; ++query) {
      const double* q = &stored[query / kHeads * width + query % kHeads * head_dim];
      const std::span<double> sums = std::span(expected).subspan(query * head_dim, head_dim);
      double total = 0;
      for (size_t seen = 0; seen <= query / kHeads; ++seen) {
        const double* key = &stored[seen * width + outputs];
        const double weight = std::exp(layer.scale * std::inner_product(q, q + head_dim, key, 0.0));
        total += weight;
        for (int i = 0; i < head_dim; ++i) sums[i] += weight * key[head_dim + i];
      }
      for (double& sum : sums) sum /= total;
    }
    for (const auto& [kind, chunk] :
         {std::pair(SpanKind::kPrompt, 50), {SpanKind::kGenerated, 1}, {SpanKind::kGenerated, 5}}) {
      const std::vector<float> out = Compute(kind, chunk);
      // Queries, weights and outputs may each be rounded to bf16. FP8 moves a value by up to eight times as
      // much.
      for (size_t i = 0; i < expected.size(); ++i) {
        ASSERT_NEAR(out[i], expected[i], 2 * kBf16Roundoff)
            << "position " << i / outputs << ", chunks of " << chunk;
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, Fp8Test, EveryDevice(), DeviceTest::Name);

TEST(CpuFp8Test, RefusesAMatrixThatItCannotMultiply) {
  ASSERT_OK_AND_ASSIGN(const auto backend, CreateBackend("cpu", {{1, 1, 1, 1, 1}, 64, 1, 64}));
  std::vector<float> values(size_t{4} * 16, 1);
  const Fp8Values w(values, 16, 1, 16);
  EXPECT_THAT(backend->LoadFp8Matrix(w.Parts(), MatrixFormat::kFp8Rows, std::span(w.scales()).first(3)),
              FailsWith("has 3 scales but needs 4"));
  EXPECT_THAT(backend->LoadMatrix(w.Parts()), FailsWith("in FP8 if it has scales"));
  values[20] = NAN;
  EXPECT_THAT(backend->Quantize(backend->LoadMatrix(std::array{AsTensor(values, 4)}).value()),
              FailsWith("holds a NaN"));
}

}  // namespace
}  // namespace baton
