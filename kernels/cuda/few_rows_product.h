// The canonical product for a few rows, where all that counts is how fast the weights stream in.
#pragma once

#include "kernels/cuda/product.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

inline constexpr int kMaxFewRows = 32;

cudaError_t LaunchFewRowsProduct(const ProductParams& params, Stream stream);

}  // namespace baton::cuda
