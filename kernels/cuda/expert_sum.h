// Ends a layer of experts: out = the sum of weight x result over a row's choices, in their order and in fp32.
#pragma once

#include <cstdint>

#include "kernels/cuda/router.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

struct ExpertSumParams {
  const Bf16* results = nullptr;                // [sorted row][width]
  const ExpertChoice* choices = nullptr;        // [row][chosen]
  const DeviceList<int32_t>* tokens = nullptr;  // Rows beyond the list are left alone.
  Bf16* out = nullptr;
  int rows = 0;
  int chosen = 0;
  int width = 0;
};

cudaError_t LaunchExpertSum(const ExpertSumParams& params, Stream stream);

}  // namespace baton::cuda
