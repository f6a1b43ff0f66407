// The definition of a bf16 product's bits: tensor-core steps of 16 inputs, first to last, into one fp32
// sum; then the bias; then one rounding. Faster kernels are used only where they are shown to equal this one.
#pragma once

#include "kernels/cuda/product.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

cudaError_t LaunchCanonicalProduct(const ProductParams& params, Stream stream);

}  // namespace baton::cuda
