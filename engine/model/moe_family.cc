// Llama's decoder with experts for its MLPs: Mixtral, Qwen3-MoE, MiniMax-M2 and GPT-OSS.
#include <array>
#include <limits>
#include <span>

#include "engine/model/architecture.h"

namespace baton::moe_family {
namespace {

constexpr int kMaxInt = std::numeric_limits<int>::max();

ExpertTensors MixtralTensors() {
  return {.router = "block_sparse_moe.gate",
          .experts = "block_sparse_moe.experts",
          .gate = "w1",
          .up = "w3",
          .down = "w2"};
}

// In every layer, with weights that sum to 1.
ExpertConfig& ReadPlainExperts(const JsonField& json, const JsonField& size, ModelConfig& config) {
  ExpertConfig& experts = ReadExperts(json["num_local_experts"].Or(json["num_experts"]),
                                      json["num_experts_per_tok"], size, config);
  experts.routing.normalizes = true;
  return experts;
}

void ReadMixtral(const JsonField& json, ModelConfig& config) {
  ReadCommonConfig(json, {.max_position_embeddings = 131072, .rms_norm_eps = 1e-5, .rope_theta = 1e6},
                   config);
  ReadSlidingWindow(json, kMaxInt, EveryLayer, config);
  ReadPlainExperts(json, json["intermediate_size"], config).tensors = MixtralTensors();
}

void ReadQwen3Moe(const JsonField& json, ModelConfig& config) {
  ReadCommonConfig(json, {.max_position_embeddings = 32768}, config);
  if (json["use_sliding_window"].Bool(false)) ReadSlidingWindow(json, 4096, EveryLayer, config);
  config.qkv_bias = config.attention_output_bias = json["attention_bias"].Bool(false);
  config.qk_norm = true;

  ExpertConfig& experts = ReadPlainExperts(json, json["moe_intermediate_size"], config);
  experts.routing.normalizes = json["norm_topk_prob"].Bool(false);
  const int step = json["decoder_sparse_step"].Int(1, kMaxInt, 1);
  for (int i = 0; i < config.num_layers(); ++i) experts.in_layer[i] = (i + 1) % step == 0;
  for (const JsonField& field : json["mlp_only_layers"].Items()) {
    if (const int layer = field.Int(0, kMaxInt); layer < config.num_layers()) experts.in_layer[layer] = false;
  }
}

void ReadMiniMaxM2(const JsonField& json, ModelConfig& config) {
  ReadCommonConfig(
      json, {.max_position_embeddings = 196608, .head_dim = 128, .rope_theta = 5e6, .has_partial_rope = true},
      config);
  // The published configs give only this. Their makers' code follows it, and transformers 5.17 does not.
  if (const JsonField rotary_dim = json["rotary_dim"]; rotary_dim.is_set())
    config.rope.rotary_share = static_cast<double>(rotary_dim.Int(2, config.head_dim)) / config.head_dim;
  config.qk_norm = config.qk_norms_span_heads = true;

  ExpertConfig& experts = ReadPlainExperts(json, json["intermediate_size"], config);
  experts.routing.scoring = Routing::Scoring::kSigmoid;
  experts.tensors = MixtralTensors();
  experts.tensors.choice_bias = "block_sparse_moe.e_score_correction_bias";
}

void ReadGptOss(const JsonField& json, ModelConfig& config) {
  ReadCommonConfig(
      json, {.max_position_embeddings = 131072, .head_dim = 64, .rms_norm_eps = 1e-5, .rope_theta = 1.5e5},
      config);
  if (const JsonField rope = json["rope_parameters"].Or(json["rope_scaling"]); !rope.is_set())
    rope.Reject("must be set");
  ReadSlidingWindow(json, 128, [](int layer) { return layer % 2 == 0; }, config);
  config.qkv_bias = config.attention_output_bias = json["attention_bias"].Bool(true);
  config.sinks = true;
  config.gating = {
      .slope = 1.702F, .limit = static_cast<float>(json["swiglu_limit"].Number(0, 1e30, 7)), .up_offset = 1};
  ReadPlainExperts(json, json["intermediate_size"], config).tensors = {
      .router = "mlp.router", .has_biases = true, .stacks_are_interleaved = true};
}

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"MixtralForCausalLM", "mixtral", ReadMixtral, CreateDecoder},
    {"Qwen3MoeForCausalLM", "qwen3_moe", ReadQwen3Moe, CreateDecoder},
    {"MiniMaxM2ForCausalLM", "minimax_m2", ReadMiniMaxM2, CreateDecoder},
    {"GptOssForCausalLM", "gpt_oss", ReadGptOss, CreateDecoder},
});

}  // namespace

std::span<const Architecture> Architectures() { return kArchitectures; }

}  // namespace baton::moe_family
