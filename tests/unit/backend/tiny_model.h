// A small transformer with random weights, which uses every operation of a back end.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"

namespace baton {

struct TinyShape {
  int hidden_size = 128;
  int mlp_size = 832;
  int num_heads = 6;
  int num_kv_heads = 2;
  int head_dim = 64;
  bool has_bias_and_head_norms = false;
  int tokens_per_block = 64;
  std::vector<int> windows = {0, 0};  // One for each layer; 0 sees every position.
  int pool_tokens = 16384;
  int host_tokens = 0;
  int threads = 2;
  MatrixFormat format = MatrixFormat::kBf16;  // Of the layers' matrices.
  DType kv_type = DType::kBf16;
};

// The weights depend on the shape alone, not on the device.
class TinyModel {
 public:
  static constexpr int kVocabSize = 512;
  // Its embedding is NaN, and so are the keys and values of a sequence that starts with it.
  static constexpr TokenId kPoisonToken = kVocabSize - 1;
  static constexpr StepLimits kLimits{
      .max_rows = 512, .max_spans = 128, .max_samples = 512, .max_edits = 64, .max_positions = 4096};

  static absl::StatusOr<std::unique_ptr<TinyModel>> Create(std::string_view device, const TinyShape& shape);

  Backend& backend() { return *backend_; }
  const KvLayout& layout() const { return layout_; }

 private:
  struct Layer {
    Matrix qkv;
    std::optional<Vector> qkv_bias;
    AttentionLayer attention;
    Matrix output;
    Vector mlp_norm;
    Matrix gate_up;
    Matrix down;
    Vector next_norm;
  };

  explicit TinyModel(std::unique_ptr<Backend> backend) : backend_(std::move(backend)) {}

  absl::Status Load(const TinyShape& shape);
  absl::StatusOr<Layer> LoadLayer(const TinyShape& shape, RopeTable rope);
  absl::StatusOr<Matrix> NextMatrix(int rows, int columns, MatrixFormat format);
  absl::StatusOr<Vector> NextVector(int size, float mean);
  std::vector<float> NextValues(int count, float mean, float amplitude);
  void PlaceLayersInGroups(const TinyShape& shape);
  void Forward(Ops& ops) const;

  std::unique_ptr<Backend> backend_;
  KvLayout layout_;
  uint32_t next_seed_ = 1;

  Matrix embedding_;
  Vector first_norm_;
  std::vector<Layer> layers_;
  Matrix head_;
  Activation residual_, hidden_, qkv_, attended_, gate_up_, gated_;
};

// Never the poison token.
std::vector<TokenId> RandomTokens(int count, uint32_t seed);

}  // namespace baton
