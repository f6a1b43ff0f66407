// The definition of an FP8 product's bits, on sm_90a: warpgroup steps of 32 inputs, first to last. With a
// scale for each row, one sum takes them all, and is multiplied by the weight's scale and then by the
// input's. With blocks, each block's sum is scaled and added in fp32. Then the bias, and one rounding.
#pragma once

#include <span>
#include <string_view>

#include "kernels/cuda/product.h"
#include "kernels/cuda/types.h"

namespace baton::cuda {

// The input has room for its rows rounded up to a multiple of 16.
cudaError_t LaunchFp8Product(const ProductParams& params, Stream stream);

// A way to divide the same arithmetic among thread blocks. It refuses a product that is 64 rows or more short
// of one tile.
struct Fp8Tiling {
  std::string_view name;
  int tile_rows = 0;
  cudaError_t (*launch)(const ProductParams&, Stream) = nullptr;
};

// The first is that of LaunchFp8Product, and the last has the largest tiles.
std::span<const Fp8Tiling> Fp8Tilings();

}  // namespace baton::cuda
