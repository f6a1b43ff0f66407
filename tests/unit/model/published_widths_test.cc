// The recorded cases are too narrow for the kernels that a GPU uses on real models. Here they get their
// published head sizes and dummy weights, and the GPU is compared with the CPU, whose kernels serve every
// size.
#include <cmath>
#include <filesystem>
#include <iostream>
#include <string>
#include <tuple>
#include <vector>

#include "base/file.h"
#include "tests/support/backend/devices.h"
#include "tests/support/status_testing.h"
#include "tests/unit/model/logits.h"
#include "tests/unit/model/model_folder.h"

namespace baton {
namespace {

constexpr int kLength = 400;

double RelativeDistance(const std::vector<float>& logits, const std::vector<float>& expected) {
  double errors = 0;
  double squares = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    errors += std::pow(logits[i] - expected[i], 2);
    squares += std::pow(expected[i], 2);
  }
  return std::sqrt(errors / squares);
}

using PublishedWidthsTest = testing::TestWithParam<std::tuple<std::string, DType>>;

TEST_P(PublishedWidthsTest, TheGpuIsTheCpuUpToRounding) {
  if (IsMissing("cuda")) GTEST_SKIP() << "no GPU";
  const auto& [name, kv_type] = GetParam();
  const ScratchFolder folder(RecordedCase(name));
  const std::string widths = ReadTextFile(RecordedCase("../published_widths") / (name + ".json")).value();
  folder.Override("config.json", widths.substr(1, widths.rfind('}') - 1));
  ASSERT_OK_AND_ASSIGN(ModelConfig config, LoadModelConfig(folder.path()));
  std::vector<TokenId> tokens(kLength);
  for (int i = 0; i < kLength; ++i) tokens[i] = i * i % 97 % config.vocab_size;
  const auto compute = [&](const char* device, SpanKind kind) {
    return ComputeLogits(device, config, nullptr, tokens, kind, kv_type);
  };

  ASSERT_OK_AND_ASSIGN(const std::vector<float> expected, compute("cpu", SpanKind::kPrompt));
  ASSERT_OK_AND_ASSIGN(const std::vector<float> prompt, compute("cuda", SpanKind::kPrompt));
  ASSERT_OK_AND_ASSIGN(const std::vector<float> generated, compute("cuda", SpanKind::kGenerated));
  config.rope.theta *= 4;
  ASSERT_OK_AND_ASSIGN(const std::vector<float> wrong, compute("cpu", SpanKind::kPrompt));
  const double fault = RelativeDistance(wrong, expected);
  for (const std::vector<float>* logits : {&prompt, &generated}) {
    const double distance = RelativeDistance(*logits, expected);
    std::cout << "off by " << distance << ", where wrong angles are off by " << fault << '\n';
    EXPECT_LT(distance, fault / 2);
    // Some twenty roundings to bf16 lie between a token and its logits, each of up to 2^-8.
    EXPECT_LT(distance, 0.02);
  }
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
