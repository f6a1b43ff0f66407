// A gated MLP's activation: out = silu(gate) * up, or any other Gating.
#pragma once

#include "kernels/cuda/quantize.h"
#include "kernels/cuda/types.h"
#include "kernels/gating.h"

namespace baton::cuda {

struct SiluMultiplyParams {
  const Bf16* gate_up = nullptr;  // [row][gate, up][width]
  Bf16* out = nullptr;            // [row][width], or null with `quantized`.
  int rows = 0;
  int width = 0;
  Fp8Rows quantized;  // If set, also gets what LaunchQuantize would make of `out`.
  Gating gating;
};

cudaError_t LaunchSiluMultiply(const SiluMultiplyParams& params, Stream stream);

}  // namespace baton::cuda
