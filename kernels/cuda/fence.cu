#include "kernels/cuda/fence.h"

namespace baton::cuda {
namespace {

__global__ void Nothing() {}

}  // namespace

// An ordinary launch, which never starts early.
cudaError_t LaunchFence(Stream stream) {
  return cudaLaunchKernel(Nothing, dim3(1), dim3(1), nullptr, 0, stream.handle);
}

}  // namespace baton::cuda
