// A model with no layers, which shows what a back end's weights hold and gives a sampler chosen logits.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/backend/backend.h"

namespace baton {

inline constexpr int kLookupColumns = 64;
inline constexpr int kLookupMaxSamples = 256;

// A started back end in which the logits after token t are column t of the head, [vocab_size,
// kLookupColumns].
absl::StatusOr<std::unique_ptr<Backend>> StartLookupModel(
    std::string_view device, int vocab_size, absl::FunctionRef<absl::StatusOr<Matrix>(Backend&)> load_head);

// A plan without samples, whose logit row t is column t, for the first `columns` of them.
StepPlan LookupPlan(int columns);

}  // namespace baton
