// Whole models on each back end, against what tests/reference/record.py recorded from transformers.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <iostream>
#include <limits>
#include <memory>
#include <numeric>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "engine/model/model.h"
#include "tests/support/backend/devices.h"
#include "tests/support/backend/fp8_support.h"
#include "tests/support/status_testing.h"
#include "tests/unit/model/logits.h"
#include "tests/unit/model/model_folder.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

void ExpectMatchesTransformers(std::string_view device, const fs::path& folder) {
  ASSERT_OK_AND_ASSIGN(const ModelConfig config, LoadModelConfig(folder));
  for (const SpanKind kind : {SpanKind::kPrompt, SpanKind::kGenerated}) {
    ASSERT_OK_AND_ASSIGN(const ErrorRatios ratios, MeasureError(device, folder, config, kind));
    std::cout << absl::StreamFormat(
        "%s positions: largest error %.2f and RMS error %.2f times transformers'\n",
        kind == SpanKind::kPrompt ? "prompt" : "generated", ratios.max, ratios.rms);
    EXPECT_LE(ratios.max, kMaxErrorRatio);
    EXPECT_LE(ratios.rms, kMaxErrorRatio);
  }
}

using LogitsTest = DeviceTest;

TEST_P(LogitsTest, RecordedCasesMatchTransformers) {
  std::set<fs::path> folders(fs::directory_iterator(RecordedCase("")), {});
  if (const char* names = std::getenv("BATON_TEST_CASES")) {
    folders.clear();
    for (const std::string_view name : absl::StrSplit(names, ',')) folders.insert(RecordedCase(name));
  }
  ASSERT_FALSE(folders.empty());
  for (const fs::path& folder : folders) {
    if (folder.filename().string().starts_with("fp8") && !HasFp8Matrices(GetParam())) continue;
    SCOPED_TRACE(folder);
    std::cout << folder.filename().string() << '\n';
    ExpectMatchesTransformers(GetParam(), folder);
  }
}

TEST_P(LogitsTest, RealModelMatchesTransformers) {
  const char* folder = std::getenv("BATON_TEST_REFERENCE");
  if (folder == nullptr) GTEST_SKIP() << "BATON_TEST_REFERENCE is not set to an --output of record.py";
  ExpectMatchesTransformers(GetParam(), folder);
}

TEST_P(LogitsTest, DummyWeightsGiveFiniteVariedRepeatableLogitsThrough32Layers) {
  for (const std::string_view name : {"llama_tied_fp16", "llama_linear_biases", "qwen3_fp32",
                                      "fp8_compressed_channel", "fp8_deepseek_block"}) {
    if (name.starts_with("fp8") && !HasFp8Matrices(GetParam())) continue;
    SCOPED_TRACE(name);
    const ScratchFolder folder(RecordedCase(name));
    folder.Override("config.json", R"("num_hidden_layers": 32, "hidden_size": 256, "intermediate_size": 512,
                                      "vocab_size": 1024, "rms_norm_eps": 1e-5, "layer_types": null)");
    ASSERT_OK_AND_ASSIGN(const ModelConfig config, LoadModelConfig(folder.path()));
    std::vector<TokenId> tokens(64);
    std::iota(tokens.begin(), tokens.end(), 0);
    const auto compute = [&] {
      return ComputeLogits(GetParam(), config, nullptr, tokens, SpanKind::kPrompt);
    };
    ASSERT_OK_AND_ASSIGN(const std::vector<float> logits, compute());

    EXPECT_TRUE(std::ranges::all_of(logits, [](float logit) { return std::abs(logit) < 10; }));
    // Greedy decoding should neither settle on one token nor repeat its input.
    std::set<std::ptrdiff_t> winners;
    for (const TokenId token : tokens) {
      const auto row =
          std::span(logits).subspan(static_cast<size_t>(token) * config.vocab_size, config.vocab_size);
      const std::ptrdiff_t winner = std::ranges::max_element(row) - row.begin();
      if (winner != token) winners.insert(winner);
    }
    EXPECT_GT(winners.size(), tokens.size() / 2);
    EXPECT_TRUE(compute().value() == logits);
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, LogitsTest, EveryDevice(), DeviceTest::Name);

// The comparison is worth only as much as the faults that it catches.
TEST(RecordedCasesTest, CatchASmallFaultInEachFeature) {
  using Fault = std::function<void(ModelConfig&)>;
  const std::vector<std::tuple<std::string_view, std::string_view, Fault>> faults = {
      {"llama3_sharded", "RoPE's middle band", [](ModelConfig& c) { c.rope.high_freq_factor = 3; }},
      {"llama_tied_fp16", "epsilon", [](ModelConfig& c) { c.rms_norm_eps = 0.04F; }},
      {"llama_linear_biases", "RoPE's factor", [](ModelConfig& c) { c.rope.factor = 3.5; }},
      {"llama_linear_biases", "MLP bias", [](ModelConfig& c) { c.mlp_bias = false; }},
      {"llama_linear_biases", "output bias", [](ModelConfig& c) { c.attention_output_bias = false; }},
      {"mistral_window", "wider window", [](ModelConfig& c) { ++c.sliding_window; }},
      {"mistral_window", "narrower window", [](ModelConfig& c) { --c.sliding_window; }},
      {"qwen2_yarn_mixed_windows", "QKV bias", [](ModelConfig& c) { c.qkv_bias = false; }},
      {"qwen2_yarn_mixed_windows", "YaRN's scale", [](ModelConfig& c) { c.rope.attention_factor = 1; }},
      {"qwen2_yarn_mixed_windows", "last layer's kind",
       [](ModelConfig& c) { c.layers.back() = LayerKind::kFull; }},
      {"qwen3_fp32", "query and key norms", [](ModelConfig& c) { c.qk_norm = false; }},
      {"mixtral", "weights' sum", [](ModelConfig& c) { c.experts->routing.normalizes = false; }},
      {"qwen3_moe", "one expert fewer", [](ModelConfig& c) { --c.experts->routing.chosen; }},
      {"minimax_m2", "choice bias", [](ModelConfig& c) { c.experts->tensors.choice_bias.clear(); }},
      {"minimax_m2", "scoring",
       [](ModelConfig& c) { c.experts->routing.scoring = Routing::Scoring::kSoftmax; }},
      {"minimax_m2", "partial RoPE", [](ModelConfig& c) { c.rope.rotary_share = 1; }},
      {"gpt_oss", "sinks", [](ModelConfig& c) { c.sinks = false; }},
      {"gpt_oss", "activation's limit", [](ModelConfig& c) { c.gating.limit = 8; }},
      {"gpt_oss", "wider window", [](ModelConfig& c) { ++c.sliding_window; }},
      {"deepseek_v2", "groups", [](ModelConfig& c) { ++c.experts->routing.chosen_groups; }},
      {"deepseek_v2", "YaRN's score scale", [](ModelConfig& c) { *c.attention_scale *= 0.9F; }},
      {"deepseek_v3", "groups' scores", [](ModelConfig& c) { c.experts->routing.group_terms = 1; }},
      {"deepseek_v3", "routed scale", [](ModelConfig& c) { c.experts->routing.scale *= 0.8F; }},
      {"deepseek_v3", "shared expert", [](ModelConfig& c) { c.experts->shared_size = 0; }},
      {"deepseek_v3", "RoPE's pairs", [](ModelConfig& c) { c.latent->pairs_are_neighbours = false; }},
      {"deepseek_v32", "one more row", [](ModelConfig& c) { ++c.indexer->top_k; }},
      {"deepseek_v4", "one row fewer", [](ModelConfig& c) { --c.indexer->top_k; }},
      {"deepseek_v4", "wider window", [](ModelConfig& c) { ++c.compressed->window; }},
      {"deepseek_v4", "one RoPE for all", [](ModelConfig& c) { c.compressed->plain_rope = c.rope; }},
      {"deepseek_v4", "YaRN's scale", [](ModelConfig& c) { c.rope.attention_factor = 1.14; }},
      {"deepseek_v4", "one Sinkhorn pass", [](ModelConfig& c) { c.streams.iterations = 1; }},
      {"deepseek_v4", "activation's limit", [](ModelConfig& c) { c.gating.limit = 1.5; }},
      {"deepseek_v4", "scoring",
       [](ModelConfig& c) { c.experts->routing.scoring = Routing::Scoring::kSigmoid; }},
      {"fp8_rows_deepseek_v4", "limit in FP8 and FP4", [](ModelConfig& c) { c.gating.limit = 10; }},
      {"gemma4_dense", "logits' cap", [](ModelConfig& c) { c.logit_cap = 3.5F; }},
      {"gemma4_dense", "value norm", [](ModelConfig& c) { c.value_norm = false; }},
      {"gemma4_dense", "activation", [](ModelConfig& c) { c.gating = {}; }},
      {"gemma4_dense", "full layers' RoPE",
       [](ModelConfig& c) { c.full_heads->rope.type = RopeConfig::Type::kDefault; }},
      {"gemma4_moe", "experts' scales", [](ModelConfig& c) { c.experts->tensors.scales.clear(); }},
  };
  for (const auto& [name, description, apply] : faults) {
    ASSERT_OK_AND_ASSIGN(ModelConfig config, LoadModelConfig(RecordedCase(name)));
    apply(config);
    ASSERT_OK_AND_ASSIGN(const ErrorRatios ratios,
                         MeasureError("cpu", RecordedCase(name), config, SpanKind::kPrompt));
    EXPECT_GT(ratios.max, kMaxErrorRatio) << description;
  }
}

TEST(RecordedCasesTest, CatchAMisreadScaleOfAnAdapter) {
  for (const auto& [name, members] : {std::pair("lora_llama", R"("lora_alpha": 22)"),
                                      {"lora_qwen3_patterns", R"("use_rslora": false)"},
                                      {"lora_qwen3_patterns", R"("alpha_pattern": {"up_proj": 5})"},
                                      {"lora_qwen3_patterns", R"("alpha_pattern": null)"}}) {
    const ScratchFolder folder(RecordedCase(name));
    folder.Override("adapter/adapter_config.json", members);
    ASSERT_OK_AND_ASSIGN(const ModelConfig config, LoadModelConfig(folder.path()));
    ASSERT_OK_AND_ASSIGN(const ErrorRatios ratios,
                         MeasureError("cpu", folder.path(), config, SpanKind::kPrompt));
    EXPECT_GT(ratios.max, kMaxErrorRatio) << members;
  }
}

TEST(LoadModelTest, NamesTheTensorThatDisagreesWithTheConfig) {
  const auto load_with = [](std::string_view members) {
    const ScratchFolder folder(RecordedCase("llama_tied_fp16"));
    folder.Override("config.json", members);
    return MeasureError("cpu", folder.path(), LoadModelConfig(folder.path()).value(), SpanKind::kPrompt)
        .status();
  };
  EXPECT_THAT(load_with(R"("tie_word_embeddings": false)"), FailsWith("lacks tensor lm_head.weight"));
  EXPECT_THAT(load_with(R"("num_key_value_heads": 1)"),
              FailsWith("layers.0.self_attn.k_proj.weight has shape"));
  EXPECT_OK(load_with(R"("num_hidden_layers": 1)"));
}

TEST(LoadModelTest, RefusesAnNvfp4CacheForLatentAttention) {
  EXPECT_OK(CheckSupported(LoadModelConfig(RecordedCase("nvfp4_cache")).value(), DType::kNvfp4));
  EXPECT_THAT(CheckSupported(LoadModelConfig(RecordedCase("deepseek_v3")).value(), DType::kNvfp4),
              FailsWith("latent attention has no such cache"));
}

TEST(LoadModelTest, RefusesARopeTableLargerThanMemory) {
  ASSERT_OK_AND_ASSIGN(ModelConfig config, LoadModelConfig(RecordedCase("qwen3_fp32")));
  ASSERT_OK_AND_ASSIGN(
      const std::unique_ptr<Backend> backend,
      CreateBackend("cpu", {{1, 1, 1, 1, 1}, config.vocab_size, config.num_heads, config.head_dim}));
  config.head_dim = 4096;
  EXPECT_THAT(LoadModel(config, nullptr, std::numeric_limits<int>::max(), *backend),
              FailsWith("lower --max-model-len"));
}

}  // namespace
}  // namespace baton
