// DeepSeek-V2, V3 and V3.2: latent attention, and routed experts beside shared ones after a few dense layers.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>
#include <string>

#include "absl/strings/str_cat.h"
#include "engine/model/architecture.h"
#include "engine/model/rope.h"

namespace baton::deepseek_family {
namespace {

constexpr int kMaxSize = 1 << 12;
constexpr auto kUnsupported = absl::StatusCode::kUnimplemented;

void ReadAttention(const JsonField& json, bool pairs_are_neighbours, ModelConfig& config) {
  // Null turns the queries' low-rank step off.
  const JsonField query_rank = json["q_lora_rank"];
  const bool is_off = query_rank.exists() && !query_rank.is_set();
  const LatentConfig& latent =
      config.latent.emplace(LatentConfig{.query_rank = is_off ? 0 : query_rank.Int(1, 1 << 16, 1536),
                                         .rank = json["kv_lora_rank"].Int(1, kMaxSize, 512),
                                         .plain_dim = json["qk_nope_head_dim"].Int(1, kMaxSize, 128),
                                         .rotary_dim = json["qk_rope_head_dim"].Int(2, kMaxSize, 64),
                                         .value_dim = json["v_head_dim"].Int(1, kMaxSize, 128),
                                         .pairs_are_neighbours = pairs_are_neighbours});
  if (json["attention_bias"].Bool(false)) json["attention_bias"].Reject("must be false", kUnsupported);

  const double weight = RopeParameters(json)["mscale_all_dim"].Number(0, 1e6, 0);
  const double magnitude = YarnMagnitude(config.rope, weight);
  config.attention_scale =
      static_cast<float>(magnitude * magnitude / std::sqrt(latent.plain_dim + latent.rotary_dim));
}

ExpertConfig& ReadDeepseekExperts(const JsonField& json, int default_dense_layers, ModelConfig& config) {
  ExpertConfig& experts = ReadExperts(json["n_routed_experts"], json["num_experts_per_tok"],
                                      json["moe_intermediate_size"], config);
  experts.shared_size = experts.intermediate_size * json["n_shared_experts"].Int(0, 64);
  experts.routing.scale = static_cast<float>(json["routed_scaling_factor"].Number(1e-6, 1e6));
  const int dense =
      json["first_k_dense_replace"].Int(0, std::numeric_limits<int>::max(), default_dense_layers);
  std::fill_n(experts.in_layer.begin(), std::min(dense, config.num_layers()), false);
  if (json["moe_layer_freq"].Int(1, kMaxSize, 1) != 1)
    json["moe_layer_freq"].Reject("must be 1", kUnsupported);
  return experts;
}

void ReadGroups(const JsonField& json, int group_terms, Routing& routing) {
  routing.group_terms = group_terms;
  routing.groups = json["n_group"].Int(1, std::max(1, routing.experts / group_terms));
  if (routing.experts % routing.groups != 0)
    json["n_group"].Reject(absl::StrCat("must divide n_routed_experts, which is ", routing.experts));
  routing.chosen_groups = json["topk_group"].Int(1, routing.groups);
  if (routing.chosen_groups * (routing.experts / routing.groups) < routing.chosen)
    json["topk_group"].Reject(absl::StrCat("those groups must hold ", routing.chosen, " experts"));
}

void ReadV2(const JsonField& json, ModelConfig& config) {
  ReadCommonConfig(json, {.max_position_embeddings = 2048, .head_dim = 64}, config);
  ReadAttention(json, /*pairs_are_neighbours=*/true, config);
  config.mlp_bias = json["mlp_bias"].Bool(false);
  Routing& routing = ReadDeepseekExperts(json, /*default_dense_layers=*/0, config).routing;
  const std::string method = json["topk_method"].String("greedy");
  if (method == "group_limited_greedy") {
    ReadGroups(json, /*group_terms=*/1, routing);
  } else if (method != "greedy") {
    json["topk_method"].Reject("only greedy and group_limited_greedy are supported", kUnsupported);
  }
  // transformers ignores this field and DeepSeek's code does not. No published V2 sets it.
  if (json["norm_topk_prob"].Bool(false)) json["norm_topk_prob"].Reject("must be false", kUnsupported);
}

void ReadV3(const JsonField& json, ModelConfig& config) {
  ReadCommonConfig(json, {.max_position_embeddings = 4096, .head_dim = 64}, config);
  ReadAttention(json, json["rope_interleave"].Bool(true), config);
  ExpertConfig& experts = ReadDeepseekExperts(json, /*default_dense_layers=*/3, config);
  experts.tensors.choice_bias = "mlp.gate.e_score_correction_bias";
  experts.routing.scoring = Routing::Scoring::kSigmoid;
  experts.routing.normalizes = json["norm_topk_prob"].Bool(true);
  ReadGroups(json, /*group_terms=*/2, experts.routing);
  config.prediction_layers = json["num_nextn_predict_layers"].Or(json["num_mtp_layers"]).Int(0, kMaxSize, 0);
}

void ReadV32(const JsonField& json, ModelConfig& config) {
  ReadV3(json, config);
  config.indexer = ReadIndexer(json, /*default_top_k=*/2048);
  if (config.latent && config.latent->query_rank == 0) json["q_lora_rank"].Reject("the indexer needs it");
  const std::vector<JsonField> kinds = json["mlp_layer_types"].Items();
  for (int i = 0; config.experts && i < std::min<int>(config.num_layers(), static_cast<int>(kinds.size()));
       ++i)
    config.experts->in_layer[i] = kinds[i].String() == "sparse";
}

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"DeepseekV2ForCausalLM", "deepseek_v2", ReadV2, CreateDecoder},
    {"DeepseekV3ForCausalLM", "deepseek_v3", ReadV3, CreateDecoder},
    {"DeepseekV32ForCausalLM", "deepseek_v32", ReadV32, CreateDecoder},
});

}  // namespace

std::span<const Architecture> Architectures() { return kArchitectures; }

}  // namespace baton::deepseek_family
