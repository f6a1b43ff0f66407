// The back end that computes on one NVIDIA GPU: bf16 weights, activations and KV, fp32 logits.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/backend/backend.h"

namespace baton {

// Ok if that GPU, its driver and cuBLASLt are present and usable; otherwise says which is not. Safe to call
// on a host with no NVIDIA library, and takes no GPU memory.
absl::Status ProbeCuda(int gpu_index);

// Runs on `options.gpu_index`. Fails as ProbeCuda does.
absl::StatusOr<std::unique_ptr<Backend>> CreateCudaBackend(const BackendOptions& options);

}  // namespace baton
