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
  std::variant<Matrix*, Vector*, std::optional<Vector>*> target;
  ShardAxis shard_axis = ShardAxis::kNone;
  std::vector<TensorSpec> parts;
  // A dummy vector holds this value throughout. A dummy matrix is random and scales its input by this much.
  float dummy_gain = 1;
};

using WeightTable = std::vector<WeightSpec>;

int64_t CountParameters(const WeightTable& table);

// Each fills every target.
absl::Status LoadWeights(const WeightTable& table, const Checkpoint& checkpoint, Backend& backend);
absl::Status LoadDummyWeights(const WeightTable& table, Backend& backend);

}  // namespace baton
