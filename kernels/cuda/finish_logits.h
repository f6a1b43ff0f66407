// What some models do to their logits before sampling.
#pragma once

#include "kernels/cuda/types.h"

namespace baton::cuda {

struct LogitRows {
  float* data = nullptr;
  int rows = 0;
  int count = 0;
  int stride = 0;
};

// logits = cap * tanh(logits / cap).
struct CapLogitsParams {
  LogitRows logits;
  float cap = 0;
};

cudaError_t LaunchCapLogits(const CapLogitsParams& params, Stream stream);

// Column i of `some` becomes column tokens[i] of `all`. The other columns become -infinity.
struct SpreadLogitsParams {
  LogitRows some;
  const float* tokens = nullptr;
  LogitRows all;
};

cudaError_t LaunchSpreadLogits(const SpreadLogitsParams& params, Stream stream);

}  // namespace baton::cuda
