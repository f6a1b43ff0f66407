#include "kernels/cuda/device.cuh"
#include "kernels/cuda/fill_random.h"
#include "kernels/sampling_math.h"

namespace baton::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void FillRandom(FillRandomParams params) {
  WaitForEarlierKernels();
  const bool is_input = params.pattern == RandomPattern::kProbeInput;
  const int row = is_input ? blockIdx.x % kProbeRows : blockIdx.x;
  const bool mirrored = params.pattern == RandomPattern::kProbeWeight || (is_input && row % 2 == 1);
  const uint64_t key = MixBits(params.seed);

  Bf16* out = params.out + int64_t{blockIdx.x} * params.columns;
  for (int column = threadIdx.x; column < params.columns; column += kThreads) {
    const int source = mirrored ? min(column, params.columns - 1 - column) : column;
    const auto bits = static_cast<int32_t>(RandomBits(key, int64_t{row} * params.columns + source));
    const float value = static_cast<float>(bits) * 0x1p-31F * params.amplitude;
    out[column] = ToBf16(is_input && source != column ? -value : value);
  }
}

}  // namespace

cudaError_t LaunchFillRandom(const FillRandomParams& params, Stream stream) {
  return Launch(FillRandom, {dim3(params.rows), kThreads}, params, stream);
}

}  // namespace baton::cuda
