#include <cstdint>

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/row_attention_core.cuh"
#include "kernels/cuda/sparse_attention.h"
#include "kernels/cuda/sparse_list.cuh"

namespace baton::cuda {
namespace {

static_assert(kMaxSparseValueWidth <= HeadRun::kMaxValueWidth);

__global__ void __launch_bounds__(RowAttentionCore::kThreads)
    PortableSparseAttention(const __grid_constant__ SparseAttentionParams params) {
  LetNextKernelStart();
  WaitForEarlierKernels();
  const int row = blockIdx.x;
  if (row >= params.places->size) return;
  SparseList list(params, row);
  list.ReadSelection();

  const RowCache& format = params.format();
  const int first_head = blockIdx.y * HeadRun::kMaxHeads;
  const int64_t offset = (int64_t{row} * params.heads + first_head) * format.width;
  RowAttentionCore core({.queries = params.queries + offset,
                         .out = params.out + offset,
                         .out_stride = format.width,
                         .heads = min(HeadRun::kMaxHeads, params.heads - first_head),
                         .width = format.width,
                         .value_width = params.value_width,
                         .scale = params.scale,
                         .sinks = params.sinks != nullptr ? params.sinks + first_head : nullptr});
  core.Attend(list.size(), [&](int i) {
    return [&format, cached = CachedRow::Find(list.CacheOf(i), list.TableOf(i), list.NumberOf(i))](
               int column) { return Pack(cached.Values(format, column)); };
  });
}

}  // namespace

cudaError_t LaunchPortableSparseAttention(const SparseAttentionParams& params, Stream stream) {
  const dim3 grid(params.rows, BlocksFor(params.heads, HeadRun::kMaxHeads));
  return Launch(PortableSparseAttention,
                {grid, RowAttentionCore::kThreads, RowAttentionCore::SharedBytes(params.format().width)},
                params, stream);
}

}  // namespace baton::cuda
