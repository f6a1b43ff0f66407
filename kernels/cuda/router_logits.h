// The router's own product: fp32 logits = in x weight^T + bias, from bf16.
#pragma once

#include <cstdint>

#include "kernels/cuda/types.h"

namespace baton::cuda {

struct RouterLogitsParams {
  const Bf16* in = nullptr;                     // [rows][width]
  const Bf16* weight = nullptr;                 // [experts][width]
  const float* bias = nullptr;                  // [experts], or null.
  float* logits = nullptr;                      // [rows][experts]
  const DeviceList<int32_t>* tokens = nullptr;  // Rows beyond the list are left alone.
  int rows = 0;
  int width = 0;
  int experts = 0;
};

cudaError_t LaunchRouterLogits(const RouterLogitsParams& params, Stream stream);

}  // namespace baton::cuda
