// The scales in an FP8 checkpoint, under each maker's names and shapes, checked.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/model/checkpoint.h"
#include "engine/model/quantization.h"

namespace baton {

bool HasWeightScales(const Checkpoint& checkpoint, std::string_view module);

// Those of the module's `rows` x `columns` weight, as Backend::LoadFp8Matrix takes them: one for each block,
// or else one for each row, even where all rows share one.
absl::StatusOr<std::vector<float>> ReadWeightScales(const Checkpoint& checkpoint, std::string_view module,
                                                    WeightScales kind, int rows, int columns);

struct KvScales {
  float key = 1;
  float value = 1;
};

// Those of an attention module, or 1 where it has none. Of a scale for each head, the largest.
absl::StatusOr<KvScales> ReadKvScales(const Checkpoint& checkpoint, std::string_view module,
                                      int num_kv_heads);

// Whether the tensor is one of the above, or the scale of an activation, which Baton measures for itself.
bool IsScale(std::string_view tensor);

}  // namespace baton
