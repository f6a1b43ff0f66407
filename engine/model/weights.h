// The table in which a model describes its tensors. Sizing, checking, loading and dummy weights all read it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "engine/backend/backend.h"
#include "engine/model/checkpoint.h"
#include "engine/model/quantization.h"

namespace baton {

// The axis along which tensor-parallel ranks divide a tensor.
enum class ShardAxis : uint8_t { kNone, kRows, kColumns };

// One of a checkpoint's tensors.
struct TensorSpec {
  std::string name;
  std::vector<int64_t> shape;
};

// One weight on a back end: its parts, stacked by rows. Each part is sharded on its own.
struct WeightSpec {
  // An AttentionLayer stands for the scales of its FP8 cache, which a checkpoint need not have. Its one part
  // is the attention module's name, with the number of KV heads for a shape.
  std::variant<Matrix*, Vector*, std::optional<Vector>*, AttentionLayer*> target;
  ShardAxis shard_axis = ShardAxis::kNone;
  std::vector<TensorSpec> parts;
  // A dummy vector holds this value throughout. A dummy matrix is random and scales its input by this much.
  float dummy_gain = 1;
  bool is_of_layer = false;  // Only such matrices can be in FP8.
};

using WeightTable = std::vector<WeightSpec>;

// Both go by the config alone. Whatever is not in FP8 counts as bf16.
uint64_t CountBytes(const WeightTable& table, const Quantization& quantization);
std::string DescribeFormats(const WeightTable& table, const Quantization& quantization);

// Each fills every target.
absl::Status LoadWeights(const WeightTable& table, const Quantization& quantization,
                         const Checkpoint& checkpoint, Backend& backend);
absl::Status LoadDummyWeights(const WeightTable& table, const Quantization& quantization, Backend& backend);

}  // namespace baton
