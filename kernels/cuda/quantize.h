// Rounds rows of bf16 to FP8. A scale is max(the largest magnitude that it covers, 1e-10) / 448.
#pragma once

#include "kernels/cuda/types.h"

namespace baton::cuda {

inline constexpr int kScaleBlock = 128;
inline constexpr int kMaxQuantizedWidth = 32768;

struct Fp8Rows {
  Fp8* values = nullptr;
  float* scales = nullptr;  // [row], or [block][scale_stride] with `by_blocks`.
  bool by_blocks = false;   // A scale for every kScaleBlock values, of which the width is then a multiple.
  int scale_stride = 0;
};

struct QuantizeParams {
  const Bf16* in = nullptr;
  Fp8Rows out;
  int rows = 0;
  int width = 0;
};

cudaError_t LaunchQuantize(const QuantizeParams& params, Stream stream);

}  // namespace baton::cuda
