// The definition of an FP8 product's bits, on sm_90a: warpgroup steps of 32 inputs, first to last. With a
// scale for each row, one sum takes them all, and is multiplied by the weight's scale and then by the
// input's. With blocks, each block's sum is scaled and added in fp32. Then the bias, and one rounding.
#pragma once

#include "kernels/cuda/product.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

// The two differ only in how they divide the work. The narrow one is for streaming weights past a few rows.
cudaError_t LaunchNarrowFp8Product(const ProductParams& params, Stream stream);
cudaError_t LaunchWideFp8Product(const ProductParams& params, Stream stream);

}  // namespace baton::cuda
