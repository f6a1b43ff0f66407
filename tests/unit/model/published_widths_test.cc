// The recorded cases are too narrow for the kernels that a GPU uses on real models. Here they get their
// published head sizes and dummy weights, and the GPU is compared with the CPU, whose kernels serve every
// size.
#include <cmath>
#include <iostream>
#include <string>
#include <tuple>
#include <vector>

#include "tests/support/backend/devices.h"
#include "tests/support/status_testing.h"
#include "tests/unit/model/logits.h"
#include "tests/unit/model/model_folder.h"

namespace baton {
namespace {

constexpr int kLength = 400;
// Some twenty roundings to bf16 lie between a token and its logits, each of up to 2^-8.
constexpr double kRounding = 0.02;

double RelativeDistance(const std::vector<float>& logits, const std::vector<float>& expected) {
  double errors = 0;
  double squares = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    errors += std::pow(logits[i] - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  return std::sqrt(errors / squares);
}

std::vector<float> Compute(const char* device, const ModelConfig& config, DType kv_type,
                           SpanKind kind = SpanKind::kPrompt) {
  std::vector<TokenId> tokens(kLength);
  for (int i = 0; i < kLength; ++i) tokens[i] = i * i % 97 % config.vocab_size;
  return ComputeLogits(device, config, nullptr, tokens, kind, kv_type).value();
}

void ExpectNear(const ModelConfig& config, DType kv_type, const std::vector<float>& expected, double bound) {
  for (const SpanKind kind : {SpanKind::kPrompt, SpanKind::kGenerated}) {
    const double distance = RelativeDistance(Compute("cuda", config, kv_type, kind), expected);
    std::cout << "off by " << distance << ", of " << bound << " allowed\n";
    EXPECT_LT(distance, bound);
  }
}

using PublishedWidthsTest = testing::TestWithParam<std::tuple<std::string, DType>>;

TEST_P(PublishedWidthsTest, TheGpuIsTheCpuUpToRounding) {
  if (IsMissing("cuda")) GTEST_SKIP() << "no GPU";
  const auto& [name, kv_type] = GetParam();
  ASSERT_OK_AND_ASSIGN(const ModelConfig sparse, LoadWithPublishedWidths(name));
  ModelConfig dense = sparse;
  if (dense.indexer) dense.indexer->top_k = 512;

  // An FP8 value that a rounding tips to its neighbour is off by as much as quantising makes all of them.
  const std::vector<float> expected = Compute("cpu", dense, kv_type);
  const double rounding = kRounding + RelativeDistance(Compute("cpu", dense, DType::kBf16), expected);
  ExpectNear(dense, kv_type, expected, rounding);
  ModelConfig wrong = dense;
  wrong.rope.theta *= 4;
  if (wrong.compressed) wrong.compressed->plain_rope.theta /= 100;
  EXPECT_GT(RelativeDistance(Compute("cpu", wrong, kv_type), expected), rounding);
  if (!sparse.indexer) return;

  // Rounding may also exchange the last chosen row for the next, which changes two rows of a query's.
  const std::vector<float> chosen = Compute("cpu", sparse, kv_type);
  ModelConfig fewer = sparse;
  fewer.indexer->top_k -= 2;
  const double bound = rounding + RelativeDistance(Compute("cpu", fewer, kv_type), chosen);
  ExpectNear(sparse, kv_type, chosen, bound);
  EXPECT_GT(RelativeDistance(expected, chosen), bound);
}

INSTANTIATE_TEST_SUITE_P(Cases, PublishedWidthsTest,
                         testing::Combine(testing::Values("deepseek_v3", "deepseek_v32", "deepseek_v4"),
                                          testing::Values(DType::kBf16, DType::kFp8)),
                         [](const auto& info) {
                           return std::get<0>(info.param) +
                                  (std::get<1>(info.param) == DType::kFp8 ? "_fp8" : "") + "_cuda";
                         });

}  // namespace
}  // namespace baton
