// The config.json files of published models, from the folder that BATON_TEST_DATA names.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "tests/support/backend/devices.h"
#include "tests/support/status_testing.h"
#include "tests/unit/model/logits.h"
#include "tests/unit/model/model_folder.h"

namespace baton {
namespace {

class PublishedConfigsTest : public testing::Test {
 protected:
  void SetUp() override {
    const char* data = std::getenv("BATON_TEST_DATA");
    if (data == nullptr) GTEST_SKIP() << "BATON_TEST_DATA is not set";
    root_ = std::filesystem::path(data) / "model-configs";
  }

  std::filesystem::path root_;
};

TEST_F(PublishedConfigsTest, HaveTheParametersThatTransformersCounts) {
  const std::map<std::string, uint64_t> parameters = {
      {"meta-llama--Meta-Llama-3.1-8B", 8'030'261'248},
      {"meta-llama--Meta-Llama-3.1-70B", 70'553'706'496},
      {"Qwen--Qwen3-0.6B", 596'049'920},
      {"Qwen--Qwen3-8B", 8'190'735'360},
      {"Qwen--Qwen3-30B-A3B", 30'532'122'624},
      {"mistralai--Mixtral-8x7B-v0.1", 46'702'792'704},
      {"openai--gpt-oss-20b", 20'914'757'184},
  };
  for (const auto& [name, count] : parameters) {
    ASSERT_OK_AND_ASSIGN(ModelConfig config, LoadModelConfig(root_ / name));
    config.quantization = {};
    EXPECT_EQ(WeightBytes(config), 2 * count) << name;
  }
  EXPECT_EQ(DescribeQuantization(LoadModelConfig(root_ / "nvidia--Llama-3.1-70B-Instruct-FP8").value()),
            "fp8 (320 matrices by rows, 0 by blocks)");
}

TEST_F(PublishedConfigsTest, DeepseeksCachesHaveThePublishedSizes) {
  const auto bytes_for_128 = [&](const char* name) {
    std::vector<uint64_t> bytes;
    for (const CacheGroup& group :
         MakeKvLayout(LoadModelConfig(root_ / name).value(), 128, DType::kFp8).groups)
      bytes.push_back(group.bytes_per_block);
    return bytes;
  };
  EXPECT_THAT(bytes_for_128("deepseek-ai--DeepSeek-V3.2"), testing::ElementsAre(128 * 61 * (656 + 132)));
  // The compressed rows, a lone one padded to 16 bytes; the parts of runs of 4; the window, with the parts of
  // runs of 128.
  EXPECT_THAT(bytes_for_128("deepseek-ai--DeepSeek-V4-Flash"),
              testing::ElementsAre(21 * 32 * (584 + 132) + 20 * (584 + 8), 128 * 21 * 2 * 4 * (512 + 128),
                                   128 * (43 * 584 + 20 * 2 * 2 * 512)));
}

// Keeps every size of a layer but the number of experts, and the first and last layer, which may differ in
// kind.
void CutDown(ModelConfig& config) {
  config.vocab_size = 1024;
  config.layers = {config.layers.front(), config.layers.back()};
  if (config.compressed)
    config.compressed->layers = {config.compressed->layers[2], config.compressed->layers[3]};
  config.hashed_layers = std::min(config.hashed_layers, 1);
  if (!config.experts) return;
  std::vector<bool>& in_layer = config.experts->in_layer;
  in_layer = {in_layer.front(), in_layer.back()};
  config.experts->routing.experts = std::min(config.experts->routing.experts, 16);
}

class CutDownTest : public PublishedConfigsTest, public testing::WithParamInterface<std::string> {};
INSTANTIATE_TEST_SUITE_P(Devices, CutDownTest, EveryDevice(), DeviceTest::Name);

TEST_P(CutDownTest, PublishedConfigsRunOnDummyWeights) {
  if (IsMissing(GetParam())) GTEST_SKIP() << "no GPU";
  for (const char* name :
       {"Qwen--Qwen3-30B-A3B", "Qwen--Qwen3-30B-A3B-FP8", "mistralai--Mixtral-8x7B-v0.1",
        "MiniMaxAI--MiniMax-M2.5", "openai--gpt-oss-20b", "deepseek-ai--DeepSeek-V3",
        "deepseek-ai--DeepSeek-V3.2", "deepseek-ai--DeepSeek-V4-Flash", "deepseek-ai--DeepSeek-V4-Pro",
        "google--gemma-4-26B-A4B", "nvidia--Gemma-4-31B-IT-NVFP4"}) {
    SCOPED_TRACE(name);
    ASSERT_OK_AND_ASSIGN(ModelConfig config, LoadModelConfig(root_ / name));
    CutDown(config);
    ASSERT_OK_AND_ASSIGN(
        const std::vector<float> logits,
        ComputeLogits(GetParam(), config, nullptr, std::vector{5, 6, 7, 8, 9}, SpanKind::kPrompt));
    EXPECT_TRUE(std::ranges::all_of(logits, [](float logit) { return std::abs(logit) < 30; }));
    EXPECT_GT(std::ranges::max(logits), 1);
  }
}

}  // namespace
}  // namespace baton
