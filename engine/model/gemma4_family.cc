// Gemma 4's text model, dense or with experts. Each block has a norm after it as well as before, and the full
// layers have fewer and larger heads than the window layers.
#include <array>
#include <cmath>
#include <limits>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "engine/model/architecture.h"
#include "engine/model/blocks.h"
#include "engine/model/rope.h"

namespace baton::gemma4_family {
namespace {

constexpr int kMaxInt = std::numeric_limits<int>::max();
constexpr auto kUnsupported = absl::StatusCode::kUnimplemented;

class Gemma4 final : public LoadableModel {
 public:
  explicit Gemma4(ModelConfig config) : config_(std::move(config)), layers_(config_.layers.size()) {
    for (int i = 0; i < config_.num_layers(); ++i) {
      layers_[i].attention = MakeAttention(config_, i);
      layers_[i].mlp = MakeMlp(config_, "mlp.", config_.intermediate_size);
      if (config_.experts) layers_[i].experts = MakeExperts(config_, *config_.experts);
    }
  }

  Activation RunLayers(Ops& ops, Tap tap) const override;
  void Logits(Ops& ops, Activation hidden) const override;
  const Matrix& Embedding() const override { return ends_.embedding; }
  WeightTable Weights() override;
  absl::Status Allocate(SharedBuffers& shared) override;

 private:
  struct Layer {
    Vector before_attention, after_attention, before_mlp, after_both;
    Vector after_mlp, before_router, before_experts, after_experts;  // Only with experts.
    std::unique_ptr<Block> attention, mlp;
    std::unique_ptr<ExpertBlock> experts;
    float scale = 1;
  };

  ModelConfig config_;
  ModelEnds ends_;
  std::vector<Layer> layers_;
  Activation residual_, hidden_, router_in_, experts_in_, mixed_;
};

Activation Gemma4::RunLayers(Ops& ops, Tap tap) const {
  const float epsilon = config_.rms_norm_eps;
  const float root_of_width = std::sqrt(static_cast<float>(config_.hidden_size));
  ops.Embed(ends_.embedding, residual_);
  ops.Scale(residual_, root_of_width);
  for (int i = 0; i < config_.num_layers(); ++i) {
    const Layer& layer = layers_[i];
    tap(i, residual_);
    ops.RmsNorm(residual_, layer.before_attention, epsilon, hidden_);
    layer.attention->Forward(ops, hidden_);
    ops.SumOverRanks(hidden_);
    ops.RmsNorm(hidden_, layer.after_attention, epsilon, hidden_);

    ops.AddRmsNorm(hidden_, residual_, layer.before_mlp, epsilon, hidden_);
    layer.mlp->Forward(ops, hidden_);
    ops.SumOverRanks(hidden_);
    if (layer.experts != nullptr) {
      ops.RmsNorm(hidden_, layer.after_mlp, epsilon, hidden_);
      ops.RmsNorm(residual_, layer.before_router, epsilon, router_in_);
      ops.Scale(router_in_, 1 / root_of_width);
      ops.RmsNorm(residual_, layer.before_experts, epsilon, experts_in_);
      layer.experts->Mix(ops, router_in_, experts_in_, mixed_);
      ops.SumOverRanks(mixed_);
      ops.RmsNorm(mixed_, layer.after_experts, epsilon, mixed_);
      ops.Add(mixed_, hidden_);
    }
    ops.RmsNorm(hidden_, layer.after_both, epsilon, hidden_);
    ops.Add(hidden_, residual_);
    ops.Scale(residual_, layer.scale);
  }
  tap(config_.num_layers(), residual_);
  ops.RmsNorm(residual_, ends_.norm, epsilon, hidden_);
  return hidden_;
}

void Gemma4::Logits(Ops& ops, Activation hidden) const {
  ops.Logits(hidden, ends_.Head(config_));
  if (config_.logit_cap > 0) ops.CapLogits(config_.logit_cap);
}

WeightTable Gemma4::Weights() {
  WeightTable table = ends_.Weights(config_);
  for (int i = 0; i < config_.num_layers(); ++i) {
    Layer& layer = layers_[i];
    LayerWeights weights(table, config_.LayerPrefix(i));
    const auto add_norm = [&](Vector& norm, const char* name, float dummy_gain = 1) {
      weights.Add({&norm, ShardAxis::kNone, {{name, {config_.hidden_size}}}, dummy_gain});
    };
    add_norm(layer.before_attention, "input_layernorm.weight");
    layer.attention->AddWeights(weights);
    add_norm(layer.after_attention, "post_attention_layernorm.weight", kDummyAttentionGain);
    add_norm(layer.before_mlp, "pre_feedforward_layernorm.weight");
    layer.mlp->AddWeights(weights);
    add_norm(layer.after_both, "post_feedforward_layernorm.weight");
    weights.Add({&layer.scale, ShardAxis::kNone, {{"layer_scalar", {1}}}});
    if (layer.experts == nullptr) continue;
    add_norm(layer.after_mlp, "post_feedforward_layernorm_1.weight");
    add_norm(layer.before_router, "router.scale");
    add_norm(layer.before_experts, "pre_feedforward_layernorm_2.weight");
    layer.experts->AddWeights(weights);
    add_norm(layer.after_experts, "post_feedforward_layernorm_2.weight");
  }
  return table;
}

absl::Status Gemma4::Allocate(SharedBuffers& shared) {
  const int width = config_.hidden_size;
  ABSL_ASSIGN_OR_RETURN(residual_, shared.Rows("residual", width));
  ABSL_ASSIGN_OR_RETURN(hidden_, shared.Rows("hidden", width));
  for (Layer& layer : layers_) {
    ABSL_RETURN_IF_ERROR(layer.attention->Allocate(shared));
    ABSL_RETURN_IF_ERROR(layer.mlp->Allocate(shared));
  }
  if (!config_.experts) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(router_in_, shared.Rows("router's input", width));
  ABSL_ASSIGN_OR_RETURN(experts_in_, shared.Rows("experts' input", width));
  ABSL_ASSIGN_OR_RETURN(mixed_, shared.Rows("mixed", width));
  return absl::OkStatus();
}

// Published configs have two fields for the full layers' heads, and transformers writes an entry for each
// layer.
HeadConfig ReadFullHeads(const JsonField& json, const ModelConfig& config) {
  const bool values_are_keys = json["attention_k_eq_v"].Bool(false);
  const auto read = [&](const JsonField& kv_heads, const JsonField& head_dim, int default_head_dim) {
    return HeadConfig{.num_kv_heads = ReadKvHeads(kv_heads, config.num_heads, config.num_kv_heads),
                      .head_dim = ReadHeadDim(head_dim, default_head_dim),
                      .values_are_keys = values_are_keys};
  };
  const JsonField entries = json["per_layer_config"];
  if (!entries.is_set()) {
    HeadConfig heads = read(json["num_global_key_value_heads"], json["global_head_dim"], 512);
    if (!values_are_keys) heads.num_kv_heads = config.num_kv_heads;
    return heads;
  }
  const std::vector<JsonField> members = entries.Members();
  const JsonField& first = members.empty() ? entries : members.front();
  const HeadConfig heads = read(first["num_key_value_heads"], first["head_dim"], config.head_dim);
  for (const JsonField& entry : members) {
    const HeadConfig own = read(entry["num_key_value_heads"], entry["head_dim"], config.head_dim);
    int layer = 0;
    const bool is_of_window = !absl::SimpleAtoi(entry.key(), &layer) || layer < 0 ||
                              (layer < config.num_layers() && config.layers[layer] == LayerKind::kWindow);
    if (is_of_window || own.num_kv_heads != heads.num_kv_heads || own.head_dim != heads.head_dim)
      entry.Reject("only full layers may have entries, and all alike", kUnsupported);
  }
  return heads;
}

void ReadText(const JsonField& json, ModelConfig& config) {
  ReadSizes(json, {.max_position_embeddings = 131072, .head_dim = 256}, config);
  config.tie_word_embeddings = json["tie_word_embeddings"].Bool(true);
  config.qkv_bias = config.attention_output_bias = json["attention_bias"].Bool(false);
  config.qk_norm = config.value_norm = true;
  config.attention_scale = 1;
  config.gating = kTanhGelu;
  config.logit_cap = static_cast<float>(json["final_logit_softcapping"].Number(1e-3, 1e6, 0));

  if (const JsonField field = json["hidden_activation"];
      field.String("gelu_pytorch_tanh") != "gelu_pytorch_tanh")
    field.Reject("the only supported activation is gelu_pytorch_tanh", kUnsupported);
  if (const JsonField field = json["hidden_size_per_layer_input"]; field.Int(0, kMaxInt, 256) != 0)
    field.Reject("must be 0: the E2B and E4B models' inputs for each layer are not supported", kUnsupported);
  if (const JsonField field = json["num_kv_shared_layers"]; field.Int(0, kMaxInt, 0) != 0)
    field.Reject("layers that share their KV are not supported", kUnsupported);
  if (const JsonField field = json["use_bidirectional_attention"]; field.String("") == "all")
    field.Reject("attention must be causal", kUnsupported);

  ReadLayerKinds(json, [](int layer) { return layer % 6 != 5; }, config);
  config.layers.back() = LayerKind::kFull;
  if (config.CountLayers(LayerKind::kWindow) > 0)
    config.sliding_window = json["sliding_window"].Int(1, kMaxInt, 512);
  HeadConfig& full = config.full_heads.emplace(ReadFullHeads(json, config));
  config.rope = ReadLayersRope(json, "sliding_attention", config.max_position_embeddings);
  full.rope = ReadLayersRope(json, "full_attention", config.max_position_embeddings);

  if (!json["enable_moe_block"].Bool(false)) return;
  ExpertConfig& experts =
      ReadExperts(json["num_experts"], json["top_k_experts"],
                  json["moe_intermediate_size"].Or(json["expert_intermediate_size"]), config);
  experts.routing.normalizes = true;
  experts.tensors = {.router = "router.proj", .experts = "experts", .scales = "router.per_expert_scale"};
}

void ReadMultimodal(const JsonField& json, ModelConfig& config) {
  ReadText(json["text_config"], config);
  config.tie_word_embeddings = json["tie_word_embeddings"].Bool(true);
  config.tensor_prefix = "model.language_model.";
}

std::unique_ptr<LoadableModel> Create(const ModelConfig& config) { return std::make_unique<Gemma4>(config); }

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"Gemma4ForConditionalGeneration", "gemma4", ReadMultimodal, Create},
    {"Gemma4ForCausalLM", "gemma4_text", ReadText, Create},
});

}  // namespace

std::span<const Architecture> Architectures() { return kArchitectures; }

}  // namespace baton::gemma4_family
