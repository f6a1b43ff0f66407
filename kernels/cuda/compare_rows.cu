#include "kernels/cuda/compare_rows.h"
#include "kernels/cuda/device.cuh"

namespace baton::cuda {
namespace {

constexpr int kThreads = 512;

__global__ void CompareRows(CompareRowsParams params) {
  WaitForEarlierKernels();
  const int64_t chunks = params.row_bytes / sizeof(uint4);
  const uint4* actual = static_cast<const uint4*>(params.actual) + blockIdx.x * chunks;
  const uint4* expected =
      static_cast<const uint4*>(params.expected) + blockIdx.x % params.expected_rows * chunks;
  uint32_t difference = 0;
  for (int i = threadIdx.x; i < chunks; i += kThreads) {
    const uint4 a = actual[i];
    const uint4 b = expected[i];
    difference |= (a.x ^ b.x) | (a.y ^ b.y) | (a.z ^ b.z) | (a.w ^ b.w);
  }
  if (__syncthreads_or(difference != 0) && threadIdx.x == 0) *params.differs = 1;
}

}  // namespace

cudaError_t LaunchCompareRows(const CompareRowsParams& params, Stream stream) {
  return Launch(CompareRows, {dim3(params.rows), kThreads}, params, stream);
}

}  // namespace baton::cuda
