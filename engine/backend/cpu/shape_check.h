// Finds out at start-up whether the kernels can run a model, so that a step never has to.
#pragma once

#include "absl/status/status.h"
#include "engine/backend/backend.h"
#include "engine/core/kv_layout.h"

namespace baton::cpu {

// Unimplemented for a shape that the kernels lack; InvalidArgument for operands that do not fit each other.
absl::Status CheckShapes(const ForwardPass& forward, const KvLayout& layout, const BackendOptions& options);

}  // namespace baton::cpu
