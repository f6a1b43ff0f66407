// A layer of experts after its router's product: route, sort, multiply, gate, multiply and add up, on sm_90a.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kernels/cuda/packed_product.h"
#include "kernels/cuda/product.h"
#include "kernels/cuda/quantize.h"
#include "kernels/cuda/router.h"
#include "kernels/cuda/types.h"
#include "kernels/gating.h"

namespace baton::cuda {

// The matrices of the held experts, stacked as ExpertProductParams says.
struct ExpertStack {
  const void* weight = nullptr;
  Operands operands = Operands::kBf16;
  const float* scales = nullptr;
  const Bf16* bias = nullptr;
  std::optional<PackedWeights> packed;  // In place of the first three, in both stacks or in neither.
};

struct ExpertLayerParams {
  RouterParams router;  // Without `out`, which comes from the workspace.
  const Bf16* in = nullptr;
  Fp8Rows quantized_in;  // In place of `in`, if `gate_up` is FP8.
  Bf16* out = nullptr;
  int width = 0;  // Of both.
  int inner = 0;
  Gating gating;
  ExpertStack gate_up;
  ExpertStack down;
  std::byte* workspace = nullptr;  // It starts on 256 bytes, and may hold anything.
};

// Reads no pointer. It is also enough for any fewer rows.
int64_t ExpertWorkspaceBytes(const ExpertLayerParams& params);

cudaError_t LaunchExpertLayer(const ExpertLayerParams& params, Stream stream);

}  // namespace baton::cuda
