#include "engine/model/model.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iterator>
#include <span>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/file.h"
#include "base/sha256.h"
#include "base/status.h"
#include "engine/model/architecture.h"
#include "engine/model/families.h"
#include "engine/model/rope.h"
#include "engine/model/weights.h"

namespace baton {
namespace {

std::unique_ptr<LoadableModel> CreateModel(const ModelConfig& config) {
  const std::span<const Architecture> all = AllArchitectures();
  const auto architecture = std::ranges::find(all, config.architecture, &Architecture::name);
  CHECK(architecture != all.end()) << config.architecture;
  return architecture->create(config);
}

int CountLayers(std::span<const LayerKind> layers, LayerKind kind) {
  return static_cast<int>(std::ranges::count(layers, kind));
}

// Training moves nearly every value of the tensors that it touches, so a few runs from each tell checkpoints
// apart for a few page reads a tensor.
std::string HashWeightSample(const Checkpoint& checkpoint) {
  constexpr size_t kRuns = 3;
  constexpr size_t kRunBytes = 1024;
  Sha256 hash;
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    hash.Add(absl::StrCat(name, " ", tensor.dtype, " ", absl::StrJoin(tensor.shape, "x"), "\n"));
    const std::string_view bytes(reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size());
    const size_t last_start = bytes.size() - std::min(bytes.size(), kRunBytes);
    for (size_t run = 0; run < kRuns; ++run)
      hash.Add(bytes.substr(last_start * run / (kRuns - 1), kRunBytes));
  }
  return hash.FinishHex();
}

absl::StatusOr<std::string> HashTokenizer(const std::filesystem::path& folder) {
  const absl::StatusOr<std::string> text = ReadTextFile(folder / "tokenizer.json");
  if (absl::IsNotFound(text.status())) return "none";
  if (!text.ok()) return text.status();
  return Sha256().Add(*text).FinishHex();
}

std::string DescribeShape(const ModelConfig& config) {
  std::string text = absl::StrFormat(
      "%s layers=%d hidden=%d mlp=%d heads=%d/%dx%d vocab=%d eps=%.9g tied=%d biases=%d%d%d",
      config.architecture, config.num_layers(), config.hidden_size, config.intermediate_size,
      config.num_heads, config.num_kv_heads, config.head_dim, config.vocab_size, config.rms_norm_eps,
      config.tie_word_embeddings, config.qkv_bias, config.attention_output_bias, config.mlp_bias);
  if (config.sliding_window == 0) return text;
  absl::StrAppend(&text, " window=", config.sliding_window, ":");
  for (const LayerKind kind : config.layers) text += kind == LayerKind::kWindow ? 'w' : 'f';
  return text;
}

}  // namespace

std::span<const Architecture> AllArchitectures() {
  static const auto* const kAll = [] {
    auto* all = new std::vector<Architecture>;
    for (const auto family : kFamilies) std::ranges::copy(family(), std::back_inserter(*all));
    return all;
  }();
  return *kAll;
}

KvLayout MakeKvLayout(const ModelConfig& config, int block_size, DType kv_type) {
  const uint64_t bytes_per_layer =
      uint64_t{2} * SizeOf(kv_type) * config.num_kv_heads * config.head_dim * block_size;
  KvLayout layout;
  for (const LayerKind kind : {LayerKind::kFull, LayerKind::kWindow}) {
    const int layers = CountLayers(config.layers, kind);
    if (layers == 0) continue;
    const bool slides = kind == LayerKind::kWindow;
    layout.groups.push_back({.kind = slides ? CacheGroup::Kind::kWindow : CacheGroup::Kind::kFull,
                             .tokens_per_block = block_size,
                             .window_tokens = slides ? config.sliding_window : 0,
                             .bytes_per_block = bytes_per_layer * layers});
  }
  return layout;
}

void PlaceAttention(const ModelConfig& config, int layer, AttentionLayer& attention) {
  attention.num_heads = config.num_heads;
  attention.num_kv_heads = config.num_kv_heads;
  attention.head_dim = config.head_dim;
  attention.scale = static_cast<float>(1 / std::sqrt(config.head_dim));
  attention.norm_epsilon = config.rms_norm_eps;

  const LayerKind kind = config.layers[layer];
  attention.group = kind == LayerKind::kWindow && CountLayers(config.layers, LayerKind::kFull) > 0 ? 1 : 0;
  attention.layer_in_group = CountLayers(std::span(config.layers).first(layer), kind);
  attention.layers_in_group = CountLayers(config.layers, kind);
}

uint64_t WeightBytes(const ModelConfig& config) {
  return CountBytes(CreateModel(config)->Weights(), config.quantization);
}

std::string DescribeQuantization(const ModelConfig& config) {
  return DescribeFormats(CreateModel(config)->Weights(), config.quantization);
}

AdapterLayout MakeAdapterLayout(const ModelConfig& config, int max_adapter_rank) {
  return PlaceAdapters(CreateModel(config)->Weights(), max_adapter_rank);
}

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const ModelConfig& config, const Checkpoint* checkpoint,
                                                 int max_positions, Backend& backend, int max_adapter_rank) {
  std::unique_ptr<LoadableModel> model = CreateModel(config);
  const WeightTable table = model->Weights();
  ABSL_RETURN_IF_ERROR(checkpoint != nullptr ? LoadWeights(table, config.quantization, *checkpoint, backend)
                                             : LoadDummyWeights(table, config.quantization, backend));
  if (max_adapter_rank > 0) PlaceAdapters(table, max_adapter_rank);
  ABSL_RETURN_IF_ERROR(model->Allocate(max_positions, backend));
  return model;
}

absl::StatusOr<std::map<std::string, std::string>> ModelFingerprint(const std::filesystem::path& folder,
                                                                    const ModelConfig& config,
                                                                    const Checkpoint* checkpoint) {
  ABSL_ASSIGN_OR_RETURN(const std::string tokenizer, HashTokenizer(folder));
  return std::map<std::string, std::string>{
      {"weights", checkpoint != nullptr ? HashWeightSample(*checkpoint) : "dummy"},
      {"tokenizer", tokenizer},
      {"rope", DescribeRope(config.rope)},
      {"shape", DescribeShape(config)},
  };
}

}  // namespace baton
