#include "kernels/cuda/block_row.cuh"
#include "kernels/cuda/quantize.h"

namespace baton::cuda {
namespace {

__global__ void __launch_bounds__(BlockRow::kMaxThreads) Quantize(QuantizeParams params) {
  LetNextKernelStart();
  WaitForEarlierKernels();
  const Bf16* in = params.in + int64_t{blockIdx.x} * params.width;
  BlockRow row;
  row.ForEachChunk(params.width, [&](int i, int column) { row.chunks[i] = LoadPacked(in + column); });
  row.Quantize(blockIdx.x, params.width, params.out);
}

}  // namespace

cudaError_t LaunchQuantize(const QuantizeParams& params, Stream stream) {
  if (params.width > kMaxQuantizedWidth) return cudaErrorInvalidValue;
  return Launch(Quantize, {dim3(params.rows), BlockRow::ThreadsFor(params.rows, params.width, stream)},
                params, stream);
}

}  // namespace baton::cuda
