// DeepSeek-V4: compressed attention and experts, joined by hyper-connections.
#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "engine/model/architecture.h"
#include "engine/model/rope.h"
#include "engine/model/stream_stack.h"

namespace baton::deepseek_v4_family {
namespace {

constexpr int kMaxSize = 1 << 12;
constexpr auto kUnsupported = absl::StatusCode::kUnimplemented;

class DeepseekV4 final : public LoadableModel {
 public:
  explicit DeepseekV4(ModelConfig config) : config_(std::move(config)), stack_(config_) {}

  Activation RunLayers(Ops& ops, Tap tap) const override {
    const Activation streams = stack_.streams();
    ops.Embed(embedding_, embedded_);
    for (int column = 0; column < streams.width; column += embedded_.width)
      ops.PasteColumns(embedded_, column, streams);
    return stack_.Run(ops, tap);
  }

  void Logits(Ops& ops, Activation hidden) const override {
    ops.Logits(hidden, config_.tie_word_embeddings ? embedding_ : head_);
  }
  const Matrix& Embedding() const override { return embedding_; }

  WeightTable Weights() override {
    const std::vector<int64_t> by_token = {config_.vocab_size, config_.hidden_size};
    WeightTable table = {{&embedding_, ShardAxis::kRows, {{"embed.weight", by_token}}}};
    if (!config_.tie_word_embeddings)
      table.push_back({&head_, ShardAxis::kRows, {{"head.weight", by_token}}});
    stack_.AddWeights(table, "layers.", "");
    return table;
  }

  absl::Status Allocate(SharedBuffers& shared) override {
    ABSL_ASSIGN_OR_RETURN(embedded_, shared.Rows("hidden", config_.hidden_size));
    return stack_.Allocate(shared);
  }

 private:
  ModelConfig config_;
  StreamStack stack_;
  Matrix embedding_, head_;
  Activation embedded_;
};

// Published configs give each layer's ratio, and transformers writes its type.
std::vector<CompressedConfig::Layer> ReadLayers(const JsonField& json, int count) {
  const JsonField rates = json["compress_rates"];
  const int indexed = rates["compressed_sparse_attention"].Or(json["compress_rate_csa"]).Int(1, kMaxSize, 4);
  const int heavy = rates["heavily_compressed_attention"].Or(json["compress_rate_hca"]).Int(1, kMaxSize, 128);
  const JsonField list = json["layer_types"].Or(json["compress_ratios"]);
  std::vector<CompressedConfig::Layer> layers;
  for (const JsonField& item : list.Items()) {
    const std::string kind = item.is_string() ? item.String() : absl::StrCat(item.Int(0, kMaxSize));
    if (kind == "4" || kind == "compressed_sparse_attention") {
      layers.push_back({indexed, /*is_indexed=*/true});
    } else if (kind == "128" || kind == "heavily_compressed_attention") {
      layers.push_back({heavy});
    } else if (kind == "0" || kind == "sliding_attention") {
      layers.emplace_back();
    } else {
      item.Reject("a layer must slide, or be compressed by 4 or by 128", kUnsupported);
    }
  }
  if (std::ssize(layers) < count) list.Reject(absl::StrCat("num_hidden_layers is ", count));
  layers.resize(count);
  return layers;
}

void ReadRopes(const JsonField& json, CompressedConfig& shape, ModelConfig& config) {
  if (json["rope_parameters"]["compress"].is_set()) {
    shape.plain_rope = ReadLayersRope(json, "main", config.max_position_embeddings);
    config.rope = ReadLayersRope(json, "compress", config.max_position_embeddings);
    return;
  }
  shape.plain_rope = {.theta = json["rope_theta"].Number(2, 1e18, 1e4)};
  config.rope = ReadRopeConfig(json, config.max_position_embeddings, 1e4, /*may_be_partial=*/true);
  config.rope.theta = json["compress_rope_theta"].Number(2, 1e18, 1.6e5);
  config.rope.rotary_share = 1;
  config.rope.attention_factor = RopeParameters(json)["attention_factor"].Number(1e-6, 1e6, 1);
}

void ReadAttention(const JsonField& json, ModelConfig& config) {
  const IndexerConfig& indexer = config.indexer.emplace(ReadIndexer(json, /*default_top_k=*/512));
  const double share = json["partial_rotary_factor"].Number(0, 1, 0.125);
  const JsonField rotary_dim = json["qk_rope_head_dim"];
  CompressedConfig& shape = config.compressed.emplace(CompressedConfig{
      .layers = ReadLayers(json, config.num_layers()),
      .window = json["sliding_window"].Int(1, 1 << 24, 128),
      .query_rank = json["q_lora_rank"].Int(1, 1 << 16, 1024),
      .rotary_dim = ReadHeadDim(rotary_dim, static_cast<int>(std::lround(share * config.head_dim))),
      .output_groups = json["o_groups"].Int(1, config.num_heads, 8),
      .output_rank = json["o_lora_rank"].Int(1, kMaxSize, 1024)});
  if (shape.rotary_dim < 2 || shape.rotary_dim > std::min(config.head_dim, indexer.head_dim))
    rotary_dim.Reject("it must be from 2 to the lesser of head_dim and index_head_dim");
  if (config.num_heads % shape.output_groups != 0)
    json["o_groups"].Reject(absl::StrCat("must divide num_attention_heads, which is ", config.num_heads));
  config.num_kv_heads = json["num_key_value_heads"].Int(1, 1, 1);
  ReadRopes(json, shape, config);
}

void ReadMixture(const JsonField& json, ModelConfig& config) {
  ExpertConfig& experts = ReadExperts(json["n_routed_experts"], json["num_experts_per_tok"],
                                      json["moe_intermediate_size"], config);
  experts.shared_size = experts.intermediate_size;
  experts.tensors = {.router = "ffn.gate",
                     .experts = "ffn.experts",
                     .shared = "ffn.shared_experts",
                     .gate = "w1",
                     .up = "w3",
                     .down = "w2",
                     .choice_bias = "ffn.gate.bias"};
  if (json["scoring_func"].String("sqrtsoftplus") != "sqrtsoftplus")
    json["scoring_func"].Reject("only sqrtsoftplus is supported", kUnsupported);
  experts.routing.scoring = Routing::Scoring::kRootOfSoftplus;
  experts.routing.normalizes = true;
  experts.routing.scale = static_cast<float>(json["routed_scaling_factor"].Number(1e-6, 1e6, 1.5));
  config.gating.limit = static_cast<float>(json["swiglu_limit"].Number(1e-6, 1e9, 10));

  const std::vector<JsonField> kinds = json["mlp_layer_types"].Items();
  const auto is_hashed = [](const JsonField& kind) { return kind.String() == "hash_moe"; };
  if (!std::ranges::is_partitioned(kinds, is_hashed))
    json["mlp_layer_types"].Reject("the hash_moe layers must come first", kUnsupported);
  config.hashed_layers = kinds.empty() ? json["num_hash_layers"].Int(0, kMaxSize, 3)
                                       : static_cast<int>(std::ranges::count_if(kinds, is_hashed));
}

void Read(const JsonField& json, ModelConfig& config) {
  ReadSizes(json, {.max_position_embeddings = 1 << 20, .head_dim = 512, .intermediate_size = kMaxSize},
            config);
  config.tensor_prefix.clear();
  config.tie_word_embeddings = json["tie_word_embeddings"].Bool(false);
  if (json["hidden_act"].String("silu") != "silu") json["hidden_act"].Reject("must be silu", kUnsupported);
  if (json["mlp_bias"].Bool(false)) json["mlp_bias"].Reject("must be false", kUnsupported);
  config.streams = {.streams = json["hc_mult"].Int(1, kMaxStreams, 4),
                    .iterations = json["hc_sinkhorn_iters"].Int(1, 1000, 20),
                    .epsilon = static_cast<float>(json["hc_eps"].Number(0, 1, 1e-6))};
  config.prediction_layers = json["num_nextn_predict_layers"].Int(0, kMaxSize, 0);
  ReadAttention(json, config);
  ReadMixture(json, config);
}

std::unique_ptr<LoadableModel> Create(const ModelConfig& config) {
  return std::make_unique<DeepseekV4>(config);
}

// transformers saves some tensors under names of its own.
std::string PublishedName(std::string_view name) {
  return absl::StrReplaceAll(
      absl::StripPrefix(name, "model."),
      {{"embed_tokens.", "embed."}, {"hc_head.hc_", "hc_head_"}, {".attn.norm.", ".attn.kv_norm."}});
}

constexpr auto kArchitectures =
    std::to_array<Architecture>({{"DeepseekV4ForCausalLM", "deepseek_v4", Read, Create, PublishedName}});

}  // namespace

std::span<const Architecture> Architectures() { return kArchitectures; }

}  // namespace baton::deepseek_v4_family
