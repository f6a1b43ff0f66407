#include "kernels/cuda/device.cuh"
#include "kernels/cuda/silu_multiply.h"

namespace baton::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void SiluMultiply(SiluMultiplyParams params) {
  LetNextKernelStart();
  WaitForEarlierKernels();
  const int64_t row = blockIdx.x;
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kChunkValues;
  if (column >= params.width) return;

  const Bf16* source = params.gate_up + row * 2 * params.width + column;
  const Chunk gate = Unpack(LoadPacked(source));
  Chunk up = Unpack(LoadPacked(source + params.width));
#pragma unroll
  for (int i = 0; i < kChunkValues; ++i) up[i] *= __fdividef(gate[i], 1 + __expf(-gate[i]));
  StorePacked(params.out + row * params.width + column, Pack(up));
}

}  // namespace

cudaError_t LaunchSiluMultiply(const SiluMultiplyParams& params, Stream stream) {
  const dim3 grid(params.rows, BlocksFor(params.width, kThreads * kChunkValues));
  return Launch(SiluMultiply, {grid, kThreads}, params, stream);
}

}  // namespace baton::cuda
