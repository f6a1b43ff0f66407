#include "engine/model/model.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <optional>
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
#include "engine/model/row_cache.h"
#include "engine/model/sharding.h"
#include "engine/model/weights.h"

namespace baton {
namespace {

const Architecture& ArchitectureOf(const ModelConfig& config) {
  const std::span<const Architecture> all = AllArchitectures();
  const auto architecture = std::ranges::find(all, config.architecture, &Architecture::name);
  CHECK(architecture != all.end()) << config.architecture;
  return *architecture;
}

std::unique_ptr<LoadableModel> CreateModel(const ModelConfig& config) {
  return ArchitectureOf(config).create(config);
}

WeightTable WeightsOf(LoadableModel& model, const ModelConfig& config) {
  return ShardWeights(model.Weights(), config.shard);
}

// For one position of one layer.
int64_t CountCachedValues(const ModelConfig& config, LayerKind kind) {
  if (config.latent) return config.latent->cached_width();
  const HeadConfig heads = config.HeadsOf(kind);
  return int64_t{2} * config.shard.Of(heads.num_kv_heads).count * heads.head_dim;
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
  if (const std::optional<HeadConfig>& full = config.full_heads) {
    absl::StrAppendFormat(&text, " full=%dx%d,%d,%s", full->num_kv_heads, full->head_dim,
                          full->values_are_keys, DescribeRope(full->rope));
  }
  if (const std::optional<LatentConfig>& latent = config.latent) {
    absl::StrAppendFormat(&text, " latent=%d,%d,%d+%d,%d,%d", latent->query_rank, latent->rank,
                          latent->plain_dim, latent->rotary_dim, latent->value_dim,
                          latent->pairs_are_neighbours);
  }
  if (const std::optional<IndexerConfig>& indexer = config.indexer)
    absl::StrAppendFormat(&text, " index=%dx%d,%d", indexer->num_heads, indexer->head_dim, indexer->top_k);
  if (const std::optional<CompressedConfig>& shape = config.compressed) {
    absl::StrAppendFormat(&text, " streams=%d,%d,%.9g hashed=%d compressed=%d,%d,%s", config.streams.streams,
                          config.streams.iterations, config.streams.epsilon, config.hashed_layers,
                          shape->window, shape->rotary_dim, DescribeRope(shape->plain_rope));
    for (const CompressedConfig::Layer& layer : shape->layers) absl::StrAppend(&text, ":", layer.ratio);
  }
  if (config.attention_scale) absl::StrAppendFormat(&text, " scale=%.9g", *config.attention_scale);
  if (config.logit_cap > 0) absl::StrAppendFormat(&text, " cap=%.9g", config.logit_cap);
  if (const std::optional<ExpertConfig>& experts = config.experts) {
    const Routing& routing = experts->routing;
    absl::StrAppendFormat(&text, " experts=%d/%dx%d+%d groups=%d/%d weights=%d,%.9g limit=%.9g in=%s",
                          routing.chosen, routing.experts, experts->intermediate_size, experts->shared_size,
                          routing.chosen_groups, routing.groups, routing.normalizes, routing.scale,
                          config.gating.limit, absl::StrJoin(experts->in_layer, ""));
  }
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
  KvLayout layout;
  if (config.caches_rows()) layout.groups = RowCacheGroups(config, block_size, kv_type);
  for (const LayerKind kind : {LayerKind::kFull, LayerKind::kWindow}) {
    const int layers = config.CountLayers(kind);
    if (layers == 0 || config.caches_rows()) continue;
    const bool slides = kind == LayerKind::kWindow;
    layout.groups.push_back(
        {.kind = slides ? CacheGroup::Kind::kWindow : CacheGroup::Kind::kFull,
         .tokens_per_block = block_size,
         .window_tokens = slides ? config.sliding_window : 0,
         .bytes_per_block = static_cast<uint64_t>(CacheBytes(kv_type, CountCachedValues(config, kind))) *
                            block_size * layers});
  }
  if (config.reads_states) {
    layout.groups.push_back(
        {.kind = CacheGroup::Kind::kWindow,
         .tokens_per_block = block_size,
         .window_tokens = 2,
         .bytes_per_block =
             static_cast<uint64_t>(CacheBytes(DType::kBf16, config.ResidualWidth())) * block_size});
  }
  return layout;
}

std::vector<int> CountKvHeads(const ModelConfig& config) {
  std::vector<int> heads;
  for (const LayerKind kind : {LayerKind::kFull, LayerKind::kWindow}) {
    if (config.CountLayers(kind) > 0 && !config.latent) heads.push_back(config.HeadsOf(kind).num_kv_heads);
  }
  heads.resize(MakeKvLayout(config, /*block_size=*/1).groups.size(), 1);
  return heads;
}

uint64_t WeightBytes(const ModelConfig& config) {
  return CountBytes(WeightsOf(*CreateModel(config), config), config.quantization);
}

std::string DescribeQuantization(const ModelConfig& config) {
  return DescribeFormats(WeightsOf(*CreateModel(config), config), config.quantization);
}

absl::Status CheckSupported(const ModelConfig& config, DType kv_type) {
  if (kv_type == DType::kNvfp4 && (config.latent || config.compressed)) {
    return absl::UnimplementedError(
        "--kv-cache-dtype is nvfp4 but latent attention has no such cache; use auto or fp8");
  }
  return CheckCuts(WeightsOf(*CreateModel(config), config), config.quantization);
}

AdapterLayout MakeAdapterLayout(const ModelConfig& config, int max_adapter_rank) {
  return PlaceAdapters(WeightsOf(*CreateModel(config), config), max_adapter_rank);
}

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const ModelConfig& config, const Checkpoint* checkpoint,
                                                 int max_positions, Backend& backend, int max_adapter_rank) {
  ABSL_RETURN_IF_ERROR(CheckSupported(config));
  std::unique_ptr<LoadableModel> model = CreateModel(config);
  const WeightTable table = WeightsOf(*model, config);
  std::optional<Checkpoint> renamed;
  if (const auto rename = ArchitectureOf(config).rename_tensor; rename != nullptr && checkpoint != nullptr)
    checkpoint = &renamed.emplace(checkpoint->Renamed(rename));
  ABSL_RETURN_IF_ERROR(LoadWeights(table, config.quantization, checkpoint, backend));
  if (checkpoint != nullptr) {
    WarnOfUnusedTensors(table, *checkpoint, [&](std::string_view name) {
      return config.prediction_layers > 0 &&
             (name.starts_with(config.LayerPrefix(config.num_layers())) || name.starts_with("mtp."));
    });
  }
  if (max_adapter_rank > 0) PlaceAdapters(table, max_adapter_rank);
  SharedBuffers shared(backend, max_positions);
  ABSL_RETURN_IF_ERROR(model->Allocate(shared));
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
