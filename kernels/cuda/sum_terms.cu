#include "kernels/cuda/device.cuh"
#include "kernels/cuda/sum_terms.h"

namespace baton::cuda {
namespace {

constexpr int kThreads = 256;

template <bool kFp32>
__global__ void SumTerms(SumTermsParams params) {
  LetNextKernelStart();
  WaitForEarlierKernels();
  const int64_t offset = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * sizeof(uint4);
  if (offset >= params.bytes) return;

  Chunk sum{};
  for (int rank = 0; rank < params.ranks; ++rank) {
    const std::byte* term =
        rank == params.rank ? params.own : params.others + (rank - (rank > params.rank)) * params.bytes;
    const uint4 bits = *reinterpret_cast<const uint4*>(term + offset);
    const Chunk values = kFp32 ? Chunk{__uint_as_float(bits.x), __uint_as_float(bits.y),
                                       __uint_as_float(bits.z), __uint_as_float(bits.w)}
                               : Unpack(bits);
#pragma unroll
    for (int i = 0; i < kChunkValues; ++i) sum[i] += values[i];
  }
  if (kFp32) {
    *reinterpret_cast<float4*>(params.own + offset) = {sum[0], sum[1], sum[2], sum[3]};
  } else {
    *reinterpret_cast<uint4*>(params.own + offset) = Pack(sum);
  }
}

}  // namespace

cudaError_t LaunchSumTerms(const SumTermsParams& params, Stream stream) {
  const dim3 grid(BlocksFor(static_cast<int>(params.bytes / sizeof(uint4)), kThreads));
  return Launch(params.is_fp32 ? SumTerms<true> : SumTerms<false>, {grid, kThreads}, params, stream);
}

}  // namespace baton::cuda
