// What an architecture provides. To add one, write NAME_family.cc in this folder and define in it
// `std::span<const Architecture> baton::NAME_family::Architectures()`; the build finds the file.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "engine/backend/backend.h"
#include "engine/model/config.h"
#include "engine/model/json_field.h"
#include "engine/model/model.h"
#include "engine/model/weights.h"

namespace baton {

// A model as its loader sees it. Creating one allocates nothing on a back end.
class LoadableModel : public Model {
 public:
  // Points into this object, whose weights the loader then fills.
  virtual WeightTable Weights() = 0;
  // Creates all that is not a weight.
  virtual absl::Status Allocate(int max_positions, Backend& backend) = 0;
};

struct Architecture {
  std::string_view name;        // In config.json's "architectures".
  std::string_view model_type;  // Stands for the name in a config that has none.
  // Fills everything but `architecture`. Failures are recorded in `json`.
  void (*read_config)(const JsonField& json, ModelConfig& config);
  std::unique_ptr<LoadableModel> (*create)(const ModelConfig& config);
};

std::span<const Architecture> AllArchitectures();

// What transformers assumes for a field that config.json leaves out, where architectures differ.
struct ConfigDefaults {
  int max_position_embeddings = 0;
  int head_dim = 0;  // 0 is hidden_size / num_attention_heads.
};

// For `read_config`: the fields that most architectures spell alike. Makes every layer kFull.
void ReadCommonConfig(const JsonField& json, const ConfigDefaults& defaults, ModelConfig& config);

// For `read_config`, after the above: "sliding_window", and the layers that it applies to. Those are named by
// "layer_types", or else are all from `first_window_layer` on.
void ReadSlidingWindow(const JsonField& json, int first_window_layer, ModelConfig& config);

// For `Allocate`: sets the shape of a layer's attention and its place in MakeKvLayout's groups. Leaves the
// RoPE table, the norms' weights and the cache's scales alone.
void PlaceAttention(const ModelConfig& config, int layer, AttentionLayer& attention);

}  // namespace baton
