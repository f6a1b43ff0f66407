#include "kernels/cuda/device.cuh"
#include "services/bench_kernels/cuda/read_memory.h"

namespace baton::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kLoadsPerThread = kReadBytesPerBlock / sizeof(uint4) / kThreads;

__global__ void ReadMemory(ReadMemoryParams params) {
  WaitForEarlierKernels();
  const uint4* source =
      reinterpret_cast<const uint4*>(params.data + blockIdx.x * kReadBytesPerBlock) + threadIdx.x;
  uint32_t checksum = 0;
#pragma unroll
  for (int i = 0; i < kLoadsPerThread; ++i) {
    const uint4 chunk = __ldcs(source + i * kThreads);
    checksum ^= chunk.x ^ chunk.y ^ chunk.z ^ chunk.w;
  }
  if (checksum == 1) *params.checksum = checksum;
}

}  // namespace

cudaError_t LaunchReadMemory(const ReadMemoryParams& params, Stream stream) {
  return Launch(ReadMemory, {dim3(params.bytes / kReadBytesPerBlock), kThreads}, params, stream);
}

}  // namespace baton::cuda
