// A thread block works through one queue of tasks for one KV head. Each of its warps scores the whole tile
// and sums a quarter of the columns: memory sets the pace, and repeating the scores spares the warps any
// exchange.
#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_tiles.cuh"

namespace baton::cuda {
namespace {

constexpr int kMergeBlocks = 64;
constexpr int kMergeThreads = 128;
constexpr int kMergeColumns = 4;  // For each thread.
constexpr int kMergeBatch = 8;    // Partials that are loaded before any is used.

template <int kHeadDim>
using DecodeStream = TileStream<kHeadDim, kDecodeGroupQueries>;

// Some columns of one query's softmax over a run of pieces. Fold is the only code that joins pieces, in
// either kernel, and it is exact when either side is empty.
template <int kColumns>
struct Partial {
  float largest = kNoScore;
  float weight = 0;
  float sums[kColumns] = {};

  __device__ void Fold(const Partial& next) {
    const float joint = fmaxf(largest, next.largest);
    const float own_share = Exp2(largest - joint);
    const float next_share = Exp2(next.largest - joint);
    largest = joint;
    weight = fmaf(weight, own_share, next.weight * next_share);
#pragma unroll
    for (int i = 0; i < kColumns; ++i) sums[i] = fmaf(sums[i], own_share, next.sums[i] * next_share);
  }

  __device__ void WritePair(int i, Bf16* out) const {
    *reinterpret_cast<uint32_t*>(out) = NormalisedPair(sums[i], sums[i + 1], 1 / weight);
  }
};

__device__ float* PartialAt(const DecodeAttentionParams& params, int partial, int kv_head) {
  const HeadShape& heads = params.attention.heads;
  return params.partials + (partial * heads.num_kv_heads + kv_head) * PartialFloats(heads.head_dim);
}

template <int kHeadDim>
__device__ void RunTask(const DecodeAttentionParams& params, const DecodeTask& task, int kv_head) {
  constexpr int kColumnTiles = kHeadDim / 8 / kAttentionWarps;
  using Softmax = OnlineSoftmax<kHeadDim, 1, kColumnTiles>;
  using Columns = Partial<2 * kColumnTiles>;

  Softmax piece(params.attention, task.group, 0, threadIdx.x / kWarpSize * kColumnTiles);
  Columns folded[Softmax::kSlots];
  int partial = task.first_partial;

  const auto fold_piece = [&](int slot) {
    Columns next{piece.largest(slot), piece.TotalWeight(slot)};
#pragma unroll
    for (int i = 0; i < 2 * kColumnTiles; ++i) next.sums[i] = piece.sum(slot, i / 2, i % 2);
    folded[slot].Fold(next);
  };
  const auto write = [&](const Columns& columns, int query) {
    if (task.first_partial == DecodeTask::kWhole) {
      Bf16* out = OutputOf(params.attention, task.group, kv_head, query);
#pragma unroll
      for (int n = 0; n < kColumnTiles; ++n) columns.WritePair(2 * n, out + piece.ColumnOf(n));
      return;
    }
    auto* pairs = reinterpret_cast<float2*>(PartialAt(params, partial + query, kv_head));
    if (piece.ColumnOf(0) == 0) pairs[kHeadDim / 2] = {columns.largest, columns.weight};
#pragma unroll
    for (int n = 0; n < kColumnTiles; ++n) {
      pairs[piece.ColumnOf(n) / 2] = {columns.sums[2 * n], columns.sums[2 * n + 1]};
    }
  };

  const DecodeStream<kHeadDim> stream(params.attention, task.group, kv_head);
  stream.ForEachTile(task.first_tile, task.end_tile, [&](const TileView& tile) {
    piece.Add(tile);
    const bool ends_task = tile.index + 1 == task.end_tile;
    if (!ends_task && tile.index + 1 != EndOfPiece(tile.index)) return;
#pragma unroll
    for (int slot = 0; slot < Softmax::kSlots; ++slot) fold_piece(slot);
    piece.Clear();
    if (!ends_task && task.folds) return;
#pragma unroll
    for (int slot = 0; slot < Softmax::kSlots; ++slot) {
      if (piece.QueryOf(slot) < task.group.num_queries) write(folded[slot], piece.QueryOf(slot));
      folded[slot] = {};
    }
    partial += task.group.num_queries;
  });
}

template <int kHeadDim>
__global__ void __launch_bounds__(kAttentionThreads)
    DecodeAttention(const __grid_constant__ DecodeAttentionParams params) {
  LetNextKernelStart();
  const int32_t* starts = params.queue_starts->data + blockIdx.y;
  const DecodeTask* tasks = params.tasks->data;
  for (int i = starts[0], end = starts[1]; i < end; ++i) {
    const DecodeTask task = tasks[i];
    RunTask<kHeadDim>(params, task, blockIdx.x);
  }
  // Other idle blocks leave at once, which makes room for the next kernel.
  if (blockIdx.y == 0) WaitForEarlierKernels();
}

__device__ void Merge(const DecodeAttentionParams& params, const DecodeMerge& merge, int kv_head,
                      int column) {
  using Columns = Partial<kMergeColumns>;
  Columns folded;
  for (int first = 0; first < merge.num_partials; first += kMergeBatch) {
    Columns batch[kMergeBatch];
#pragma unroll
    for (int i = 0; i < kMergeBatch; ++i) {
      if (first + i >= merge.num_partials) continue;
      const float* stored =
          PartialAt(params, merge.first_partial + (first + i) * merge.group.num_queries, kv_head);
      const float2 header = *reinterpret_cast<const float2*>(stored + params.attention.heads.head_dim);
      const float4 sums = *reinterpret_cast<const float4*>(stored + column);
      batch[i] = {header.x, header.y, {sums.x, sums.y, sums.z, sums.w}};
    }
#pragma unroll
    for (const Columns& next : batch) folded.Fold(next);
  }
  Bf16* out = OutputOf(params.attention, merge.group, kv_head, merge.query) + column;
  folded.WritePair(0, out);
  folded.WritePair(2, out + 2);
}

__global__ void __launch_bounds__(kMergeThreads)
    MergePartials(const __grid_constant__ DecodeAttentionParams params) {
  LetNextKernelStart();
  const DeviceList<DecodeMerge> merges = *params.merges;
  const int threads_per_head = params.attention.heads.head_dim / kMergeColumns;
  const int threads_per_merge = params.attention.heads.num_kv_heads * threads_per_head;
  for (int i = blockIdx.x * kMergeThreads + threadIdx.x; i < merges.size * threads_per_merge;
       i += kMergeBlocks * kMergeThreads) {
    const DecodeMerge merge = merges.data[i / threads_per_merge];
    WaitForEarlierKernels();
    Merge(params, merge, i % threads_per_merge / threads_per_head, i % threads_per_head * kMergeColumns);
  }
  if (blockIdx.x == 0) WaitForEarlierKernels();
}

}  // namespace

cudaError_t LaunchDecodeAttention(const DecodeAttentionParams& params, Stream stream) {
  const HeadShape& heads = params.attention.heads;
  const cudaError_t error = WithHeadDim(heads.head_dim, [&](auto head_dim) {
    constexpr int kHeadDim = decltype(head_dim)::value;
    const LaunchShape shape{dim3(heads.num_kv_heads, params.num_queues), kAttentionThreads,
                            DecodeStream<kHeadDim>::kSharedBytes};
    return Launch(DecodeAttention<kHeadDim>, shape, params, stream);
  });
  if (error != cudaSuccess) return error;
  return Launch(MergePartials, {dim3(kMergeBlocks), kMergeThreads}, params, stream);
}

cudaError_t CountDecodeQueues(const HeadShape& heads, int* num_queues) {
  return WithHeadDim(heads.head_dim, [&](auto head_dim) {
    constexpr int kHeadDim = decltype(head_dim)::value;
    constexpr int kSharedBytes = DecodeStream<kHeadDim>::kSharedBytes;
    int device = 0;
    int multiprocessors = 0;
    int blocks_each = 0;
    cudaError_t error = cudaGetDevice(&device);
    if (!error) error = cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
    if (!error) error = AllowSharedBytes(DecodeAttention<kHeadDim>, kSharedBytes);
    if (!error) {
      error = cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_each, DecodeAttention<kHeadDim>,
                                                            kAttentionThreads, kSharedBytes);
    }
    *num_queues = max(1, multiprocessors * blocks_each / heads.num_kv_heads);
    return error;
  });
}

}  // namespace baton::cuda
