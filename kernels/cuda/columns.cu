#include "kernels/cuda/columns.h"
#include "kernels/cuda/device.cuh"

namespace baton::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void Columns(ColumnsParams params) {
  LetNextKernelStart();
  WaitForEarlierKernels();
  const int64_t row = blockIdx.x;
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kChunkValues;
  if (column >= params.width) return;

  Bf16* out = params.out + row * params.out_stride + column;
  Chunk values = Unpack(LoadPacked(params.in + row * params.in_stride + column));
  const Chunk held = params.adds ? Unpack(LoadPacked(out)) : Chunk{};
#pragma unroll
  for (int i = 0; i < kChunkValues; ++i)
    values[i] = params.adds ? fmaf(values[i], params.factor, held[i]) : values[i] * params.factor;
  StorePacked(out, Pack(values));
}

}  // namespace

cudaError_t LaunchColumns(const ColumnsParams& params, Stream stream) {
  const dim3 grid(params.rows, BlocksFor(params.width, kThreads * kChunkValues));
  return Launch(Columns, {grid, kThreads}, params, stream);
}

}  // namespace baton::cuda
