// Llama, and the architectures that differ from it only in biases, query and key norms and sliding windows:
// Mistral, Qwen2 and Qwen3.
#include <array>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "engine/model/architecture.h"
#include "engine/model/rope.h"

namespace baton::llama_family {
namespace {

class Llama final : public LoadableModel {
 public:
  explicit Llama(ModelConfig config) : config_(std::move(config)), layers_(config_.layers.size()) {}

  void Forward(Ops& ops) const override;
  WeightTable Weights() override;
  absl::Status Allocate(int max_positions, Backend& backend) override;

 private:
  struct Layer {
    Vector attention_norm, mlp_norm;
    Matrix qkv, output, gate_up, down;
    std::optional<Vector> qkv_bias, output_bias, gate_up_bias, down_bias;
    AttentionLayer attention;
  };

  void AddLayerWeights(int index, WeightTable& table);

  ModelConfig config_;
  Matrix embedding_, head_;
  Vector final_norm_;
  std::vector<Layer> layers_;
  Activation residual_, hidden_, qkv_, attended_, gate_up_, gated_;
};

// Each block leaves its output in `hidden_`, and the next norm adds that to the residual stream.
void Llama::Forward(Ops& ops) const {
  const float epsilon = config_.rms_norm_eps;
  ops.Embed(embedding_, residual_);
  for (const Layer& layer : layers_) {
    if (&layer == &layers_.front()) {
      ops.RmsNorm(residual_, layer.attention_norm, epsilon, hidden_);
    } else {
      ops.AddRmsNorm(hidden_, residual_, layer.attention_norm, epsilon, hidden_);
    }
    ops.Linear(hidden_, layer.qkv, layer.qkv_bias, qkv_);
    ops.Attention(layer.attention, qkv_, attended_);
    ops.Linear(attended_, layer.output, layer.output_bias, hidden_);

    ops.AddRmsNorm(hidden_, residual_, layer.mlp_norm, epsilon, hidden_);
    ops.Linear(hidden_, layer.gate_up, layer.gate_up_bias, gate_up_);
    ops.SiluMultiply(gate_up_, gated_);
    ops.Linear(gated_, layer.down, layer.down_bias, hidden_);
  }
  ops.AddRmsNorm(hidden_, residual_, final_norm_, epsilon, hidden_);
  ops.Logits(hidden_, config_.tie_word_embeddings ? embedding_ : head_);
}

WeightTable Llama::Weights() {
  using enum ShardAxis;
  const int vocab = config_.vocab_size;
  const int hidden = config_.hidden_size;
  WeightTable table = {{&embedding_, kRows, {{"model.embed_tokens.weight", {vocab, hidden}}}},
                       {&final_norm_, kNone, {{"model.norm.weight", {hidden}}}}};
  if (!config_.tie_word_embeddings) table.push_back({&head_, kRows, {{"lm_head.weight", {vocab, hidden}}}});
  for (int i = 0; i < config_.num_layers(); ++i) AddLayerWeights(i, table);
  for (int i = 0; i < config_.num_layers(); ++i) {
    const std::string module = absl::StrCat("model.layers.", i, ".self_attn");
    table.push_back({&layers_[i].attention, kNone, {{module, {config_.num_kv_heads}}}});
  }
  return table;
}

void Llama::AddLayerWeights(int index, WeightTable& table) {
  using enum ShardAxis;
  // Random attention averages its context. At full gain, every position would soon hold the same vector.
  constexpr float kDummyAttentionGain = 0.25;
  constexpr float kDummyBias = 0;
  const ModelConfig& c = config_;
  const int hidden = c.hidden_size;
  const int mlp = c.intermediate_size;
  const int q = c.num_heads * c.head_dim;
  const int kv = c.num_kv_heads * c.head_dim;
  Layer& l = layers_[index];

  const auto add = [&](bool present, WeightSpec weight) {
    if (!present) return;
    for (TensorSpec& part : weight.parts) part.name = absl::StrCat("model.layers.", index, ".", part.name);
    weight.is_of_layer = true;
    table.push_back(std::move(weight));
  };
  // clang-format off
  add(true,        {&l.attention_norm,       kNone,    {{"input_layernorm.weight",          {hidden}}}});
  add(true,        {&l.qkv,                  kRows,    {{"self_attn.q_proj.weight",         {q, hidden}},
                                                        {"self_attn.k_proj.weight",         {kv, hidden}},
                                                        {"self_attn.v_proj.weight",         {kv, hidden}}}});
  add(c.qkv_bias,  {&l.qkv_bias,             kRows,    {{"self_attn.q_proj.bias",           {q}},
                                                        {"self_attn.k_proj.bias",           {kv}},
                                                        {"self_attn.v_proj.bias",           {kv}}},
                    kDummyBias});
  add(c.qk_norm,   {&l.attention.query_norm, kNone,    {{"self_attn.q_norm.weight",         {c.head_dim}}}});
  add(c.qk_norm,   {&l.attention.key_norm,   kNone,    {{"self_attn.k_norm.weight",         {c.head_dim}}}});
  add(true,        {&l.output,               kColumns, {{"self_attn.o_proj.weight",         {hidden, q}}},
                    kDummyAttentionGain});
  add(c.attention_output_bias,
                   {&l.output_bias,          kNone,    {{"self_attn.o_proj.bias",           {hidden}}},
                    kDummyBias});
  add(true,        {&l.mlp_norm,             kNone,    {{"post_attention_layernorm.weight", {hidden}}}});
  add(true,        {&l.gate_up,              kRows,    {{"mlp.gate_proj.weight",            {mlp, hidden}},
                                                        {"mlp.up_proj.weight",              {mlp, hidden}}}});
  add(c.mlp_bias,  {&l.gate_up_bias,         kRows,    {{"mlp.gate_proj.bias",              {mlp}},
                                                        {"mlp.up_proj.bias",                {mlp}}},
                    kDummyBias});
  add(true,        {&l.down,                 kColumns, {{"mlp.down_proj.weight",            {hidden, mlp}}}});
  add(c.mlp_bias,  {&l.down_bias,            kNone,    {{"mlp.down_proj.bias",              {hidden}}},
                    kDummyBias});
  // clang-format on
}

absl::Status Llama::Allocate(int max_positions, Backend& backend) {
  const ModelConfig& c = config_;
  ABSL_ASSIGN_OR_RETURN(const RopeTable rope, LoadRope(c.rope, c.head_dim, max_positions, backend));
  for (int i = 0; i < c.num_layers(); ++i) {
    PlaceAttention(c, i, layers_[i].attention);
    layers_[i].attention.rope = rope;
  }
  ABSL_ASSIGN_OR_RETURN(residual_, backend.NewActivation(c.hidden_size));
  ABSL_ASSIGN_OR_RETURN(hidden_, backend.NewActivation(c.hidden_size));
  ABSL_ASSIGN_OR_RETURN(qkv_, backend.NewActivation((c.num_heads + 2 * c.num_kv_heads) * c.head_dim));
  ABSL_ASSIGN_OR_RETURN(attended_, backend.NewActivation(c.num_heads * c.head_dim));
  ABSL_ASSIGN_OR_RETURN(gate_up_, backend.NewActivation(2 * c.intermediate_size));
  ABSL_ASSIGN_OR_RETURN(gated_, backend.NewActivation(c.intermediate_size));
  return absl::OkStatus();
}

void ReadLlama(const JsonField& json, ModelConfig& config) {
  ReadCommonConfig(json, {.max_position_embeddings = 2048}, config);
  config.qkv_bias = config.attention_output_bias = json["attention_bias"].Bool(false);
  config.mlp_bias = json["mlp_bias"].Bool(false);
}

void ReadMistral(const JsonField& json, ModelConfig& config) {
  ReadCommonConfig(json, {.max_position_embeddings = 131072}, config);
  ReadSlidingWindow(json, /*first_window_layer=*/0, config);
}

// Most Qwen configs give a window's size and then turn it off.
void ReadQwenWindow(const JsonField& json, ModelConfig& config) {
  if (!json["use_sliding_window"].Bool(false)) return;
  ReadSlidingWindow(json, json["max_window_layers"].Int(0, std::numeric_limits<int>::max(), 28), config);
}

void ReadQwen2(const JsonField& json, ModelConfig& config) {
  ReadCommonConfig(json, {.max_position_embeddings = 32768}, config);
  ReadQwenWindow(json, config);
  config.qkv_bias = true;
}

void ReadQwen3(const JsonField& json, ModelConfig& config) {
  ReadCommonConfig(json, {.max_position_embeddings = 32768, .head_dim = 128}, config);
  ReadQwenWindow(json, config);
  config.qkv_bias = config.attention_output_bias = json["attention_bias"].Bool(false);
  config.qk_norm = true;
}

std::unique_ptr<LoadableModel> Create(const ModelConfig& config) { return std::make_unique<Llama>(config); }

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"LlamaForCausalLM", "llama", ReadLlama, Create},
    {"MistralForCausalLM", "mistral", ReadMistral, Create},
    {"Qwen2ForCausalLM", "qwen2", ReadQwen2, Create},
    {"Qwen3ForCausalLM", "qwen3", ReadQwen3, Create},
});

}  // namespace

std::span<const Architecture> Architectures() { return kArchitectures; }

}  // namespace baton::llama_family
