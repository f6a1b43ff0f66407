#include "kernels/cuda/device.cuh"
#include "kernels/cuda/layer_norm.h"

namespace baton::cuda {
namespace {

// One warp for each row.
__global__ void LayerNorm(LayerNormParams params) {
  LetNextKernelStart();
  WaitForEarlierKernels();
  Bf16* row = params.values + int64_t{blockIdx.x} * params.width;
  const auto mean_of = [&](auto term) {
    float sum = 0;
    for (int i = Lane(); i < params.width; i += kWarpSize) sum += term(ToFloat(row[i]));
    return ReduceLanes(sum, kWarpSize, Sum{}) / params.width;
  };
  const float mean = mean_of([](float value) { return value; });
  const float variance = mean_of([&](float value) { return (value - mean) * (value - mean); });
  const float scale = rsqrtf(variance + params.epsilon);
  for (int i = Lane(); i < params.width; i += kWarpSize)
    row[i] = ToBf16(fmaf((ToFloat(row[i]) - mean) * scale, params.weight[i], params.bias[i]));
}

}  // namespace

cudaError_t LaunchLayerNorm(const LayerNormParams& params, Stream stream) {
  return Launch(LayerNorm, {dim3(params.rows), kWarpSize}, params, stream);
}

}  // namespace baton::cuda
