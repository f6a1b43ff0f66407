// What an architecture provides. To add one, write NAME_family.cc in this folder and define in it
// `std::span<const Architecture> baton::NAME_family::Architectures()`; the build finds the file.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "engine/backend/backend.h"
#include "engine/model/blocks.h"
#include "engine/model/config.h"
#include "engine/model/json_field.h"
#include "engine/model/model.h"
#include "engine/model/weight_table.h"

namespace baton {

// A model as its loader sees it. Creating one allocates nothing on a back end.
class LoadableModel : public Model {
 public:
  // Points into this object, whose weights the loader then fills.
  virtual WeightTable Weights() = 0;
  // Creates all that is not a weight, once those are loaded.
  virtual absl::Status Allocate(SharedBuffers& shared) = 0;
};

// The weights outside the layers.
struct ModelEnds {
  Matrix embedding, untied_head;
  Vector norm;

  WeightTable Weights(const ModelConfig& config);
  const Matrix& Head(const ModelConfig& config) const {
    return config.tie_word_embeddings ? embedding : untied_head;
  }
};

// Llama's decoder, with whichever attention and MLP the config asks for.
std::unique_ptr<LoadableModel> CreateDecoder(const ModelConfig& config);

struct Architecture {
  std::string_view name;        // In config.json's "architectures".
  std::string_view model_type;  // Stands for the name in a config that has none.
  // Fills everything but `architecture` and `quantization`. Failures are recorded in `json`.
  void (*read_config)(const JsonField& json, ModelConfig& config);
  std::unique_ptr<LoadableModel> (*create)(const ModelConfig& config);
  // If its checkpoints name tensors in several ways: the name that its WeightTable has for one.
  std::string (*rename_tensor)(std::string_view name) = nullptr;
};

std::span<const Architecture> AllArchitectures();

// The rest is for `read_config`.

// What transformers assumes for a field that config.json leaves out, where architectures differ.
struct ConfigDefaults {
  int max_position_embeddings = 0;
  int head_dim = 0;  // 0 is hidden_size / num_attention_heads.
  double rms_norm_eps = 1e-6;
  double rope_theta = 1e4;
  bool has_partial_rope = false;         // Whether it heeds partial_rotary_factor.
  std::optional<int> intermediate_size;  // For an architecture that has no use for it.
};

// The sizes, which all architectures spell alike. Makes every layer kFull.
void ReadSizes(const JsonField& json, const ConfigDefaults& defaults, ModelConfig& config);
// Those, and the activation, tying and RoPE as most spell them.
void ReadCommonConfig(const JsonField& json, const ConfigDefaults& defaults, ModelConfig& config);

int ReadKvHeads(const JsonField& field, int num_heads, int fallback);
int ReadHeadDim(const JsonField& field, int fallback);

using LayerTest = absl::FunctionRef<bool(int layer)>;
inline bool EveryLayer(int /*layer*/) { return true; }

// Makes kWindow the layers that "layer_types" names, or without it those that `slides_by_default`.
void ReadLayerKinds(const JsonField& json, LayerTest slides_by_default, ModelConfig& config);
// That, and "sliding_window", unless the window is off or no sequence could outgrow it.
void ReadSlidingWindow(const JsonField& json, int default_size, LayerTest slides_by_default,
                       ModelConfig& config);

IndexerConfig ReadIndexer(const JsonField& json, int default_top_k);

// Gives every layer experts, chosen by softmax.
ExpertConfig& ReadExperts(const JsonField& count, const JsonField& chosen, const JsonField& intermediate_size,
                          ModelConfig& config);

}  // namespace baton
