#include "kernels/cuda/device.cuh"
#include "kernels/cuda/expert_sum.h"

namespace baton::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kChoicesAtOnce = 8;

__global__ void __launch_bounds__(kThreads) ExpertSum(ExpertSumParams params) {
  LetNextKernelStart();
  const int64_t row = blockIdx.x;
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kChunkValues;
  const bool exists = row < params.tokens->size && column < params.width;
  WaitForEarlierKernels();
  if (!exists) return;

  Chunk sum{};
  for (int first = 0; first < params.chosen; first += kChoicesAtOnce) {
    ExpertChoice choices[kChoicesAtOnce];
    uint4 results[kChoicesAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kChoicesAtOnce; ++i) {
      choices[i] = {.place = -1};
      if (first + i < params.chosen) choices[i] = params.choices[row * params.chosen + first + i];
    }
#pragma unroll
    for (int i = 0; i < kChoicesAtOnce; ++i) {
      const int64_t place = choices[i].place;
      if (place >= 0) results[i] = LoadPacked(params.results + place * params.width + column);
    }
#pragma unroll
    for (int i = 0; i < kChoicesAtOnce; ++i) {
      const Chunk result = Unpack(results[i]);
#pragma unroll
      for (int j = 0; j < kChunkValues; ++j) sum[j] = fmaf(result[j], choices[i].weight, sum[j]);
    }
  }
  StorePacked(params.out + row * params.width + column, Pack(sum));
}

}  // namespace

cudaError_t LaunchExpertSum(const ExpertSumParams& params, Stream stream) {
  const dim3 grid(params.rows, BlocksFor(params.width, kThreads * kChunkValues));
  return Launch(ExpertSum, {grid, kThreads}, params, stream);
}

}  // namespace baton::cuda
