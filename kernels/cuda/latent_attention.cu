// The portable kernel of latent attention, and the choice between it and Hopper's.
#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/latent_attention.h"
#include "kernels/cuda/latent_tasks.cuh"
#include "kernels/cuda/row_attention_core.cuh"

namespace baton::cuda {
namespace {

using latent::Work;

// 68 MiB. Sequences are split only as far as that allows.
constexpr int kMaxPartials = 1 << 16;

static_assert(kMaxLatentRank <= HeadRun::kMaxValueWidth);

// Some heads of one row.
__device__ void AttendWithHeads(const Work& work, const QueryGroup& group, int first_query, int heads) {
  const LatentAttentionParams& params = work.attention;
  const int width = params.shape.width();
  const int position = work.PositionOf(group, first_query);
  const int first_key = params.hides_first_position && position > 0 ? 1 : 0;
  Bf16* queries = work.Query(group, first_query);
  RowAttentionCore core({queries, queries, width, heads, width, params.shape.rank, params.scale});
  core.Attend(position + 1 - first_key, [&](int key) {
    const int64_t start = int64_t{work.CacheRow(group, first_key + key)} * width;
    return [start, &cache = params.cache](int column) {
      if (!cache.is_fp8) return LoadPacked(static_cast<const Bf16*>(cache.data) + start + column);
      return WidenFp8(*reinterpret_cast<const uint2*>(static_cast<const Fp8*>(cache.data) + start + column));
    };
  });
}

__global__ void __launch_bounds__(RowAttentionCore::kThreads)
    PortableLatentAttention(const __grid_constant__ Work work) {
  LetNextKernelStart();
  WaitForEarlierKernels();
  const int num_heads = work.attention.shape.num_heads;
  work.ForEachTask([&](const DecodeTask& task) {
    const QueryGroup& group = task.group;
    for (int query = 0; query < group.num_queries;) {
      const int left_in_row = num_heads - (group.first_query + query) % num_heads;
      const int heads = min(min(left_in_row, group.num_queries - query), HeadRun::kMaxHeads);
      AttendWithHeads(work, group, query, heads);
      query += heads;
    }
  });
}

bool TakesHopperKernel(const LatentShape& shape, Stream stream) {
  return stream.is_hopper && shape.HasPublishedWidths();
}

cudaError_t LaunchWork(const Work& work, Stream stream) {
  const LatentShape& shape = work.attention.shape;
  const int blocks = work.decode.num_queues + work.prefill.num_groups;
  if (blocks == 0 || work.attention.rows == 0) return cudaSuccess;
  if (TakesHopperKernel(shape, stream)) return latent::LaunchOnHopper(work, stream);
  return Launch(PortableLatentAttention,
                {dim3(blocks), RowAttentionCore::kThreads, RowAttentionCore::SharedBytes(shape.width())},
                work, stream);
}

}  // namespace

DecodeResources LatentDecodeResources(const LatentShape& shape, Stream stream) {
  if (!TakesHopperKernel(shape, stream)) {
    return {.num_queues = stream.multiprocessors, .group_queries = HeadRun::kMaxHeads};
  }
  return {.num_queues = stream.multiprocessors,
          .max_partials = kMaxPartials,
          .group_queries = kLatentGroupQueries,
          .least_piece_tiles = shape.least_piece_tiles()};
}

size_t LatentWorkspaceFloats(const DecodeResources& resources) {
  const size_t partials = resources.num_queues * resources.group_queries + resources.max_partials;
  return partials * kLatentPartialFloats;
}

cudaError_t LaunchLatentAttention(const LatentWork& work, Stream stream) {
  if (const cudaError_t error = LaunchWork({{.attention = work.attention, .decode = work.decode}}, stream))
    return error;
  return LaunchWork({{.attention = work.attention, .prefill = work.prefill}}, stream);
}

}  // namespace baton::cuda
