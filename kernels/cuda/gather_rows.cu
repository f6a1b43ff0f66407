#include "kernels/cuda/device.cuh"
#include "kernels/cuda/gather_rows.h"

namespace baton::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void GatherRows(GatherRowsParams params) {
  LetNextKernelStart();
  const int row = blockIdx.x;
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kChunkValues;
  const DeviceList<int32_t> ids = *params.ids;
  WaitForEarlierKernels();
  if (column >= params.width) return;

  uint4 chunk{};
  if (row < ids.size) {
    int id = ids.data[row];
    if (id < 0) id = params.pending_ids[-1 - id];
    id -= params.first_id;
    if (id >= 0 && id < params.num_ids)
      chunk = LoadPacked(params.table + int64_t{id} * params.width + column);
  }
  StorePacked(params.out + int64_t{row} * params.width + column, chunk);
}

}  // namespace

cudaError_t LaunchGatherRows(const GatherRowsParams& params, Stream stream) {
  const dim3 grid(params.rows, BlocksFor(params.width, kThreads * kChunkValues));
  return Launch(GatherRows, {grid, kThreads}, params, stream);
}

}  // namespace baton::cuda
