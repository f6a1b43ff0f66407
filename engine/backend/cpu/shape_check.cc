#include "engine/backend/cpu/shape_check.h"

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "kernels/cpu/layouts.h"

namespace baton::cpu {
namespace {

// Computes nothing, and remembers the first fault.
class ShapeChecker final : public Ops {
 public:
  ShapeChecker(const KvLayout& layout, const BackendOptions& options) : layout_(layout), options_(options) {}

  const absl::Status& status() const { return status_; }

  void Embed(const Matrix& table, Activation out) override {
    ExpectAtMost("the vocabulary's size", options_.vocab_size, table.rows);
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
    if (bias) ExpectEqual("a bias's size", bias->size, weight.rows);
  }

  void SiluMultiply(Activation gate_up, Activation out) override {
    ExpectEqual("the width of gate and up", gate_up.width, int64_t{2} * out.width);
  }

  void Attention(const AttentionLayer& layer, Activation qkv, Activation out) override {
    const int64_t head_dim = layer.head_dim;
    ExpectMultiple("head_dim", layer.head_dim, kAttentionWidth);
    ExpectMultiple("the number of attention heads", layer.num_heads, layer.num_kv_heads);
    ExpectMultiple("the rotary width", layer.rope.rotary_dim, 2);
    ExpectAtMost("the rotary width", layer.rope.rotary_dim, head_dim);
    ExpectAtMost("head_dim", head_dim, options_.head_dim);
    ExpectEqual("the width of queries, keys and values", qkv.width,
                (layer.num_heads + 2 * layer.num_kv_heads) * head_dim);
    ExpectEqual("attention's output width", out.width, layer.num_heads * head_dim);
    if (layer.query_norm || layer.key_norm) {
      ExpectEqual("the query norm's size", layer.query_norm.value_or(Vector{}).size, head_dim);
      ExpectEqual("the key norm's size", layer.key_norm.value_or(Vector{}).size, head_dim);
    }
    ExpectAtMost("a layer's place in its cache group", layer.layer_in_group, layer.layers_in_group - 1);
    ExpectAtMost("a layer's cache group", layer.group, std::ssize(layout_.groups) - 1);
    if (!status_.ok()) return;

    const CacheGroup& group = layout_.groups[layer.group];
    const int64_t tile_bytes = group.tokens_per_block * head_dim * SizeOf(options_.kv_type);
    ExpectMultiple("--block-size", group.tokens_per_block, kAttentionWidth);
    ExpectEqual("a block's size in bytes", static_cast<int64_t>(group.bytes_per_block),
                2 * tile_bytes * layer.num_kv_heads * layer.layers_in_group);
  }

  void Logits(Activation in, const Matrix& head) override {
    ExpectEqual("the output head's input width", in.width, head.columns);
    ExpectEqual("the output head's row count", head.rows, options_.vocab_size);
    ExpectBf16("the output head", head);
  }

 private:
  void ExpectBf16(std::string_view what, const Matrix& matrix) {
    if (matrix.format != MatrixFormat::kBf16)
      status_.Update(InvalidArgument(what, " is FP8 but must be bf16"));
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
};

}  // namespace

absl::Status CheckShapes(const ForwardPass& forward, const KvLayout& layout, const BackendOptions& options) {
  if (options.kv_type != DType::kBf16 && options.kv_type != DType::kFp8) {
    return absl::UnimplementedError("the CPU back end keeps KV only in bf16 or FP8");
  }
  ShapeChecker checker(layout, options);
  forward(checker);
  return checker.status();
}

}  // namespace baton::cpu
