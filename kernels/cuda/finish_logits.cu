#include <cmath>

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/finish_logits.h"

namespace baton::cuda {
namespace {

constexpr int kThreads = 512;

// Returns null past the row's end.
__device__ float* OwnLogit(const LogitRows& logits) {
  LetNextKernelStart();
  WaitForEarlierKernels();
  const int column = blockIdx.y * kThreads + threadIdx.x;
  return column < logits.count ? logits.data + int64_t{blockIdx.x} * logits.stride + column : nullptr;
}

__global__ void CapLogits(CapLogitsParams params) {
  if (float* logit = OwnLogit(params.logits)) *logit = params.cap * tanhf(*logit / params.cap);
}

__global__ void ForbidAll(LogitRows logits) {
  if (float* logit = OwnLogit(logits)) *logit = -INFINITY;
}

__global__ void SpreadLogits(SpreadLogitsParams params) {
  if (const float* logit = OwnLogit(params.some)) {
    const int token = static_cast<int>(params.tokens[blockIdx.y * kThreads + threadIdx.x]);
    params.all.data[int64_t{blockIdx.x} * params.all.stride + token] = *logit;
  }
}

LaunchShape ShapeOf(const LogitRows& logits) {
  return {dim3(logits.rows, BlocksFor(logits.count, kThreads)), kThreads};
}

}  // namespace

cudaError_t LaunchCapLogits(const CapLogitsParams& params, Stream stream) {
  return Launch(CapLogits, ShapeOf(params.logits), params, stream);
}

cudaError_t LaunchSpreadLogits(const SpreadLogitsParams& params, Stream stream) {
  if (const cudaError_t error = Launch(ForbidAll, ShapeOf(params.all), params.all, stream)) return error;
  return Launch(SpreadLogits, ShapeOf(params.some), params, stream);
}

}  // namespace baton::cuda
