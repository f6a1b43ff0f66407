#include "kernels/cuda/device.cuh"
#include "kernels/cuda/rms_norm.h"

namespace baton::cuda {
namespace {

constexpr int kMaxThreads = 512;
constexpr int kChunksPerThread = kMaxRmsNormWidth / (kMaxThreads * kChunkValues);

__device__ uint4 AddToResidual(uint4 update, Bf16* residual) {
  Chunk sum = Unpack(LoadPacked(residual));
  const Chunk addend = Unpack(update);
#pragma unroll
  for (int i = 0; i < kChunkValues; ++i) sum[i] += addend[i];
  const uint4 rounded = Pack(sum);
  StorePacked(residual, rounded);
  return rounded;
}

// A block holds one row in its registers.
__global__ void __launch_bounds__(kMaxThreads) RmsNorm(RmsNormParams params) {
  LetNextKernelStart();
  const int64_t row_start = int64_t{blockIdx.x} * params.width;
  const auto for_each_chunk = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kChunksPerThread; ++i) {
      const int column = (i * blockDim.x + threadIdx.x) * kChunkValues;
      if (column < params.width) visit(i, column);
    }
  };

  uint4 weights[kChunksPerThread];
  for_each_chunk([&](int i, int column) { weights[i] = LoadPacked(params.weight + column); });
  WaitForEarlierKernels();

  uint4 row[kChunksPerThread];
  float squares = 0;
  for_each_chunk([&](int i, int column) {
    row[i] = LoadPacked(params.in + row_start + column);
    if (params.residual != nullptr) row[i] = AddToResidual(row[i], params.residual + row_start + column);
    squares += SumOfSquares(Unpack(row[i]));
  });
  const float scale = rsqrtf(ReduceBlock(squares, Sum{}) / params.width + params.epsilon);

  for_each_chunk([&](int i, int column) {
    Chunk chunk = Unpack(row[i]);
    const Chunk weight = Unpack(weights[i]);
#pragma unroll
    for (int j = 0; j < kChunkValues; ++j) chunk[j] = chunk[j] * scale * weight[j];
    StorePacked(params.out + row_start + column, Pack(chunk));
  });
}

}  // namespace

cudaError_t LaunchRmsNorm(const RmsNormParams& params, Stream stream) {
  if (params.width > kMaxRmsNormWidth) return cudaErrorInvalidValue;
  // The thread count shapes the sum's tree, so it depends on the width alone.
  const int threads = min(kMaxThreads, BlocksFor(params.width, kWarpSize * kChunkValues) * kWarpSize);
  return Launch(RmsNorm, {dim3(params.rows), threads}, params, stream);
}

}  // namespace baton::cuda
