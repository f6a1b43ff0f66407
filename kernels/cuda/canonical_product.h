// The definition of a matrix product's bits: tensor-core steps of 16 inputs, first to last, into one fp32
// sum; then the bias; then one rounding. Faster kernels are used only where they are shown to equal this one.
#pragma once

#include "kernels/cuda/types.h"

namespace baton::cuda {

// out = in x weight^T + bias. `inputs` and `outputs` are multiples of kChunkValues.
struct ProductParams {
  const Bf16* in = nullptr;      // [rows][inputs]
  const Bf16* weight = nullptr;  // [outputs][inputs]
  const Bf16* bias = nullptr;    // [outputs], or null.
  void* out = nullptr;           // [rows][outputs]
  bool out_is_fp32 = false;      // Otherwise Bf16.
  int rows = 0;
  int inputs = 0;
  int outputs = 0;
};

cudaError_t LaunchCanonicalProduct(const ProductParams& params, Stream stream);

}  // namespace baton::cuda
