#include "tests/unit/backend/tiny_model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <set>

#include "base/numbers.h"
#include "base/status.h"
#include "engine/runtime/device.h"
#include "tests/support/backend/devices.h"
#include "tests/unit/backend/fp8_values.h"

namespace baton {
namespace {

constexpr float kEpsilon = 1e-5F;

std::vector<float> RopeAngles(int rotary_dim) {
  const int half = rotary_dim / 2;
  std::vector<float> cos_sin(size_t{TinyModel::kLimits.max_positions} * rotary_dim);
  for (int i = 0; i < half; ++i) {
    const double frequency = std::pow(10000.0, -static_cast<double>(i) / half);
    for (int position = 0; position < TinyModel::kLimits.max_positions; ++position) {
      cos_sin[position * rotary_dim + i] = static_cast<float>(std::cos(position * frequency));
      cos_sin[position * rotary_dim + half + i] = static_cast<float>(std::sin(position * frequency));
    }
  }
  return cos_sin;
}

}  // namespace

absl::StatusOr<std::unique_ptr<TinyModel>> TinyModel::Create(std::string_view device,
                                                             const TinyShape& shape) {
  ABSL_ASSIGN_OR_RETURN(auto backend, CreateBackend(device, {.limits = kLimits,
                                                             .vocab_size = kVocabSize,
                                                             .num_heads = shape.num_heads,
                                                             .head_dim = shape.head_dim,
                                                             .threads = shape.threads,
                                                             .kv_type = shape.kv_type}));
  std::unique_ptr<TinyModel> model(new TinyModel(std::move(backend)));
  ABSL_RETURN_IF_ERROR(model->Load(shape));
  model->PlaceLayersInGroups(shape);
  if (shape.host_tokens > 0) {
    ABSL_RETURN_IF_ERROR(
        model->backend_->AllocateHostPool(model->layout_.ForHostTier(shape.host_tokens).TotalBytes()));
  }
  ABSL_RETURN_IF_ERROR(
      model->backend_->Start(model->layout_, [self = model.get()](Ops& ops) { self->Forward(ops); }));
  return model;
}

absl::Status TinyModel::Load(const TinyShape& shape) {
  const std::vector<float> embeddings = NextValues(kPoisonToken * shape.hidden_size, 0, 1);
  const std::vector<float> poison(shape.hidden_size, NAN);
  ABSL_ASSIGN_OR_RETURN(
      embedding_, backend_->LoadMatrix(std::array{AsTensor(embeddings, kPoisonToken), AsTensor(poison, 1)}));
  ABSL_ASSIGN_OR_RETURN(first_norm_, NextVector(shape.hidden_size, 1));
  ABSL_ASSIGN_OR_RETURN(const RopeTable rope,
                        backend_->LoadRopeTable(RopeAngles(shape.head_dim), shape.head_dim));
  layers_.resize(shape.windows.size());
  for (Layer& layer : layers_) {
    ABSL_ASSIGN_OR_RETURN(layer, LoadLayer(shape, rope));
  }
  ABSL_ASSIGN_OR_RETURN(head_, NextMatrix(kVocabSize, shape.hidden_size, MatrixFormat::kBf16));

  ABSL_ASSIGN_OR_RETURN(residual_, backend_->NewActivation(shape.hidden_size));
  ABSL_ASSIGN_OR_RETURN(hidden_, backend_->NewActivation(shape.hidden_size));
  ABSL_ASSIGN_OR_RETURN(qkv_, backend_->NewActivation(layers_[0].qkv.rows));
  ABSL_ASSIGN_OR_RETURN(attended_, backend_->NewActivation(layers_[0].output.columns));
  ABSL_ASSIGN_OR_RETURN(gate_up_, backend_->NewActivation(2 * shape.mlp_size));
  ABSL_ASSIGN_OR_RETURN(gated_, backend_->NewActivation(shape.mlp_size));
  return absl::OkStatus();
}

absl::StatusOr<TinyModel::Layer> TinyModel::LoadLayer(const TinyShape& shape, RopeTable rope) {
  const int qkv_width = (shape.num_heads + 2 * shape.num_kv_heads) * shape.head_dim;
  Layer layer{.attention = {.num_heads = shape.num_heads,
                            .num_kv_heads = shape.num_kv_heads,
                            .head_dim = shape.head_dim,
                            .scale = 1 / std::sqrt(static_cast<float>(shape.head_dim)),
                            .rope = rope,
                            .norm_epsilon = kEpsilon,
                            .key_scale = 0.03F,
                            .value_scale = 0.7F}};
  ABSL_ASSIGN_OR_RETURN(layer.qkv, NextMatrix(qkv_width, shape.hidden_size, shape.format));
  if (shape.has_bias_and_head_norms) {
    ABSL_ASSIGN_OR_RETURN(layer.qkv_bias, NextVector(qkv_width, 0));
    ABSL_ASSIGN_OR_RETURN(layer.attention.query_norm, NextVector(shape.head_dim, 1));
    ABSL_ASSIGN_OR_RETURN(layer.attention.key_norm, NextVector(shape.head_dim, 1));
  }
  ABSL_ASSIGN_OR_RETURN(layer.output,
                        NextMatrix(shape.hidden_size, shape.num_heads * shape.head_dim, shape.format));
  ABSL_ASSIGN_OR_RETURN(layer.mlp_norm, NextVector(shape.hidden_size, 1));
  ABSL_ASSIGN_OR_RETURN(layer.gate_up, NextMatrix(2 * shape.mlp_size, shape.hidden_size, shape.format));
  ABSL_ASSIGN_OR_RETURN(layer.down, NextMatrix(shape.hidden_size, shape.mlp_size, shape.format));
  ABSL_ASSIGN_OR_RETURN(layer.next_norm, NextVector(shape.hidden_size, 1));
  return layer;
}

// Scaled so that a product keeps its input's variance.
absl::StatusOr<Matrix> TinyModel::NextMatrix(int rows, int columns, MatrixFormat format) {
  const std::vector<float> values = NextValues(rows * columns, 0, std::sqrt(3 / static_cast<float>(columns)));
  if (format == MatrixFormat::kBf16) return backend_->LoadMatrix(std::array{AsTensor(values, rows)});
  const Fp8Values quantized = Fp8Values::OfWeights(values, columns, format);
  return backend_->LoadFp8Matrix(quantized.Parts(), format, quantized.scales());
}

absl::StatusOr<Vector> TinyModel::NextVector(int size, float mean) {
  const std::vector<float> values = NextValues(size, mean, 0.5F);
  return backend_->LoadVector(std::array{AsTensor(values, 1)});
}

std::vector<float> TinyModel::NextValues(int count, float mean, float amplitude) {
  std::mt19937 random(next_seed_++);
  std::vector<float> values(count);
  for (float& value : values) value = mean + amplitude * (static_cast<float>(random()) * 0x1p-31F - 1);
  return values;
}

void TinyModel::PlaceLayersInGroups(const TinyShape& shape) {
  for (const int window : std::set(shape.windows.begin(), shape.windows.end())) {
    const int group_layers = static_cast<int>(std::ranges::count(shape.windows, window));
    int placed = 0;
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (shape.windows[i] != window) continue;
      layers_[i].attention.group = static_cast<int>(layout_.groups.size());
      layers_[i].attention.layer_in_group = placed++;
      layers_[i].attention.layers_in_group = group_layers;
    }
    const uint64_t tile_bytes =
        static_cast<uint64_t>(SizeOf(shape.kv_type)) * shape.tokens_per_block * shape.head_dim;
    layout_.groups.push_back({.kind = window > 0 ? CacheGroup::Kind::kWindow : CacheGroup::Kind::kFull,
                              .tokens_per_block = shape.tokens_per_block,
                              .window_tokens = window,
                              .bytes_per_block = 2 * tile_bytes * group_layers * shape.num_kv_heads,
                              .num_blocks = CeilDiv(shape.pool_tokens, shape.tokens_per_block)});
  }
}

void TinyModel::Forward(Ops& ops) const {
  ops.Embed(embedding_, residual_);
  ops.RmsNorm(residual_, first_norm_, kEpsilon, hidden_);
  for (const Layer& layer : layers_) {
    ops.Linear(hidden_, layer.qkv, layer.qkv_bias, qkv_);
    ops.Attention(layer.attention, qkv_, attended_);
    ops.Linear(attended_, layer.output, std::nullopt, hidden_);
    ops.AddRmsNorm(hidden_, residual_, layer.mlp_norm, kEpsilon, hidden_);
    ops.Linear(hidden_, layer.gate_up, std::nullopt, gate_up_);
    ops.SiluMultiply(gate_up_, gated_);
    ops.Linear(gated_, layer.down, std::nullopt, hidden_);
    ops.AddRmsNorm(hidden_, residual_, layer.next_norm, kEpsilon, hidden_);
  }
  ops.Logits(hidden_, head_);
}

std::vector<TokenId> RandomTokens(int count, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<TokenId> tokens(count);
  for (TokenId& token : tokens) token = static_cast<TokenId>(random() % TinyModel::kPoisonToken);
  return tokens;
}

}  // namespace baton
