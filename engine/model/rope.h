// Rotary position embedding: its config and its table.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"
#include "engine/model/config.h"
#include "engine/model/json_field.h"

namespace baton {

// From the root of config.json, in either spelling: "rope_theta" beside "rope_scaling", or transformers 5's
// "rope_parameters". Failures are recorded in `json`.
RopeConfig ReadRopeConfig(const JsonField& json, int max_position_embeddings);

// Every value that affects the table.
std::string DescribeRope(const RopeConfig& rope);

// The table for Backend::LoadRopeTable. Angles are rounded to fp32 where transformers rounds them, since at
// late positions that rounding is part of what a model was trained with.
std::vector<float> RopeCosSin(const RopeConfig& rope, int rotary_dim, int positions);

// That table on a back end, unless it is too large to make.
absl::StatusOr<RopeTable> LoadRope(const RopeConfig& rope, int rotary_dim, int positions, Backend& backend);

}  // namespace baton
