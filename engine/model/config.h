// A model's config.json, checked, with transformers' defaults filled in.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/model/quantization.h"

namespace baton {

// How rotary embedding turns a position into angles. Fields have transformers' names and meanings.
struct RopeConfig {
  enum class Type : uint8_t { kDefault, kLinear, kLlama3, kYarn };

  Type type = Type::kDefault;
  double theta = 10000;
  double factor = 1;
  int original_max_position_embeddings = 0;  // kLlama3 and kYarn.

  // kLlama3.
  double low_freq_factor = 0;
  double high_freq_factor = 0;

  // kYarn.
  double attention_factor = 1;  // Multiplies cosines and sines.
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;
};

enum class LayerKind : uint8_t { kFull, kWindow };

struct ModelConfig {
  std::string architecture;  // transformers' class, such as "LlamaForCausalLM".

  int vocab_size = 0;
  int hidden_size = 0;
  int intermediate_size = 0;
  int num_heads = 0;
  int num_kv_heads = 0;
  int head_dim = 0;
  std::vector<LayerKind> layers;
  int sliding_window = 0;  // Of the kWindow layers; 0 if there are none.

  int max_position_embeddings = 0;  // As written.
  // The model's limit on a sequence: the above, stretched by linear or YaRN scaling as vLLM stretches it.
  int max_model_len = 0;
  RopeConfig rope;

  float rms_norm_eps = 0;
  bool tie_word_embeddings = false;
  bool qkv_bias = false;
  bool attention_output_bias = false;
  bool mlp_bias = false;
  bool qk_norm = false;

  Quantization quantization;

  int num_layers() const { return static_cast<int>(layers.size()); }
};

// An architecture, activation, RoPE type or quantisation that Baton lacks is Unimplemented, and is named.
absl::StatusOr<ModelConfig> LoadModelConfig(const std::filesystem::path& folder);

}  // namespace baton
