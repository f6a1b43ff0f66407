// What a thread block of latent attention works through, for prompt rows and generated ones alike.
#pragma once

#include <cstdint>

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/latent_attention.h"

namespace baton::cuda::latent {

// Of one launch, so of one kind of row.
struct Work : LatentWork {
  __host__ __device__ bool is_decode() const { return decode.num_queues > 0; }

  __device__ int EndKey(const QueryGroup& group) const { return group.EndKey(attention.shape.num_heads); }
  __device__ int PositionOf(const QueryGroup& group, int query) const {
    return group.PositionOf(query, attention.shape.num_heads);
  }

  // With the queries as rows of one head. A group's are consecutive.
  __device__ int FirstQueryRow(const QueryGroup& group) const {
    return group.span_first_row * attention.shape.num_heads + group.first_query;
  }
  __device__ Bf16* Query(const QueryGroup& group, int query) const {
    return attention.queries + int64_t{FirstQueryRow(group) + query} * attention.shape.width();
  }

  __device__ int CacheRow(const QueryGroup& group, int position) const {
    const LatentCache& cache = attention.cache;
    const int32_t* table = attention.block_tables->data + group.table_start;
    return cache.RowOf(table[position / cache.tokens_per_block], position);
  }

  // A queue's tasks, or prompt groups. Those come longest first, and are dealt forwards and backwards in
  // turn.
  template <typename Visit>
  __device__ void ForEachTask(Visit visit) const {
    const int32_t* starts = is_decode() ? decode.queue_starts->data + blockIdx.x : nullptr;
    const int end = is_decode() ? starts[1] : BlocksFor(prefill.num_groups, gridDim.x);
    for (int i = is_decode() ? starts[0] : 0; i < end; ++i) {
      DecodeTask task;
      if (is_decode()) {
        task = decode.tasks->data[i];
      } else {
        const int index = i * gridDim.x + (i % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
        if (index >= prefill.num_groups) return;
        task.group = prefill.groups[index];
        task.end_tile = BlocksFor(EndKey(task.group), kTileTokens);
      }
      visit(task);
    }
  }
};

cudaError_t LaunchOnHopper(const Work& work, Stream stream);

}  // namespace baton::cuda::latent
