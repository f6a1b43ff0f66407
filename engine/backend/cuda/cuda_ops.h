// A forward pass as kernel launches.
#pragma once

#include <cstddef>

#include "absl/status/status.h"
#include "engine/backend/backend.h"
#include "engine/backend/cuda/adapter_slots.h"
#include "engine/backend/cuda/products.h"
#include "engine/backend/cuda/sampler.h"
#include "engine/backend/cuda/step_packer.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

// What every pass works with. The addresses are the device's.
struct PassContext {
  Stream stream;
  const Products* products = nullptr;
  const Sampler* sampler = nullptr;
  const StepPacker* packer = nullptr;
  const std::byte* step = nullptr;  // Where the packer's buffer is uploaded.
  std::byte* pool = nullptr;
  bool pool_is_fp8 = false;
  float* partials = nullptr;   // Decode attention's workspace.
  Bf16* head_input = nullptr;  // The rows that need logits, gathered.
  Fp8Rows fp8_input;
  const AdapterSlots* adapters = nullptr;
};

// Enqueues `forward`, which SurveyModel has accepted. The stream may be capturing.
absl::Status EnqueuePass(const ForwardPass& forward, const PassContext& context, const PassShape& shape);

}  // namespace baton::cuda
