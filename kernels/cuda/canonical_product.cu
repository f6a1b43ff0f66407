#include "kernels/cuda/canonical_product.h"
#include "kernels/cuda/device.cuh"
#include "kernels/cuda/product_output.cuh"
#include "kernels/cuda/tensor_core.cuh"

namespace baton::cuda {
namespace {

// A warp computes 16 rows of 8 outputs, straight from global memory. A block's warps share their weights.
constexpr int kWarps = 4;
constexpr int kRowsPerWarp = 16;
constexpr int kOutputsPerBlock = 8;
constexpr int kInputsPerStep = 16;

__global__ void CanonicalProduct(ProductParams params) {
  WaitForEarlierKernels();
  const int lane = threadIdx.x % kWarpSize;
  const int row = (blockIdx.y * kWarps + threadIdx.x / kWarpSize) * kRowsPerWarp + lane / 4;
  const int first_output = blockIdx.x * kOutputsPerBlock;
  const auto load_pair = [&](const void* matrix, int matrix_row, int input) -> uint32_t {
    if (input >= params.inputs) return 0;
    return static_cast<const uint32_t*>(matrix)[(int64_t{matrix_row} * params.inputs + input) / 2];
  };

  const int upper = min(row, params.rows - 1);
  const int lower = min(row + 8, params.rows - 1);
  const int weight_row = first_output + lane / 4;
  float sums[4] = {};
#pragma unroll 4
  for (int step = 0; step < params.inputs; step += kInputsPerStep) {
    const int input = step + lane % 4 * 2;
    const uint32_t in[] = {load_pair(params.in, upper, input), load_pair(params.in, lower, input),
                           load_pair(params.in, upper, input + 8), load_pair(params.in, lower, input + 8)};
    MultiplyAdd(sums, in, load_pair(params.weight, weight_row, input),
                load_pair(params.weight, weight_row, input + 8));
  }
#pragma unroll
  for (int i = 0; i < 4; ++i)
    StoreProduct(params, row + i / 2 * 8, first_output + lane % 4 * 2 + i % 2, sums[i]);
}

}  // namespace

cudaError_t LaunchCanonicalProduct(const ProductParams& params, Stream stream) {
  const dim3 grid(params.outputs / kOutputsPerBlock, BlocksFor(params.rows, kWarps * kRowsPerWarp));
  return Launch(CanonicalProduct, {grid, kWarps * kWarpSize}, params, stream);
}

}  // namespace baton::cuda
