// A thread block works through one queue of tasks for one KV head. A second kernel merges what was split.
#include <algorithm>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/decode_softmax.cuh"

namespace baton::cuda {
namespace {

constexpr int kMergeThreads = 128;
constexpr int kMergeBlocksEach = 3;  // Of a multiprocessor.

template <int kWidth, TileForm kForm>
using DecodeStream = TileStream<kWidth, DecodeGroupQueries(kWidth), kForm>;

__device__ float* PartialAt(const DecodeAttentionParams& params, int partial, int kv_head) {
  const HeadShape& heads = params.attention.heads;
  return params.partials + (partial * heads.num_kv_heads + kv_head) * PartialFloats(heads.head_dim);
}

template <typename Softmax>
struct Queries {
  using Columns = typename Softmax::Columns;

  Softmax piece;
  Columns folded[Softmax::kSlots];

  __device__ void FoldPiece() {
#pragma unroll
    for (int slot = 0; slot < Softmax::kSlots; ++slot) folded[slot].Fold(piece.Take(slot));
  }

  // Writes what is folded, to the output or to the partials from `partial` on, and starts again.
  __device__ void Flush(const DecodeAttentionParams& params, const QueryGroup& group, int kv_head,
                        int partial) {
#pragma unroll
    for (int slot = 0; slot < Softmax::kSlots; ++slot) {
      if (const int query = piece.QueryOf(slot); query < group.num_queries) {
        if (partial == DecodeTask::kWhole) {
          WriteOutput(params.attention, group, kv_head, query, folded[slot]);
        } else {
          Store(folded[slot], params.attention.heads.head_dim, PartialAt(params, partial + query, kv_head));
        }
      }
      folded[slot] = {};
    }
  }

  static __device__ void WriteOutput(const AttentionParams& params, const QueryGroup& group, int kv_head,
                                     int query, const Columns& columns) {
    const float inverse_weight =
        InverseWeight(params, group, kv_head, query, columns.largest, columns.weight);
    Bf16* out = OutputOf(params, group, kv_head, query);
#pragma unroll
    for (int n = 0; n < Softmax::kColumnTiles; ++n) {
      if (Softmax::ColumnOf(n) >= params.heads.head_dim) continue;
      *reinterpret_cast<uint32_t*>(out + Softmax::ColumnOf(n)) =
          NormalisedPair(columns.sums[2 * n], columns.sums[2 * n + 1], inverse_weight);
    }
  }

  static __device__ void Store(const Columns& columns, int head_dim, float* partial) {
    const auto store = [&](int column, float2 pair) { *reinterpret_cast<float2*>(partial + column) = pair; };
    if (Softmax::ColumnOf(0) == 0) store(head_dim, {columns.largest, columns.weight});
#pragma unroll
    for (int n = 0; n < Softmax::kColumnTiles; ++n) {
      if (Softmax::ColumnOf(n) < head_dim)
        store(Softmax::ColumnOf(n), {columns.sums[2 * n], columns.sums[2 * n + 1]});
    }
  }
};

template <int kWidth, int kQueryTiles, TileForm kForm>
__device__ void RunTask(const DecodeAttentionParams& params, const DecodeTask& task, int kv_head) {
  Queries<PieceSoftmax<kWidth, kQueryTiles, kForm>> queries{{params.attention, task.group}};
  int partial = task.first_partial;

  const DecodeStream<kWidth, kForm> stream(params.attention, task.group, kv_head, CachePolicy::EvictFirst());
  stream.template ForEachTile<kQueryTiles * kTileQueries>(
      task.first_tile, task.end_tile, [&](const TileView& tile) {
        queries.piece.Score(tile);
        __syncthreads();
        queries.piece.Weigh(tile);
        __syncthreads();
        queries.piece.AddValues(tile);

        const bool ends_task = tile.index + 1 == task.end_tile;
        if (!ends_task && tile.index + 1 != EndOfPiece(tile.index)) return;
        queries.FoldPiece();
        if (!ends_task && task.folds) return;
        queries.Flush(params, task.group, kv_head, partial);
        partial += task.group.num_queries;
      });
}

// Registers must not crowd out a block: its tiles in flight are what hides the memory's latency.
template <int kWidth, TileForm kForm>
__global__ void __launch_bounds__(kAttentionThreads, kWidth <= 96    ? 4
                                                     : kWidth == 128 ? 3
                                                                     : 1)
    DecodeAttention(const __grid_constant__ DecodeAttentionParams params) {
  LetNextKernelStart();
  const int32_t* starts = params.queue_starts->data + blockIdx.y;
  const DecodeTask* tasks = params.tasks->data;
  for (int i = starts[0], end = starts[1]; i < end; ++i) {
    const DecodeTask task = tasks[i];
    // One captured launch serves steps with drafts and without.
    constexpr int kMostQueryTiles = DecodeGroupQueries(kWidth) / kTileQueries;
    if (kMostQueryTiles == 1 || task.group.num_queries <= kTileQueries) {
      RunTask<kWidth, 1, kForm>(params, task, blockIdx.x);
    } else {
      RunTask<kWidth, kMostQueryTiles, kForm>(params, task, blockIdx.x);
    }
  }
  // Other idle blocks leave at once, which makes room for the next kernel.
  if (blockIdx.y == 0) WaitForEarlierKernels();
}

template <int kColumns>
__device__ void Merge(const DecodeAttentionParams& params, const DecodeMerge& merge, int kv_head,
                      int column) {
  // Partials that are loaded before any is used: as many as the registers hold.
  constexpr int kBatch = kColumns == 2 ? 24 : 18;
  struct alignas(kColumns * sizeof(float)) Sums {
    float values[kColumns];
  };
  const AttentionParams& attention = params.attention;
  const float* start = PartialAt(params, merge.first_partial, kv_head);
  const auto stride = static_cast<int>(PartialAt(params, merge.group.num_queries, 0) - params.partials);
  Partial<kColumns> folded;
  for (int first = 0; first < merge.num_partials; first += kBatch) {
    Partial<kColumns> batch[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      // Loads behind a branch would be made one after another, so the last partial is read again instead.
      const float* stored = start + min(first + i, merge.num_partials - 1) * stride;
      const float2 header = *reinterpret_cast<const float2*>(stored + attention.heads.head_dim);
      const Sums sums = *reinterpret_cast<const Sums*>(stored + column);
      batch[i].largest = header.x;
      batch[i].weight = header.y;
#pragma unroll
      for (int j = 0; j < kColumns; ++j) batch[i].sums[j] = sums.values[j];
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      folded.Fold(first + i < merge.num_partials ? batch[i] : Partial<kColumns>{});
  }
  const float inverse_weight =
      InverseWeight(attention, merge.group, kv_head, merge.query, folded.largest, folded.weight);
  auto* pairs = reinterpret_cast<uint32_t*>(OutputOf(attention, merge.group, kv_head, merge.query) + column);
#pragma unroll
  for (int i = 0; i < kColumns; i += 2)
    pairs[i / 2] = NormalisedPair(folded.sums[i], folded.sums[i + 1], inverse_weight);
}

// A thread takes kColumns. Without the second bound, ptxas saves registers by making a batch's loads one
// after another.
template <int kColumns>
__global__ void __launch_bounds__(kMergeThreads, kMergeBlocksEach)
    MergePartials(const __grid_constant__ DecodeAttentionParams params) {
  LetNextKernelStart();
  const DeviceList<DecodeMerge> merges = *params.merges;
  const int threads_per_head = params.attention.heads.head_dim / kColumns;
  const int threads_per_merge = params.attention.heads.num_kv_heads * threads_per_head;
  for (int i = blockIdx.x * kMergeThreads + threadIdx.x; i < merges.size * threads_per_merge;
       i += gridDim.x * kMergeThreads) {
    const DecodeMerge merge = merges.data[i / threads_per_merge];
    WaitForEarlierKernels();
    Merge<kColumns>(params, merge, i % threads_per_merge / threads_per_head, i % threads_per_head * kColumns);
  }
  if (blockIdx.x == 0) WaitForEarlierKernels();
}

template <int kWidth, TileForm kForm>
cudaError_t LaunchQueues(const DecodeAttentionParams& params, Stream stream) {
  const LaunchShape shape{dim3(params.attention.heads.num_kv_heads, params.num_queues), kAttentionThreads,
                          DecodeStream<kWidth, kForm>::kSharedBytes};
  return Launch(DecodeAttention<kWidth, kForm>, shape, params, stream);
}

// Few rows are spread as widely as they go. Many take more columns each, so that one wave of blocks does.
cudaError_t LaunchMerge(const DecodeAttentionParams& params, Stream stream) {
  const int values = params.rows * params.attention.heads.num_heads * params.attention.heads.head_dim;
  const int wave = kMergeBlocksEach * stream.multiprocessors;
  if (const int blocks = BlocksFor(values, 2 * kMergeThreads); blocks <= wave)
    return Launch(MergePartials<2>, {dim3(blocks), kMergeThreads}, params, stream);
  return Launch(MergePartials<4>, {dim3(std::min(wave, BlocksFor(values, 4 * kMergeThreads))), kMergeThreads},
                params, stream);
}

}  // namespace

cudaError_t LaunchDecodeAttention(const DecodeAttentionParams& params, Stream stream) {
  const HeadShape& heads = params.attention.heads;
  const cudaError_t error = WithWidthFor(heads.head_dim, [&](auto width) {
    const KvFormat format = params.attention.cache.format;
    // A warp's columns must be whole chunks of FP8.
    if constexpr (width % (16 * kAttentionWarps) == 0) {
      if (format == KvFormat::kFp8) return LaunchQueues<width, TileForm::kFp8>(params, stream);
    }
    return format == KvFormat::kBf16 ? LaunchQueues<width, TileForm::kBf16>(params, stream)
                                     : LaunchQueues<width, TileForm::kWidened>(params, stream);
  });
  return error != cudaSuccess ? error : LaunchMerge(params, stream);
}

cudaError_t CountDecodeQueues(const HeadShape& heads, int* num_queues) {
  return WithWidthFor(heads.head_dim, [&](auto width) {
    constexpr auto kKernel = DecodeAttention<width, TileForm::kBf16>;
    constexpr int kSharedBytes = DecodeStream<width, TileForm::kBf16>::kSharedBytes;
    int device = 0;
    int multiprocessors = 0;
    int blocks_each = 0;
    cudaError_t error = cudaGetDevice(&device);
    if (!error) error = cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
    if (!error) error = AllowSharedBytes(kKernel, kSharedBytes);
    if (!error) {
      error = cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_each, kKernel, kAttentionThreads,
                                                            kSharedBytes);
    }
    *num_queues = max(1, multiprocessors * blocks_each / heads.num_kv_heads);
    return error;
  });
}

}  // namespace baton::cuda
