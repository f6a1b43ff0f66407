#include "engine/model/stream_stack.h"

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace baton {

StreamStack::StreamStack(const ModelConfig& config) : config_(config), layers_(config.layers.size()) {
  if (!config.experts || !config.compressed) LOG(FATAL) << config.architecture << " is no DeepSeek-V4";
  hashed_experts_ = *config.experts;
  hashed_experts_.tensors.choice_bias.clear();
  hashed_experts_.tensors.table = "ffn.gate.tid2eid";
  for (int i = 0; i < config.num_layers(); ++i) {
    layers_[i].attention = MakeCompressedAttention(config, *config.compressed, i);
    layers_[i].experts = MakeExperts(config, i < config.hashed_layers ? hashed_experts_ : *config.experts);
  }
}

Activation StreamStack::Run(Ops& ops, Model::Tap tap) const {
  for (int i = 0; i < config_.num_layers(); ++i) {
    tap(i, streams_);
    RunBlock(ops, layers_[i].before_attention, *layers_[i].attention);
    RunBlock(ops, layers_[i].before_experts, *layers_[i].experts);
  }
  tap(config_.num_layers(), streams_);
  Gather(ops, last_gate_);
  return hidden_;
}

void StreamStack::StoreFirstLayer(Ops& ops) const {
  Gather(ops, layers_.front().before_attention);
  layers_.front().attention->Store(ops, hidden_);
}

void StreamStack::Gather(Ops& ops, const Gate& gate) const {
  ops.GatherStreams(gate.mixer, gate.mixes, streams_, hidden_);
}

void StreamStack::RunBlock(Ops& ops, const Gate& gate, const Block& block) const {
  Gather(ops, gate);
  block.Forward(ops, hidden_);
  ops.SumOverRanks(hidden_);
  ops.ScatterStreams(gate.mixer, gate.mixes, hidden_, streams_);
}

void StreamStack::AddGate(LayerWeights& weights, Gate& gate, const std::string& name, bool is_last) const {
  using enum ShardAxis;
  const int mixes = is_last ? config_.streams.streams : config_.streams.mixes();
  gate.mixer.mixing = config_.streams;
  gate.mixer.norm_epsilon = config_.rms_norm_eps;
  weights.AddUnquantized(
      {&gate.mixer.weight, kNone, {{"hc_" + name + "_fn", {mixes, config_.ResidualWidth()}}}});
  weights.Add({&gate.mixer.biases, kNone, {{"hc_" + name + "_base", {mixes}}}, kDummyBias});
  weights.Add({&gate.mixer.scales, kNone, {{"hc_" + name + "_scale", {is_last ? 1 : 3}}}});
  weights.Add(
      {&gate.mixer.norm, kNone, {{is_last ? "norm.weight" : name + "_norm.weight", {config_.hidden_size}}}});
}

void StreamStack::AddWeights(WeightTable& table, const std::string& layers, const std::string& ends) {
  for (int i = 0; i < config_.num_layers(); ++i) {
    LayerWeights weights(table, absl::StrCat(layers, i, "."));
    AddGate(weights, layers_[i].before_attention, "attn", /*is_last=*/false);
    layers_[i].attention->AddWeights(weights);
    AddGate(weights, layers_[i].before_experts, "ffn", /*is_last=*/false);
    layers_[i].experts->AddWeights(weights);
  }
  LayerWeights weights(table, ends);
  AddGate(weights, last_gate_, "head", /*is_last=*/true);
}

absl::Status StreamStack::Allocate(SharedBuffers& shared) {
  ABSL_ASSIGN_OR_RETURN(hidden_, shared.Rows("hidden", config_.hidden_size));
  ABSL_ASSIGN_OR_RETURN(streams_, shared.Rows("streams", config_.ResidualWidth()));
  ABSL_ASSIGN_OR_RETURN(last_gate_.mixes, shared.Rows("mixes", config_.streams.streams));
  for (Layer& layer : layers_) {
    ABSL_ASSIGN_OR_RETURN(layer.before_attention.mixes, shared.Rows("mixes", config_.streams.mixes()));
    layer.before_experts.mixes = layer.before_attention.mixes;
    ABSL_RETURN_IF_ERROR(layer.attention->Allocate(shared));
    ABSL_RETURN_IF_ERROR(layer.experts->Allocate(shared));
  }
  return absl::OkStatus();
}

}  // namespace baton
