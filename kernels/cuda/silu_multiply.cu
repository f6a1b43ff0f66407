#include "kernels/cuda/block_row.cuh"
#include "kernels/cuda/gating.cuh"
#include "kernels/cuda/silu_multiply.h"

namespace baton::cuda {
namespace {

constexpr int kThreads = 256;

__device__ uint4 Activate(const SiluMultiplyParams& params, int column) {
  const int64_t row = blockIdx.x;
  const Bf16* source = params.gate_up + row * 2 * params.width + column;
  const Chunk gate = Unpack(LoadPacked(source));
  Chunk up = Unpack(LoadPacked(source + params.width));
#pragma unroll
  for (int i = 0; i < kChunkValues; ++i) up[i] = Gate(params.gating, gate[i], up[i]);
  return Pack(up);
}

__device__ void Store(const SiluMultiplyParams& params, int column, uint4 chunk) {
  StorePacked(params.out + int64_t{blockIdx.x} * params.width + column, chunk);
}

__global__ void SiluMultiply(SiluMultiplyParams params) {
  LetNextKernelStart();
  WaitForEarlierKernels();
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kChunkValues;
  if (column < params.width) Store(params, column, Activate(params, column));
}

__global__ void __launch_bounds__(BlockRow::kMaxThreads) SiluMultiplyAndQuantize(SiluMultiplyParams params) {
  LetNextKernelStart();
  WaitForEarlierKernels();
  BlockRow row;
  row.ForEachChunk(params.width, [&](int i, int column) { row.chunks[i] = Activate(params, column); });
  if (params.out != nullptr) {
    row.ForEachChunk(params.width, [&](int i, int column) { Store(params, column, row.chunks[i]); });
  }
  row.Quantize(blockIdx.x, params.width, params.quantized);
}

}  // namespace

cudaError_t LaunchSiluMultiply(const SiluMultiplyParams& params, Stream stream) {
  if (params.quantized.values == nullptr) {
    const dim3 grid(params.rows, BlocksFor(params.width, kThreads * kChunkValues));
    return Launch(SiluMultiply, {grid, kThreads}, params, stream);
  }
  if (params.width > kMaxQuantizedWidth) return cudaErrorInvalidValue;
  const int threads = BlockRow::ThreadsFor(params.rows, params.width, stream);
  return Launch(SiluMultiplyAndQuantize, {dim3(params.rows), threads}, params, stream);
}

}  // namespace baton::cuda
