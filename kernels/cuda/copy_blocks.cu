#include "kernels/cuda/copy_blocks.h"
#include "kernels/cuda/device.cuh"
#include "kernels/cuda/fence.h"

namespace baton::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kBlocksPerCopy = 128;

__global__ void CopyBlocks(CopyBlocksParams params) {
  WaitForEarlierKernels();
  const PoolCopy copy = params.copies[blockIdx.x];
  const auto* source = reinterpret_cast<const uint4*>(params.pool + copy.source);
  auto* destination = reinterpret_cast<uint4*>(params.pool + copy.destination);
  const uint64_t chunks = copy.bytes / sizeof(uint4);
  for (uint64_t i = blockIdx.y * kThreads + threadIdx.x; i < chunks; i += kBlocksPerCopy * kThreads) {
    destination[i] = source[i];
  }
}

}  // namespace

cudaError_t LaunchCopyBlocks(const CopyBlocksParams& params, Stream stream) {
  if (params.num_copies == 0) return cudaSuccess;
  const cudaError_t error =
      Launch(CopyBlocks, {dim3(params.num_copies, kBlocksPerCopy), kThreads}, params, stream);
  return error ? error : LaunchFence(stream);
}

}  // namespace baton::cuda
