// Whole models on each back end, against what tests/reference/record.py recorded from transformers.
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <limits>
#include <memory>
#include <numeric>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/strings/str_format.h"
#include "engine/model/json_field.h"
#include "engine/model/model.h"
#include "engine/model/peft_adapter.h"
#include "engine/runtime/device.h"
#include "tests/support/backend/fp8_support.h"
#include "tests/support/backend/plan_builder.h"
#include "tests/support/status_testing.h"
#include "tests/unit/model/model_folder.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr int kBlockSize = 16;
constexpr int kPromptChunk = 37;  // Ends inside a block.
constexpr double kMaxErrorRatio = 2;
constexpr int kAdapterSlot = 1;

// The logits at every position: of a prompt in chunks, or of generated tokens one at a time.
absl::StatusOr<std::vector<float>> ComputeLogits(std::string_view device, const ModelConfig& config,
                                                 const Checkpoint* checkpoint,
                                                 std::span<const TokenId> tokens, SpanKind kind,
                                                 DType kv_type = DType::kBf16,
                                                 const std::optional<PeftAdapter>& adapter = {}) {
  const auto length = static_cast<int>(tokens.size());
  const StepLimits limits = {.max_rows = kPromptChunk,
                             .max_spans = 1,
                             .max_samples = kPromptChunk,
                             .max_edits = 1,
                             .max_positions = length};
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend,
                        CreateBackend(device, {.limits = limits,
                                               .vocab_size = config.vocab_size,
                                               .num_heads = config.num_heads,
                                               .head_dim = config.head_dim,
                                               .kv_type = kv_type}));
  const int rank = adapter ? adapter->max_rank() : 0;
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Model> model,
                        LoadModel(config, checkpoint, length, *backend, rank));
  if (adapter) {
    ABSL_ASSIGN_OR_RETURN(const PackedAdapter packed, adapter->Pack(MakeAdapterLayout(config, rank)));
    ABSL_RETURN_IF_ERROR(backend->AllocateAdapters(kAdapterSlot + 1, std::ssize(packed.slot)));
    ABSL_RETURN_IF_ERROR(backend->WriteAdapter(kAdapterSlot, packed.slot));
  }
  KvLayout layout = MakeKvLayout(config, kBlockSize, kv_type);
  for (CacheGroup& group : layout.groups) group.num_blocks = group.BlocksFor(length);
  ABSL_RETURN_IF_ERROR(backend->Start(layout, [&](Ops& ops) { model->Forward(ops); }));

  PlanBuilder builder(layout);
  const int sequence = builder.NewSequence();
  const int chunk = kind == SpanKind::kPrompt ? kPromptChunk : 1;
  std::vector<float> logits;
  for (int first = 0; first < length; first += chunk) {
    builder.AddSpan(sequence, tokens.subspan(first, std::min(chunk, length - first)), kind,
                    LogitsFor::kEveryRow);
    StepPlan plan = builder.TakePlan();
    if (adapter) plan.spans.front().adapter = kAdapterSlot;
    ABSL_RETURN_IF_ERROR(RunStep(*backend, std::move(plan)).status());
    ABSL_ASSIGN_OR_RETURN(const std::vector<float> rows, backend->ReadLogits());
    logits.insert(logits.end(), rows.begin(), rows.end());
  }
  return logits;
}

// Our error against fp32, over transformers' own in bf16, with inputs and KV rounded to FP8 where the case
// has them so. Infinite if any logit is not finite.
struct ErrorRatios {
  double max = 0;
  double rms = 0;
};

absl::StatusOr<ErrorRatios> MeasureError(std::string_view device, const fs::path& folder, ModelConfig config,
                                         SpanKind kind) {
  ABSL_ASSIGN_OR_RETURN(const JsonField reference, JsonField::Read(folder / "reference.json"));
  std::vector<TokenId> tokens;
  for (const JsonField& token : reference["tokens"].Items())
    tokens.push_back(token.Int(0, config.vocab_size - 1));
  const double their_max = reference["bf16_max_error"].Or(reference["fp8_max_error"]).Number(1e-6, 10);
  const double their_rms = reference["bf16_rms_error"].Or(reference["fp8_rms_error"]).Number(1e-6, 10);
  config.quantization.at_load = reference["quantize_at_load"].Bool(false);
  const DType kv_type = reference["fp8_kv_cache"].Bool(false) ? DType::kFp8 : DType::kBf16;
  ABSL_RETURN_IF_ERROR(reference.status());

  ABSL_ASSIGN_OR_RETURN(const Checkpoint checkpoint, Checkpoint::Open(folder));
  std::optional<PeftAdapter> adapter;
  if (fs::exists(folder / "adapter")) {
    ABSL_ASSIGN_OR_RETURN(adapter, PeftAdapter::Open(folder / "adapter"));
  }
  ABSL_ASSIGN_OR_RETURN(const std::vector<float> logits,
                        ComputeLogits(device, config, &checkpoint, tokens, kind, kv_type, adapter));
  const size_t bytes = logits.size() * sizeof(float);
  if (fs::file_size(folder / "logits.f32") != bytes) return absl::InternalError("wrong number of logits");
  std::vector<float> exact(logits.size());
  std::ifstream(folder / "logits.f32", std::ios::binary)
      .read(reinterpret_cast<char*>(exact.data()), static_cast<std::streamsize>(bytes));

  double max = 0;
  double squares = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    const double error =
        std::isnan(logits[i]) ? std::numeric_limits<double>::infinity() : logits[i] - exact[i];
    max = std::max(max, std::abs(error));
    squares += error * error;
  }
  return ErrorRatios{max / their_max, std::sqrt(squares / static_cast<double>(exact.size())) / their_rms};
}

void ExpectMatchesTransformers(std::string_view device, const fs::path& folder) {
  ASSERT_OK_AND_ASSIGN(const ModelConfig config, LoadModelConfig(folder));
  for (const SpanKind kind : {SpanKind::kPrompt, SpanKind::kGenerated}) {
    ASSERT_OK_AND_ASSIGN(const ErrorRatios ratios, MeasureError(device, folder, config, kind));
    std::cout << absl::StreamFormat(
        "%s positions: largest error %.2f and RMS error %.2f times transformers' in bf16\n",
        kind == SpanKind::kPrompt ? "prompt" : "generated", ratios.max, ratios.rms);
    EXPECT_LE(ratios.max, kMaxErrorRatio);
    EXPECT_LE(ratios.rms, kMaxErrorRatio);
  }
}

class LogitsTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "cuda" && !CudaIsAvailable()) GTEST_SKIP() << "no GPU";
  }
};

TEST_P(LogitsTest, RecordedCasesMatchTransformers) {
  const std::set<fs::path> folders(fs::directory_iterator(RecordedCase("")), {});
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

INSTANTIATE_TEST_SUITE_P(Devices, LogitsTest, testing::Values("cpu", "cuda"),
                         [](const testing::TestParamInfo<std::string>& info) { return info.param; });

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

// A recorded FP8 case whose tensors a test changes.
class EditedCase {
 public:
  explicit EditedCase(std::string_view name)
      : folder_(RecordedCase(name)),
        original_(Checkpoint::Open(RecordedCase(name)).value()),
        tensors_(original_.tensors()) {}

  const ScratchFolder& folder() const { return folder_; }
  // Names are within the first layer.
  Checkpoint::Tensor& operator[](std::string_view name) {
    return tensors_[absl::StrCat("model.layers.0.", name)];
  }
  EditedCase& Remove(std::string_view name) {
    CHECK_EQ(tensors_.erase(absl::StrCat("model.layers.0.", name)), 1U) << name;
    return *this;
  }
  EditedCase& Set(std::string_view name, std::vector<int64_t> shape, std::vector<float> values) {
    (*this)[name] = {"F32", std::move(shape),
                     std::as_bytes(std::span(values_.emplace_back(std::move(values))))};
    return *this;
  }
  // Multiplies the tensor's last value.
  EditedCase& Scale(std::string_view name, float factor) {
    const Checkpoint::Tensor& tensor = (*this)[name];
    CHECK_EQ(tensor.dtype, "F32") << name;
    std::vector<float> values(tensor.bytes.size() / sizeof(float));
    std::memcpy(values.data(), tensor.bytes.data(), tensor.bytes.size());
    values.back() *= factor;
    return Set(name, tensor.shape, values);
  }

  absl::StatusOr<ErrorRatios> Measure() const {
    folder_.Write("model.safetensors", JoinTensors(tensors_));
    return MeasureError("cpu", folder_.path(), LoadModelConfig(folder_.path()).value(), SpanKind::kPrompt);
  }

 private:
  ScratchFolder folder_;
  Checkpoint original_;
  Checkpoint::Tensors tensors_;
  std::vector<std::vector<float>> values_;
};

TEST(Fp8CheckpointTest, TheComparisonCatchesOneWrongScale) {
  for (const auto& [name, tensor] : {std::pair("fp8_autofp8_tensor", "self_attn.k_proj.weight_scale"),
                                     {"fp8_modelopt_tensor", "mlp.up_proj.weight_scale"},
                                     {"fp8_deepseek_block", "mlp.down_proj.weight_scale_inv"}}) {
    EXPECT_GT(EditedCase(name).Scale(tensor, 1.5F).Measure().value().rms, kMaxErrorRatio) << tensor;
  }
  EditedCase channels("fp8_compressed_channel");
  channels["mlp.up_proj.weight_scale"] = channels["mlp.gate_proj.weight_scale"];
  EXPECT_GT(channels.Measure().value().rms, kMaxErrorRatio);

  // A KV scale only places values within FP8's range, so it must be far off to matter.
  for (const auto& [name, tensor] : {std::pair("fp8_autofp8_tensor", "self_attn.k_proj.output_scale"),
                                     {"fp8_modelopt_tensor", "self_attn.v_proj.v_scale"},
                                     {"fp8_compressed_channel", "self_attn.k_scale"}}) {
    EXPECT_GT(EditedCase(name).Set(tensor, {}, {1}).Measure().value().rms, kMaxErrorRatio) << tensor;
  }
}

TEST(Fp8CheckpointTest, OtherSpellingsGiveTheSameLogits) {
  const auto error_of = [](const EditedCase& edited) { return edited.Measure().value().rms; };
  EditedCase blocks("fp8_deepseek_block");
  const double blocks_error = error_of(blocks);
  blocks["mlp.up_proj.weight_scale"] = blocks["mlp.up_proj.weight_scale_inv"];
  blocks["mlp.up_proj.weight_scale"].shape = {2, 1, 1, 1};
  EXPECT_EQ(error_of(blocks.Remove("mlp.up_proj.weight_scale_inv")), blocks_error);

  EditedCase tensors("fp8_modelopt_tensor");
  constexpr uint16_t kHalf = 0x1000;  // 2^-11 in fp16.
  const double tensors_error = error_of(tensors.Set("mlp.up_proj.weight_scale", {}, {0x1p-11F}));
  tensors["mlp.up_proj.weight_scale"] = {"F16", {1}, std::as_bytes(std::span(&kHalf, 1))};
  tensors["self_attn.k_proj.k_scale"].shape = {1, 1, 1};
  tensors.Scale("mlp.up_proj.input_scale", 1000);
  tensors.folder().Write("hf_quant_config.json", R"({"quantization": {"quant_algo": "FP8"}})");
  EXPECT_EQ(error_of(tensors), tensors_error);
}

TEST(Fp8CheckpointTest, NamesABadScale) {
  constexpr std::string_view kScale = "mlp.down_proj.weight_scale";
  const auto tensors = [] { return EditedCase("fp8_autofp8_tensor"); };
  EXPECT_THAT(tensors().Remove(kScale).Measure(),
              FailsWith("lacks tensor model.layers.0.mlp.down_proj.weight_scale"));
  EXPECT_THAT(tensors().Set(kScale, {2}, {1, 1}).Measure(),
              FailsWith("weight_scale has shape [2], but config.json calls for [1]"));
  EXPECT_THAT(tensors().Set(kScale, {}, {NAN}).Measure(), FailsWith("down_proj.weight_scale holds nan"));
  EXPECT_THAT(tensors().Set(kScale, {}, {INFINITY}).Measure(), FailsWith("down_proj.weight_scale holds inf"));
  EXPECT_THAT(tensors().Set(kScale, {}, {-2}).Measure(), FailsWith("down_proj.weight_scale holds -2"));
  EXPECT_THAT(tensors().Scale("self_attn.v_proj.output_scale", 0).Measure(),
              FailsWith("v_proj.output_scale holds 0"));
  EXPECT_THAT(tensors().Remove("self_attn.v_proj.output_scale").Measure(),
              FailsWith("lacks the scale of that layer's values"));
  EXPECT_THAT(EditedCase("fp8_deepseek_block").Set("mlp.down_proj.weight_scale_inv", {1, 1}, {1}).Measure(),
              FailsWith("has shape [1, 1], but config.json calls for [1, 2]"));
}

TEST(Fp8CheckpointTest, NamesAWeightOfTheWrongType) {
  for (const std::string dtype : {"F8_E5M2", "F8_E4M3FNUZ", "I8"}) {
    EditedCase edited("fp8_autofp8_tensor");
    edited["mlp.down_proj.weight"].dtype = dtype;
    EXPECT_THAT(edited.Measure(), FailsWith("down_proj.weight is " + dtype + ", but must be F8_E4M3"));
  }
  EditedCase edited("fp8_autofp8_tensor");
  edited.Set("mlp.up_proj.weight", {80, 64}, std::vector<float>(size_t{80} * 64));
  EXPECT_THAT(edited.Measure(), FailsWith("up_proj.weight is F32, but must be F8_E4M3"));
  EXPECT_THAT(edited.Remove("mlp.up_proj.weight_scale").Measure(),
              FailsWith("up_proj.weight are quantised differently"));
  edited.folder().Override("config.json", R"("quantization_config": null)");
  EXPECT_THAT(edited.Measure(), FailsWith("q_proj.weight is F8_E4M3, but must be BF16, F16 or F32"));
}

TEST(Fp8CheckpointTest, NamesAShapeThatTheFormatLacks) {
  const auto load_with = [](std::string_view name, std::string_view members) {
    const ScratchFolder folder(RecordedCase(name));
    folder.Override("config.json", members);
    return ComputeLogits("cpu", LoadModelConfig(folder.path()).value(), nullptr, std::vector{0},
                         SpanKind::kPrompt)
        .status();
  };
  EXPECT_THAT(load_with("fp8_autofp8_tensor", R"("intermediate_size": 88)"),
              FailsWith("down_proj.weight has 88 columns"));
  EXPECT_THAT(load_with("fp8_deepseek_block", R"("head_dim": 64)"), FailsWith("k_proj.weight has 64 rows"));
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
