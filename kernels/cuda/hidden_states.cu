#include "kernels/cuda/device.cuh"
#include "kernels/cuda/hidden_states.h"

namespace baton::cuda {
namespace {

constexpr int kThreads = 256;

template <bool kStores>
__global__ void MoveStates(HiddenStatesParams params) {
  LetNextKernelStart();
  WaitForEarlierKernels();
  const int row = blockIdx.x;
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kChunkValues;
  if (row >= params.positions->size || column >= params.width) return;

  Bf16* value = params.values + int64_t{row} * params.width + column;
  const int position = params.positions->data[row] - (kStores ? 0 : 1);
  if (position < 0) return StorePacked(value, {});
  const int64_t block =
      params.block_tables->data[params.table_starts->data[row] + position / params.tokens_per_block];
  Bf16* state = params.cache +
                (block * params.tokens_per_block + position % params.tokens_per_block) * params.width +
                column;
  StorePacked(kStores ? state : value, LoadPacked(kStores ? value : state));
}

LaunchShape ShapeOf(const HiddenStatesParams& params) {
  return {dim3(params.rows, BlocksFor(params.width, kThreads * kChunkValues)), kThreads};
}

}  // namespace

cudaError_t LaunchStoreStates(const HiddenStatesParams& params, Stream stream) {
  return Launch(MoveStates<true>, ShapeOf(params), params, stream);
}

cudaError_t LaunchReadPreviousStates(const HiddenStatesParams& params, Stream stream) {
  return Launch(MoveStates<false>, ShapeOf(params), params, stream);
}

}  // namespace baton::cuda
