// A forward pass as kernel launches.
#pragma once

#include "absl/status/status.h"
#include "engine/backend/backend.h"
#include "engine/backend/cuda/pass.h"

namespace baton::cuda {

// Enqueues `forward`, which SurveyPass has accepted. The stream may be capturing.
absl::Status EnqueuePass(const ForwardPass& forward, const PassContext& context, const PassShape& shape);

}  // namespace baton::cuda
