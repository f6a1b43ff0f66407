// values = (values - mean) / sqrt(variance + epsilon) * weight + bias, for short rows.
#pragma once

#include "kernels/cuda/types.h"

namespace baton::cuda {

struct LayerNormParams {
  Bf16* values = nullptr;  // [row][width]
  const float* weight = nullptr;
  const float* bias = nullptr;
  int rows = 0;
  int width = 0;
  float epsilon = 0;
};

cudaError_t LaunchLayerNorm(const LayerNormParams& params, Stream stream);

}  // namespace baton::cuda
