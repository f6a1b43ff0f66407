// The back end that computes on the host: bf16 weights and KV, fp32 activations.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "engine/backend/backend.h"

namespace baton {

// Steps run inside Wait, on its caller and `options.threads - 1` threads of the back end's own.
absl::StatusOr<std::unique_ptr<Backend>> CreateCpuBackend(const BackendOptions& options);

}  // namespace baton
