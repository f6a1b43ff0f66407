#include "engine/model/config.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <string_view>
#include <system_error>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "engine/model/architecture.h"
#include "engine/model/json_field.h"
#include "engine/model/rope.h"

namespace baton {
namespace {

// Far above any published model, and low enough that no product of sizes overflows.
constexpr int kMaxWidth = 1 << 20;
constexpr int kMaxVocabulary = 1 << 24;
constexpr int kMaxHeads = 1 << 12;
constexpr int kMaxHeadDim = 1 << 12;
constexpr int kMaxLayers = 1 << 12;
constexpr int kMaxPositions = 1 << 24;  // fp32 holds no larger position exactly.

constexpr auto kUnsupported = absl::StatusCode::kUnimplemented;

// Null after recording a failure.
const Architecture* ReadArchitecture(const JsonField& json) {
  const std::vector<JsonField> names = json["architectures"].Items();
  const JsonField field = names.empty() ? json["model_type"] : names.front();
  const std::string name = field.String("");
  std::vector<std::string_view> supported;
  for (const Architecture& architecture : AllArchitectures()) {
    if (name == (names.empty() ? architecture.model_type : architecture.name)) return &architecture;
    supported.push_back(architecture.name);
  }
  field.Reject("the supported architectures are " + absl::StrJoin(supported, ", "), kUnsupported);
  return nullptr;
}

absl::Status ExplainMissingConfig(const std::filesystem::path& folder) {
  std::error_code ignored;
  const bool is_cache_entry = std::filesystem::is_directory(folder / "snapshots", ignored);
  return absl::NotFoundError(absl::StrCat(
      folder.string(), " has no config.json; ",
      is_cache_entry ? "give the model's name, or one of the folders under snapshots/"
                     : "give a folder in transformers' format, with config.json and safetensors files"));
}

void ReadHeads(const JsonField& json, const ConfigDefaults& defaults, ModelConfig& config) {
  config.num_heads = json["num_attention_heads"].Int(1, kMaxHeads);
  const JsonField kv_heads = json["num_key_value_heads"];
  config.num_kv_heads = kv_heads.Int(1, kMaxHeads, config.num_heads);
  if (config.num_heads % config.num_kv_heads != 0) {
    kv_heads.Reject(absl::StrCat("must divide num_attention_heads, which is ", config.num_heads));
  }
  const JsonField head_dim = json["head_dim"];
  const int implied = defaults.head_dim != 0 ? defaults.head_dim : config.hidden_size / config.num_heads;
  config.head_dim = head_dim.Int(2, kMaxHeadDim, implied);
  if (config.head_dim % 2 != 0)
    head_dim.Reject(absl::StrCat("RoPE needs an even size, not ", config.head_dim));
}

int LongestSequence(const ModelConfig& config) {
  const RopeConfig& rope = config.rope;
  double length = config.max_position_embeddings;
  if (rope.type == RopeConfig::Type::kLinear) length *= rope.factor;
  if (rope.type == RopeConfig::Type::kYarn) length = rope.original_max_position_embeddings * rope.factor;
  return static_cast<int>(std::clamp<double>(length, 1, kMaxPositions));
}

LayerKind ReadLayerKind(const JsonField& field) {
  const std::string name = field.String();
  if (name == "sliding_attention") return LayerKind::kWindow;
  if (name != "full_attention")
    field.Reject("only full_attention and sliding_attention are supported", kUnsupported);
  return LayerKind::kFull;
}

}  // namespace

void ReadCommonConfig(const JsonField& json, const ConfigDefaults& defaults, ModelConfig& config) {
  const std::string activation = json["hidden_act"].String("silu");
  if (activation != "silu" && activation != "swish") {
    json["hidden_act"].Reject("the only supported activation is silu", kUnsupported);
  }
  config.vocab_size = json["vocab_size"].Int(1, kMaxVocabulary);
  config.hidden_size = json["hidden_size"].Int(1, kMaxWidth);
  config.intermediate_size = json["intermediate_size"].Int(1, kMaxWidth);
  config.layers.assign(json["num_hidden_layers"].Int(1, kMaxLayers), LayerKind::kFull);
  ReadHeads(json, defaults, config);
  config.rms_norm_eps = static_cast<float>(json["rms_norm_eps"].Number(1e-30, 1, 1e-6));
  config.tie_word_embeddings = json["tie_word_embeddings"].Bool(false);

  config.max_position_embeddings = json["max_position_embeddings"].Int(1, std::numeric_limits<int>::max(),
                                                                       defaults.max_position_embeddings);
  config.rope = ReadRopeConfig(json, config.max_position_embeddings);
  config.max_model_len = LongestSequence(config);
}

void ReadSlidingWindow(const JsonField& json, int first_window_layer, ModelConfig& config) {
  // The one field where null and absence differ: null turns the window off.
  const JsonField size = json["sliding_window"];
  if (size.exists() && !size.is_set()) return;
  const int window = size.Int(1, std::numeric_limits<int>::max(), 4096);
  if (window >= config.max_model_len) return;

  // A longer list is left by cutting down "num_hidden_layers".
  const std::vector<JsonField> kinds = json["layer_types"].Items();
  if (!kinds.empty() && kinds.size() < config.layers.size()) {
    json["layer_types"].Reject(absl::StrCat("num_hidden_layers is ", config.num_layers()));
    return;
  }
  for (int i = 0; i < config.num_layers(); ++i) {
    const bool slides =
        kinds.empty() ? i >= first_window_layer : ReadLayerKind(kinds[i]) == LayerKind::kWindow;
    if (!slides) continue;
    config.layers[i] = LayerKind::kWindow;
    config.sliding_window = window;
  }
}

absl::StatusOr<ModelConfig> LoadModelConfig(const std::filesystem::path& folder) {
  const absl::StatusOr<JsonField> file = JsonField::Read(folder / "config.json");
  if (!file.ok()) return absl::IsNotFound(file.status()) ? ExplainMissingConfig(folder) : file.status();
  const JsonField& json = *file;

  const Architecture* architecture = ReadArchitecture(json);
  if (architecture == nullptr) return json.status();

  ModelConfig config;
  config.architecture = architecture->name;
  architecture->read_config(json, config);
  ABSL_RETURN_IF_ERROR(json.status());
  ABSL_ASSIGN_OR_RETURN(config.quantization, ReadQuantization(folder, json));
  return config;
}

}  // namespace baton
