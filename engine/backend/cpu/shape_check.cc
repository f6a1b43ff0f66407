#include "engine/backend/cpu/shape_check.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "engine/backend/cpu/products.h"
#include "engine/backend/cpu/step_ops.h"
#include "kernels/cpu/layouts.h"

namespace baton::cpu {
namespace {

// Computes nothing, and remembers the first fault.
class ShapeChecker final : public Ops {
 public:
  ShapeChecker(const KvLayout& layout, const BackendOptions& options) : layout_(layout), options_(options) {}

  const absl::Status& status() const { return status_; }
  const WorkspaceNeeds& needs() const { return needs_; }

  void Embed(const Matrix& table, Activation out) override {
    ExpectAtMost("the vocabulary's size", options_.shard.Of(options_.vocab_size).count, table.rows);
    ExpectEqual("an embedding's width", out.width, table.columns);
    ExpectBf16("an embedding table", table);
  }

  void RmsNorm(Activation in, const Vector& weight, float /*epsilon*/, Activation out) override {
    ExpectEqual("a norm's input width", in.width, weight.size);
    ExpectEqual("a norm's output width", out.width, weight.size);
  }

  void AddRmsNorm(Activation update, Activation residual, const Vector& weight, float epsilon,
                  Activation out) override {
    ExpectEqual("a residual update's width", update.width, residual.width);
    RmsNorm(residual, weight, epsilon, out);
  }

  void Linear(Activation in, const Matrix& weight, const std::optional<Vector>& bias,
              Activation out) override {
    ExpectEqual("a product's input width", in.width, weight.columns);
    ExpectEqual("a product's output width", out.width, weight.rows);
    ExpectSize("a bias's size", bias, weight.rows);
    NeedRounding(weight, 1);
  }

  void SiluMultiply(Activation gate_up, Activation out) override {
    ExpectEqual("the width of gate and up", gate_up.width, int64_t{2} * out.width);
  }

  void Attention(const AttentionLayer& layer, Activation qkv, Activation out) override {
    ExpectEqual("attention's output width", out.width, int64_t{layer.num_heads} * layer.head_dim);
    StoreKv(layer, qkv);
  }

  void StoreKv(const AttentionLayer& layer, Activation qkv) override {
    const int64_t head_dim = layer.head_dim;
    ExpectMultiple("head_dim", layer.head_dim, kAttentionWidth);
    ExpectMultiple("the number of attention heads", layer.num_heads, layer.num_kv_heads);
    ExpectMultiple("the rotary width", layer.rope.rotary_dim, 2);
    ExpectAtMost("the rotary width", layer.rope.rotary_dim, head_dim);
    ExpectAtMost("head_dim", head_dim, options_.head_dim);
    ExpectEqual("the width of queries, keys and values", qkv.width,
                (layer.num_heads + 2 * layer.num_kv_heads) * head_dim);
    if (layer.query_norm || layer.key_norm) {
      ExpectEqual("the query norm's size", layer.query_norm.value_or(Vector{}).size,
                  head_dim * (layer.norms_span_heads ? layer.num_heads : 1));
      ExpectEqual("the key norm's size", layer.key_norm.value_or(Vector{}).size,
                  head_dim * (layer.norms_span_heads ? layer.num_kv_heads : 1));
    }
    ExpectSize("the value norm's size", layer.value_norm, head_dim);
    ExpectSize("the number of sinks", layer.sinks, layer.num_heads);
    ExpectAtMost("the end of the rotated pairs", layer.pair_distance + layer.rope.rotary_dim / 2, head_dim);
    ExpectAtMost("a layer's place in its cache group", layer.layer_in_group, layer.layers_in_group - 1);
    ExpectAtMost("a layer's cache group", layer.group, std::ssize(layout_.groups) - 1);
    if (!status_.ok()) return;

    const CacheGroup& group = layout_.groups[layer.group];
    const int64_t tile_bytes = group.tokens_per_block * CacheBytes(options_.kv_type, head_dim);
    ExpectMultiple("--block-size", group.tokens_per_block, kAttentionWidth);
    ExpectEqual("a block's size in bytes", static_cast<int64_t>(group.bytes_per_block),
                2 * tile_bytes * layer.num_kv_heads * layer.layers_in_group);
  }

  void Logits(Activation in, const Matrix& head) override {
    ExpectEqual("the output head's input width", in.width, head.columns);
    ExpectEqual("the output head's row count", head.rows, options_.shard.Of(options_.vocab_size).count);
    ExpectBf16("the output head", head);
  }

  void Add(Activation update, Activation sum) override {
    ExpectEqual("an update's width", update.width, sum.width);
  }

  void Scale(Activation /*values*/, float /*factor*/) override {}

  void CopyColumns(Activation in, int first_column, Activation out) override {
    ExpectAtMost("the end of the copied columns", first_column + out.width, in.width);
  }

  void Gate(const Gating& /*gating*/, Activation gate_up, Activation out) override {
    SiluMultiply(gate_up, out);
  }

  void Experts(const ExpertLayer& layer, Activation router_in, Activation in, Activation out) override {
    const Routing& routing = layer.routing;
    ExpectMultiple("the number of experts", routing.experts, routing.groups);
    if (!status_.ok()) return;
    ExpectAtMost("the number of chosen groups", routing.chosen_groups, routing.groups);
    ExpectAtMost("the number of chosen experts", routing.chosen,
                 int64_t{routing.chosen_groups} * (routing.experts / routing.groups));
    ExpectBf16("a router", layer.router);
    Linear(router_in, layer.router, layer.router_bias, {.width = routing.experts});
    ExpectSize("the size of the experts' choice bias", layer.choice_bias, routing.experts);
    ExpectSize("the number of the experts' scales", layer.expert_scales, routing.experts);
    ExpectSize("the size of the experts' table", layer.table, int64_t{options_.vocab_size} * routing.chosen);

    const int inner = layer.down.columns;
    ExpectEqual("the experts' output width", out.width, in.width);
    Linear(in, layer.gate_up, layer.gate_up_bias, {.width = layer.Held().count * 2 * inner});
    Linear({.width = inner}, layer.down, layer.down_bias, {.width = layer.Held().count * out.width});
    const auto multiple = [](const Matrix& matrix) {
      return matrix.format == MatrixFormat::kFp8Blocks ? kFp8Block : kOutputPadding;
    };
    ExpectMultiple("an expert's intermediate size", inner, multiple(layer.gate_up) / 2);
    ExpectMultiple("the hidden size of a model with experts", out.width, multiple(layer.down));
    NeedRounding(layer.gate_up, routing.chosen);
    NeedRounding(layer.down, routing.chosen);
    needs_.scratch = std::max(needs_.scratch, ScratchStride(layer));
  }

  void LatentAttention(const LatentLayer& layer, Activation queries, Activation latent,
                       Activation out) override {
    const int64_t heads = layer.num_heads;
    const int rotary_dim = layer.rope.rotary_dim;
    ExpectMultiple("kv_lora_rank", layer.rank, kOutputPadding);
    ExpectMultiple("qk_rope_head_dim", rotary_dim, kAttentionWidth);
    ExpectMultiple("the width of latent attention's output", out.width, layer.num_heads);
    if (!status_.ok()) return;
    ExpectMultiple("v_head_dim", out.width / layer.num_heads, kOutputPadding);
    ExpectEqual("the width of the queries", queries.width, heads * (layer.key_up.columns + rotary_dim));
    ExpectEqual("the row count of the keys' up-projection", layer.key_up.rows, heads * layer.rank);
    Linear({.width = layer.rank}, layer.value_up, std::nullopt, out);
    ExpectBf16("the keys' up-projection", layer.key_up);
    ExpectBf16("the values' up-projection", layer.value_up);
    StoreLatent(layer, latent);
  }

  void StoreLatent(const LatentLayer& layer, Activation latent) override {
    ExpectEqual("a latent row's width", latent.width, layer.rank + layer.rope.rotary_dim);
    ExpectAtMost("a latent row's width", latent.width, options_.head_dim);
    ExpectEqual("the latent norm's size", layer.norm.size, layer.rank);
    ExpectAtMost("a layer's place in its cache group", layer.layer, layer.num_layers - 1);
    ExpectAtMost("a layer's cache group", layer.group, std::ssize(layout_.groups) - 1);
    if (!status_.ok()) return;

    const CacheGroup& group = layout_.groups[layer.group];
    ExpectEqual("a block's size in bytes", static_cast<int64_t>(group.bytes_per_block),
                int64_t{group.tokens_per_block} * latent.width * SizeOf(options_.kv_type) * layer.num_layers);
    needs_.scratch = std::max(needs_.scratch, ScratchStride(layer));
  }

  void CapLogits(float /*cap*/) override {}

  void PasteColumns(Activation in, int first_column, Activation out) override {
    ExpectAtMost("the end of the pasted columns", first_column + in.width, out.width);
  }

  void StoreState(int group, Activation in) override {
    ExpectAtMost("a state's cache group", group, std::ssize(layout_.groups) - 1);
    if (!status_.ok()) return;
    const CacheGroup& shape = layout_.groups[group];
    ExpectEqual("a block's size in bytes", static_cast<int64_t>(shape.bytes_per_block),
                int64_t{shape.tokens_per_block} * in.width * SizeOf(DType::kBf16));
  }

  void ReadPreviousState(int group, Activation out) override { StoreState(group, out); }

  void LogitsOfSome(Activation in, const Matrix& head, const Vector& tokens) override {
    Linear(in, head, std::nullopt, {.width = tokens.size});
    ExpectAtMost("the output head's row count", head.rows, options_.vocab_size);
    ExpectBf16("the output head", head);
  }

  void LayerNorm(const Vector& weight, const Vector& bias, float epsilon, Activation values) override {
    RmsNorm(values, weight, epsilon, values);
    ExpectSize("a bias's size", bias, values.width);
  }

  void NormaliseHeads(const Vector& weight, float /*epsilon*/, Activation values) override {
    ExpectMultiple("the width of normalised heads", values.width, weight.size);
  }

  void Rotate(const Rotation& rotation, Activation values) override {
    ExpectMultiple("the width of rotated heads", values.width, rotation.head_dim);
    ExpectAtMost("the end of the rotated pairs", rotation.first_column + rotation.rope.rotary_dim,
                 rotation.head_dim);
  }

  void GroupedLinear(Activation in, const Matrix& weight, int groups, Activation out) override {
    ExpectBf16("a grouped matrix", weight);
    ExpectMultiple("a group's outputs (kv_lora_rank, v_head_dim or o_lora_rank)", weight.rows / groups,
                   kOutputPadding);
    ExpectAtMost("a grouped product's outputs", weight.rows, out.width);
    ExpectAtMost("what a group reads", weight.columns + (out.width - weight.rows) / groups,
                 in.width / groups);
  }

  void StoreRows(const CachedRows& cache, Activation in) override {
    ExpectEqual("a cached row's width", in.width, cache.shape.width);
    ExpectMultiple("a cached row's width", in.width, kAttentionWidth);
    ExpectAtMost("a row's cache group", cache.group, std::ssize(layout_.groups) - 1);
    if (!status_.ok()) return;
    const CacheGroup& group = layout_.groups[cache.group];
    RowShapeCounts so_far = cache.before;
    ++so_far[cache.shape];
    ExpectAtMost("the end of a layer's rows", BytesPerBlock(so_far, group.tokens_per_block, options_.kv_type),
                 static_cast<int64_t>(group.bytes_per_block));
  }

  void Pool(const Pooling& pooling, Activation out) override {
    const int64_t gates = int64_t{out.width} * (pooling.overlaps ? 2 : 1);
    ExpectEqual("the width of pooled values and gates", pooling.parts.shape.width, 2 * gates);
    ExpectSize("the size of the gates' bias", pooling.bias, pooling.ratio * gates);
  }

  void SelectRows(const Index& index, Activation queries, Activation head_weights,
                  Activation selection) override {
    ExpectAtMost("index_head_dim", index.keys.shape.width, options_.head_dim);
    ExpectEqual("the width of an index's queries", queries.width,
                int64_t{head_weights.width} * index.keys.shape.width);
    ExpectEqual("a selection's width", selection.width, index.top_k);
  }

  void AttendToRows(const RowAttention& attention, Activation queries) override {
    ExpectAtMost("head_dim", attention.width, options_.head_dim);
    ExpectMultiple("the width of a value (kv_lora_rank or head_dim)", attention.value_width, kOutputPadding);
    ExpectMultiple("the width of the queries", queries.width, attention.width);
    ExpectSize("the number of sinks", attention.sinks, queries.width / attention.width);
  }

  void GatherStreams(const StreamMixer& mixer, Activation mixes, Activation streams,
                     Activation out) override {
    ExpectEqual("the width of the streams", streams.width, int64_t{mixer.mixing.streams} * out.width);
    ExpectSize("the number of the mixes' biases", mixer.biases, mixes.width);
    ExpectBf16("the matrix of the mixes", mixer.weight);
    Linear(streams, mixer.weight, std::nullopt, mixes);
    RmsNorm(out, mixer.norm, mixer.norm_epsilon, out);
    needs_.scratch = std::max<int64_t>(needs_.scratch, RowStride(streams.width));
  }

  void ScatterStreams(const StreamMixer& mixer, Activation mixes, Activation update,
                      Activation streams) override {
    GatherStreams(mixer, mixes, streams, update);
    ExpectEqual("the number of mixes", mixes.width, mixer.mixing.mixes());
  }

 private:
  void NeedRounding(const Matrix& weight, int64_t copies_of_a_row) {
    needs_.rounded_inputs = std::max(needs_.rounded_inputs, copies_of_a_row * RoundedStride(weight));
  }

  void ExpectSize(std::string_view what, const std::optional<Vector>& vector, int64_t expected) {
    if (vector) ExpectEqual(what, vector->size, expected);
  }

  void ExpectBf16(std::string_view what, const Matrix& matrix) {
    if (matrix.format != MatrixFormat::kBf16)
      status_.Update(
          InvalidArgument(what, IsPacked(matrix.format) ? " is packed" : " is FP8", " but must be bf16"));
  }

  void ExpectEqual(std::string_view what, int64_t value, int64_t expected) {
    if (value != expected) status_.Update(InvalidArgument(what, " is ", value, " but must be ", expected));
  }

  void ExpectAtMost(std::string_view what, int64_t value, int64_t limit) {
    if (value > limit) status_.Update(InvalidArgument(what, " is ", value, " but must be at most ", limit));
  }

  void ExpectMultiple(std::string_view what, int value, int factor) {
    if (factor > 0 && value % factor == 0) return;
    status_.Update(absl::UnimplementedError(
        absl::StrCat(what, " is ", value, " but the CPU back end needs a multiple of ", factor)));
  }

  const KvLayout& layout_;
  const BackendOptions& options_;
  absl::Status status_;
  WorkspaceNeeds needs_;
};

}  // namespace

absl::StatusOr<WorkspaceNeeds> CheckShapes(const ForwardPass& forward, const KvLayout& layout,
                                           const BackendOptions& options) {
  if (options.kv_type == DType::kF16 || options.kv_type == DType::kF32) {
    return absl::UnimplementedError("the CPU back end keeps KV only in bf16, FP8 or NVFP4");
  }
  ShapeChecker checker(layout, options);
  forward(checker);
  ABSL_RETURN_IF_ERROR(checker.status());
  return checker.needs();
}

}  // namespace baton::cpu
