// Models divided among ranks, against what tests/reference/record.py recorded from transformers.
#include "engine/model/sharding.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_format.h"
#include "engine/model/model.h"
#include "tests/support/status_testing.h"
#include "tests/unit/model/logits.h"
#include "tests/unit/model/model_folder.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<ModelConfig> Divide(const fs::path& folder, Shard shard, bool expert_parallel = false) {
  return ShardConfig(LoadModelConfig(folder).value(), shard, expert_parallel);
}

TEST(ShardingTest, EveryRecordedCaseMatchesTransformersAtEveryRankCountThatItAllows) {
  std::map<std::string, std::set<std::string>> ran;
  for (const fs::path& folder : std::set<fs::path>(fs::directory_iterator(RecordedCase("")), {})) {
    const std::string name = folder.filename();
    if (name == "gptq_4bit_reordered" || name == "fp8_deepseek_v3") continue;  // Refused, as shown below.
    for (const int ranks : {2, 3, 4}) {
      for (const bool expert_parallel : {false, true}) {
        const absl::StatusOr<ModelConfig> config = Divide(folder, {0, ranks}, expert_parallel);
        if (!config.ok()) continue;
        const bool whole_experts = config->experts && config->experts->stay_whole;
        const std::string how = absl::StrCat(ranks, " ranks", whole_experts ? ", whole experts" : "");
        if (!ran[name].insert(how).second) continue;
        SCOPED_TRACE(absl::StrCat(name, ", ", how));
        for (const SpanKind kind : {SpanKind::kPrompt, SpanKind::kGenerated}) {
          ASSERT_OK_AND_ASSIGN(const ErrorRatios ratios, MeasureError("cpu", folder, *config, kind));
          EXPECT_LE(ratios.max, kMaxErrorRatio);
          EXPECT_LE(ratios.rms, kMaxErrorRatio);
          if (kind == SpanKind::kPrompt)
            std::cout << absl::StreamFormat("%s, %s: largest error %.2f times transformers'\n", name, how,
                                            ratios.max);
        }
      }
    }
    EXPECT_FALSE(ran[name].empty()) << name;
  }
  EXPECT_THAT(ran["mxfp4_gpt_oss_wide"], testing::UnorderedElementsAre("2 ranks", "2 ranks, whole experts"));
  EXPECT_THAT(ran["minimax_m2"], testing::Contains("4 ranks, whole experts"));
}

TEST(ShardingTest, ARankHoldsItsShareOfTheWeightsAndOfTheCache) {
  const ScratchFolder folder(RecordedCase("mixtral"));
  folder.Override("config.json", R"("hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 32000,
      "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128, "num_local_experts": 16)");
  const ModelConfig whole = LoadModelConfig(folder.path()).value();
  const auto block_bytes = [](const ModelConfig& config) {
    return MakeKvLayout(config, 16).groups[0].bytes_per_block;
  };
  for (const bool expert_parallel : {false, true}) {
    for (const int ranks : {2, 8, 16}) {
      ASSERT_OK_AND_ASSIGN(const ModelConfig share, ShardConfig(whole, {ranks - 1, ranks}, expert_parallel));
      EXPECT_NEAR(1.0 * ranks * WeightBytes(share) / WeightBytes(whole), 1, 0.01);
      EXPECT_EQ(block_bytes(share) * std::min(ranks, 8), block_bytes(whole));
    }
  }
}

TEST(ShardingTest, NamesWhatCannotBeDividedAndTheCountsThatWork) {
  EXPECT_THAT(
      Divide(RecordedCase("llama3_sharded"), {0, 3}),
      FailsWith(
          "is 3 but so many ranks cannot share its 4 attention heads evenly; this model allows 1, 2, 4"));
  EXPECT_THAT(Divide(RecordedCase("gpt_oss_wide"), {0, 4}), FailsWith("its 3 experts"));
  EXPECT_THAT(Divide(RecordedCase("llama3_sharded"), {0, 2}, true),
              FailsWith("LlamaForCausalLM has no experts"));
  const ScratchFolder folder(RecordedCase("llama3_sharded"));
  folder.Override("config.json", R"("num_attention_heads": 12, "num_key_value_heads": 4)");
  EXPECT_THAT(Divide(folder.path(), {0, 6}),
              FailsWith("its 4 KV heads evenly; this model allows 1, 2, 4, 12"));
}

TEST(ShardingTest, RefusesACutThatTheFormatCannotMake) {
  const fs::path reordered = RecordedCase("gptq_4bit_reordered");
  EXPECT_THAT(MeasureError("cpu", reordered, Divide(reordered, {0, 2}).value(), SpanKind::kPrompt),
              FailsWith("has its columns reordered"));

  EXPECT_THAT(CheckSupported(Divide(RecordedCase("fp8_deepseek_v3"), {1, 2}).value()),
              FailsWith("q_b_proj.weight after 80 rows, but its format needs a multiple of 128"));
}

TEST(ShardingTest, DummyWeightsDifferFromRankToRank) {
  for (const std::string_view name :
       {"llama3_sharded", "awq_deepseek_v2", "fp8_deepseek_block", "mxfp4_gpt_oss_wide"}) {
    const ModelConfig config = Divide(RecordedCase(name), {0, 2}).value();
    ASSERT_OK_AND_ASSIGN(const std::vector<float> logits,
                         ComputeLogits("cpu", config, nullptr, std::vector<TokenId>{5}, SpanKind::kPrompt));
    EXPECT_TRUE(std::ranges::all_of(logits, [](float logit) { return std::abs(logit) < 10; })) << name;
    EXPECT_EQ(std::set(logits.begin(), logits.end()).size(), config.vocab_size) << name;
  }
}

}  // namespace
}  // namespace baton
