// How a bf16 product ends: the bias, then one rounding.
#pragma once

#include <cstdint>

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/product.h"

namespace baton::cuda {

// Does nothing outside the matrix.
__device__ inline void StoreProduct(const ProductParams& params, int row, int output, float sum) {
  if (row >= params.rows || output >= params.outputs) return;
  if (params.bias != nullptr) sum += ToFloat(params.bias[output]);
  const int64_t index = int64_t{row} * params.outputs + output;
  if (params.out_is_fp32) {
    static_cast<float*>(params.out)[index] = sum;
  } else {
    static_cast<Bf16*>(params.out)[index] = ToBf16(sum);
  }
}

}  // namespace baton::cuda
