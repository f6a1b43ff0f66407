// A thread block works through one queue of tasks for one KV head. A second kernel merges what was split.
#include <algorithm>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/decode_partials.cuh"
#include "kernels/cuda/decode_softmax.cuh"

namespace baton::cuda {
namespace {

constexpr int kMergeThreads = 128;
constexpr int kMergeBlocksEach = 3;  // Of a multiprocessor.

template <int kWidth, TileForm kForm>
using DecodeStream = TileStream<kWidth, DecodeGroupQueries(kWidth), kForm>;

struct MergeParams : DecodeAttentionParams {
  ColumnOrder order;
};

// `column_of` gives the first column of each pair.
template <int kPairs, typename ColumnOf>
__device__ void WriteOutput(const AttentionParams& params, const QueryGroup& group, int kv_head, int query,
                            const Fold<kPairs>& fold, ColumnOf column_of) {
  const float inverse_weight = InverseWeight(params, group, kv_head, query, fold.largest, fold.weight);
  Bf16* out = OutputOf(params, group, kv_head, query);
#pragma unroll
  for (int i = 0; i < kPairs; ++i) {
    if (const int column = column_of(i); column < params.heads.head_dim)
      *reinterpret_cast<uint32_t*>(out + column) =
          NormalisedPair(fold.sums[i].x, fold.sums[i].y, inverse_weight);
  }
}

template <int kWidth, int kQueryTiles, TileForm kForm>
__device__ void RunTask(const DecodeAttentionParams& params, const DecodeTask& task, int kv_head) {
  using Softmax = PieceSoftmax<kWidth, kQueryTiles, kForm>;
  const QueryGroup& group = task.group;
  Softmax softmax(params.attention, group);
  Fold<Softmax::kColumnTiles> folds[Softmax::kSlots];
  int partial = task.first_partial;
  const auto store = [&](int slot, const auto& result) {
    if (const int query = Softmax::QueryOf(slot); query < group.num_queries)
      Partials(params, group, kv_head, partial + query)
          .Store(Softmax::Owner() * Softmax::kColumnTiles, result);
  };

  const DecodeStream<kWidth, kForm> stream(params.attention, group, kv_head, CachePolicy::EvictFirst());
  stream.template ForEachTile<kQueryTiles * kTileQueries>(
      task.first_tile, task.end_tile, [&](const TileView& tile) {
        softmax.Score(tile);
        __syncthreads();
        softmax.Weigh(tile);
        __syncthreads();
        softmax.AddValues(tile);

        if (tile.index + 1 != min(task.end_tile, EndOfPiece(tile.index))) return;
#pragma unroll
        for (int slot = 0; slot < Softmax::kSlots; ++slot) {
          const auto piece = softmax.Take(slot);
          task.folds ? folds[slot].Add(piece) : store(slot, piece);
        }
        if (!task.folds) partial += group.num_queries;
      });

  if (!task.folds) return;
#pragma unroll
  for (int slot = 0; slot < Softmax::kSlots; ++slot) {
    if (partial != DecodeTask::kWhole) {
      store(slot, folds[slot]);
    } else if (const int query = Softmax::QueryOf(slot); query < group.num_queries) {
      WriteOutput(params.attention, group, kv_head, query, folds[slot], Softmax::ColumnOf);
    }
  }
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

// Loads kBatch pieces before it uses any.
template <int kBatch, int kPairs>
__device__ void AddPieces(const Partials& partials, int count, int pair, Fold<kPairs>& fold) {
  for (int first = 1; first < count; first += kBatch) {
    Piece<kPairs> batch[kBatch];
    // Loads behind a branch would be made one after another, so the last piece is read again instead.
#pragma unroll
    for (int i = 0; i < kBatch; ++i) batch[i] = partials.LoadPiece<kPairs>(min(first + i, count - 1), pair);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) fold.Add(first + i < count ? batch[i] : Piece<kPairs>{});
  }
}

template <int kPairs>
__device__ void Merge(const MergeParams& params, const DecodeMerge& merge, int kv_head, int pair) {
  constexpr int kFewPieces = 8;
  constexpr int kAsManyAsFit = kPairs == 1 ? 32 : 24;
  const Partials partials(params, merge.group, kv_head, merge.first_partial);
  Fold<kPairs> fold = partials.LoadFold<kPairs>(pair);
  if (merge.num_partials <= 1 + kFewPieces) {
    AddPieces<kFewPieces>(partials, merge.num_partials, pair, fold);
  } else {
    AddPieces<kAsManyAsFit>(partials, merge.num_partials, pair, fold);
  }
  const ColumnOrder& order = params.order;
  WriteOutput(params.attention, merge.group, kv_head, merge.query, fold, [&](int i) {
    return order.ColumnOf((pair + i) / order.pairs_each, (pair + i) % order.pairs_each);
  });
}

// A thread takes kPairs. Without the second bound, ptxas saves registers by making a batch's loads one after
// another.
template <int kPairs>
__global__ void __launch_bounds__(kMergeThreads, kMergeBlocksEach)
    MergePartials(const __grid_constant__ MergeParams params) {
  LetNextKernelStart();
  const DeviceList<DecodeMerge> merges = *params.merges;
  const int threads_per_head = PaddedWidth(params.attention.heads.head_dim) / 2 / kPairs;
  const int threads_per_merge = params.attention.heads.num_kv_heads * threads_per_head;
  for (int i = blockIdx.x * kMergeThreads + threadIdx.x; i < merges.size * threads_per_merge;
       i += gridDim.x * kMergeThreads) {
    const DecodeMerge merge = merges.data[i / threads_per_merge];
    WaitForEarlierKernels();
    Merge<kPairs>(params, merge, i % threads_per_merge / threads_per_head, i % threads_per_head * kPairs);
  }
  if (blockIdx.x == 0) WaitForEarlierKernels();
}

// Few rows are spread as widely as they go. Many take more columns each, so that one wave of blocks does.
cudaError_t LaunchMerge(const MergeParams& params, Stream stream) {
  const int pairs =
      params.rows * params.attention.heads.num_heads * PaddedWidth(params.attention.heads.head_dim) / 2;
  const int wave = kMergeBlocksEach * stream.multiprocessors;
  if (const int blocks = BlocksFor(pairs, kMergeThreads); blocks <= wave)
    return Launch(MergePartials<1>, {dim3(blocks), kMergeThreads}, params, stream);
  return Launch(MergePartials<2>, {dim3(std::min(wave, BlocksFor(pairs, 2 * kMergeThreads))), kMergeThreads},
                params, stream);
}

template <int kWidth, TileForm kForm>
cudaError_t LaunchBoth(const DecodeAttentionParams& params, Stream stream) {
  const LaunchShape shape{dim3(params.attention.heads.num_kv_heads, params.num_queues), kAttentionThreads,
                          DecodeStream<kWidth, kForm>::kSharedBytes};
  const cudaError_t error = Launch(DecodeAttention<kWidth, kForm>, shape, params, stream);
  return error ? error : LaunchMerge({params, PieceSoftmax<kWidth, 1, kForm>::kOrder}, stream);
}

}  // namespace

cudaError_t LaunchDecodeAttention(const DecodeAttentionParams& params, Stream stream) {
  return WithWidthFor(params.attention.heads.head_dim, [&](auto width) {
    const KvFormat format = params.attention.cache.format;
    // A warp's columns must be whole chunks of what is stored.
    if constexpr (width % (16 * kAttentionWarps) == 0) {
      if (format == KvFormat::kFp8) return LaunchBoth<width, TileForm::kFp8>(params, stream);
    }
    if constexpr (width % (32 * kAttentionWarps) == 0) {
      if (format == KvFormat::kNvfp4 && params.attention.heads.head_dim == width)
        return LaunchBoth<width, TileForm::kNvfp4>(params, stream);
    }
    return format == KvFormat::kBf16 ? LaunchBoth<width, TileForm::kBf16>(params, stream)
                                     : LaunchBoth<width, TileForm::kWidened>(params, stream);
  });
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
