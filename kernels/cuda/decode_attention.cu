// A thread block works through one queue of tasks for one KV head. A second kernel merges what was split.
#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_tiles.cuh"

namespace baton::cuda {
namespace {

constexpr int kMergeBlocks = 128;
constexpr int kMergeThreads = 128;
constexpr int kMergeColumns = 2;  // For each thread.
constexpr int kMergeBatch = 24;   // Partials that are loaded before any is used.

template <int kHeadDim, typename Value>
using DecodeStream = TileStream<kHeadDim, kDecodeGroupQueries, Value>;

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

  __device__ void WritePair(int i, const LayerCache& cache, Bf16* out) const {
    *reinterpret_cast<uint32_t*>(out) = NormalisedPair(sums[i], sums[i + 1], cache.value_scale / weight);
  }
};

// A thread block's softmax over the tiles of one piece. Its warps divide a tile's keys to score them,
// exchange the weights, and divide the columns to sum the values. A lane has a share of two queries, which
// are called its slots.
template <int kHeadDim>
class PieceSoftmax {
  using Rows = SharedRows<kHeadDim>;
  static constexpr int kKeysPerWarp = kTileTokens / kAttentionWarps;
  // [half of the warp's keys][slot, key], as a tensor core leaves them.
  using Scores = float[2][4];

 public:
  static constexpr int kSlots = 2;
  static constexpr int kColumnTiles = kHeadDim / 8 / kAttentionWarps;
  using Columns = Partial<2 * kColumnTiles>;

  __device__ PieceSoftmax(const AttentionParams& params, const QueryGroup& group)
      : params_(params),
        positions_{group.PositionOf(QueryOf(0), params.heads.heads_per_kv()),
                   group.PositionOf(QueryOf(1), params.heads.heads_per_kv())} {}

  static __device__ int QueryOf(int slot) { return slot * 8 + Lane() / 4; }
  // The first of the lane's two columns in column tile `n`.
  static __device__ int ColumnOf(int n) { return (Warp() * kColumnTiles + n) * 8 + Lane() % 4 * 2; }

  // Every thread of the block must call this, with a barrier between calls.
  __device__ void Add(const TileView& tile) {
    __shared__ uint4 weights[kAttentionWarps][kWarpSize];
    Scores scores = {};
    Score(tile, scores);
    RaiseLargest(scores);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float& score = scores[i / 4][i % 4];
      score = Exp2(fmaf(score, ScoreScale(params_), -largest_[i % 4 / 2]));
    }
    weights[Warp()][Lane()] = {PackBf16(scores[0][0], scores[0][1]), PackBf16(scores[0][2], scores[0][3]),
                               PackBf16(scores[1][0], scores[1][1]), PackBf16(scores[1][2], scores[1][3])};
    __syncthreads();
#pragma unroll
    for (int warp = 0; warp < kAttentionWarps; warp += 2) {
      AddValues(tile, warp * kKeysPerWarp, weights[warp][Lane()], weights[warp + 1][Lane()]);
    }
  }

  // Returns the slot's result, and starts its next piece.
  __device__ Columns Take(int slot) {
    Columns columns{largest_[slot], weight_[2 * slot]};
    largest_[slot] = kNoScore;
    weight_[2 * slot] = 0;
#pragma unroll
    for (int i = 0; i < 2 * kColumnTiles; ++i) {
      columns.sums[i] = sum(slot, i);
      sum(slot, i) = 0;
    }
    return columns;
  }

 private:
  static __device__ int Warp() { return threadIdx.x / kWarpSize; }

  __device__ float& sum(int slot, int i) { return sums_[i / 2][2 * slot + i % 2]; }

  __device__ void Score(const TileView& tile, Scores& scores) const {
    const uint32_t query_offset = Rows::Offset(Lane() % 16, Lane() / 16);
    const uint32_t key_offset =
        Rows::Offset(Warp() * kKeysPerWarp + Lane() % 8 + Lane() / 16 * 8, Lane() / 8 % 2);
#pragma unroll
    for (int chunk = 0; chunk < Rows::kChunks; chunk += 2) {
      uint32_t queries[4];
      uint32_t keys[4];
      LoadMatrices(queries, tile.queries + Rows::Move(query_offset, 0, chunk));
      LoadMatrices(keys, tile.keys + Rows::Move(key_offset, 0, chunk));
      MultiplyAdd(scores[0], queries, keys[0], keys[1]);
      MultiplyAdd(scores[1], queries, keys[2], keys[3]);
    }
    const int first_key = tile.index * kTileTokens + Warp() * kKeysPerWarp + Lane() % 4 * 2;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int key = first_key + i / 4 * 8 + i % 2;
      if (!IsVisible(positions_[i % 4 / 2] - key, params_.window)) scores[i / 4][i % 4] = -INFINITY;
    }
  }

  // Takes in every warp's scores, and shrinks what has been summed to match.
  __device__ void RaiseLargest(const Scores& scores) {
    __shared__ __align__(16) float of_warp[kDecodeGroupQueries][kAttentionWarps];
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const float of_lane = fmaxf(fmaxf(scores[0][2 * slot], scores[0][2 * slot + 1]),
                                  fmaxf(scores[1][2 * slot], scores[1][2 * slot + 1]));
      const float largest = ReduceLanes(of_lane, 4, Largest{});
      if (Lane() % 4 == 0) of_warp[QueryOf(slot)][Warp()] = largest;
    }
    __syncthreads();
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const float* each = of_warp[QueryOf(slot)];
      const float in_tile = fmaxf(fmaxf(each[0], each[1]), fmaxf(each[2], each[3]));
      const float largest = fmaxf(largest_[slot], in_tile * ScoreScale(params_));
      const float shrink = Exp2(largest_[slot] - largest);
      largest_[slot] = largest;
      weight_[2 * slot] *= shrink;
#pragma unroll
      for (int i = 0; i < 2 * kColumnTiles; ++i) sum(slot, i) *= shrink;
    }
  }

  // Adds 32 tokens, whose weights came from two warps.
  __device__ void AddValues(const TileView& tile, int first_token, uint4 first, uint4 second) {
    constexpr uint32_t kTwoOnes = 0x3f803f80;
    const uint32_t weights[2][4] = {{first.x, first.y, first.z, first.w},
                                    {second.x, second.y, second.z, second.w}};
    uint32_t values[kColumnTiles][4];
#pragma unroll
    for (int n = 0; n < kColumnTiles; ++n) {
      LoadMatricesTransposed(values[n],
                             tile.values + Rows::Offset(first_token + Lane(), Warp() * kColumnTiles + n));
    }
#pragma unroll
    for (int step = 0; step < 2; ++step) {
      MultiplyAdd(weight_, weights[step], kTwoOnes, kTwoOnes);
#pragma unroll
      for (int n = 0; n < kColumnTiles; ++n) {
        MultiplyAdd(sums_[n], weights[step], values[n][2 * step], values[n][2 * step + 1]);
      }
    }
  }

  const AttentionParams& params_;
  int positions_[kSlots];
  float largest_[kSlots] = {kNoScore, kNoScore};
  // A product with values of one, which gives every lane the total. Only elements 2 * slot are kept up.
  float weight_[4] = {};
  float sums_[kColumnTiles][4] = {};
};

__device__ float* PartialAt(const DecodeAttentionParams& params, int partial, int kv_head) {
  const HeadShape& heads = params.attention.heads;
  return params.partials + (partial * heads.num_kv_heads + kv_head) * PartialFloats(heads.head_dim);
}

template <int kHeadDim, typename Value>
__device__ void RunTask(const DecodeAttentionParams& params, const DecodeTask& task, int kv_head) {
  using Softmax = PieceSoftmax<kHeadDim>;
  using Columns = typename Softmax::Columns;
  constexpr int kColumnTiles = Softmax::kColumnTiles;

  Softmax piece(params.attention, task.group);
  Columns folded[Softmax::kSlots];
  int partial = task.first_partial;

  const auto write = [&](const Columns& columns, int query) {
    if (task.first_partial == DecodeTask::kWhole) {
      Bf16* out = OutputOf(params.attention, task.group, kv_head, query);
#pragma unroll
      for (int n = 0; n < kColumnTiles; ++n)
        columns.WritePair(2 * n, params.attention.cache, out + piece.ColumnOf(n));
      return;
    }
    auto* pairs = reinterpret_cast<float2*>(PartialAt(params, partial + query, kv_head));
    if (piece.ColumnOf(0) == 0) pairs[kHeadDim / 2] = {columns.largest, columns.weight};
#pragma unroll
    for (int n = 0; n < kColumnTiles; ++n) {
      pairs[piece.ColumnOf(n) / 2] = {columns.sums[2 * n], columns.sums[2 * n + 1]};
    }
  };

  const DecodeStream<kHeadDim, Value> stream(params.attention, task.group, kv_head,
                                             CachePolicy::EvictFirst());
  stream.ForEachTile(task.first_tile, task.end_tile, [&](const TileView& tile) {
    piece.Add(tile);
    const bool ends_task = tile.index + 1 == task.end_tile;
    if (!ends_task && tile.index + 1 != EndOfPiece(tile.index)) return;
#pragma unroll
    for (int slot = 0; slot < Softmax::kSlots; ++slot) folded[slot].Fold(piece.Take(slot));
    if (!ends_task && task.folds) return;
#pragma unroll
    for (int slot = 0; slot < Softmax::kSlots; ++slot) {
      if (piece.QueryOf(slot) < task.group.num_queries) write(folded[slot], piece.QueryOf(slot));
      folded[slot] = {};
    }
    partial += task.group.num_queries;
  });
}

template <int kHeadDim, typename Value>
__global__ void __launch_bounds__(kAttentionThreads)
    DecodeAttention(const __grid_constant__ DecodeAttentionParams params) {
  LetNextKernelStart();
  const int32_t* starts = params.queue_starts->data + blockIdx.y;
  const DecodeTask* tasks = params.tasks->data;
  for (int i = starts[0], end = starts[1]; i < end; ++i) {
    const DecodeTask task = tasks[i];
    RunTask<kHeadDim, Value>(params, task, blockIdx.x);
  }
  // Other idle blocks leave at once, which makes room for the next kernel.
  if (blockIdx.y == 0) WaitForEarlierKernels();
}

__device__ void Merge(const DecodeAttentionParams& params, const DecodeMerge& merge, int kv_head,
                      int column) {
  using Columns = Partial<kMergeColumns>;
  const float* start = PartialAt(params, merge.first_partial, kv_head);
  const auto stride = static_cast<int>(PartialAt(params, merge.group.num_queries, 0) - params.partials);
  Columns folded;
  for (int first = 0; first < merge.num_partials; first += kMergeBatch) {
    Columns batch[kMergeBatch];
#pragma unroll
    for (int i = 0; i < kMergeBatch; ++i) {
      // Loads behind a branch would be made one after another, so the last partial is read again instead.
      const float* stored = start + min(first + i, merge.num_partials - 1) * stride;
      const float2 header = *reinterpret_cast<const float2*>(stored + params.attention.heads.head_dim);
      const float2 sums = *reinterpret_cast<const float2*>(stored + column);
      batch[i] = {header.x, header.y, {sums.x, sums.y}};
    }
#pragma unroll
    for (int i = 0; i < kMergeBatch; ++i) folded.Fold(first + i < merge.num_partials ? batch[i] : Columns{});
  }
  folded.WritePair(0, params.attention.cache,
                   OutputOf(params.attention, merge.group, kv_head, merge.query) + column);
}

// Without the second bound, ptxas saves registers by making a batch's loads one after another.
__global__ void __launch_bounds__(kMergeThreads, 1)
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
                            DecodeStream<kHeadDim, Bf16>::kSharedBytes};
    const bool is_fp8 = params.attention.cache.is_fp8;
    return Launch(is_fp8 ? DecodeAttention<kHeadDim, Fp8> : DecodeAttention<kHeadDim, Bf16>, shape, params,
                  stream);
  });
  if (error != cudaSuccess) return error;
  return Launch(MergePartials, {dim3(kMergeBlocks), kMergeThreads}, params, stream);
}

cudaError_t CountDecodeQueues(const HeadShape& heads, int* num_queues) {
  return WithHeadDim(heads.head_dim, [&](auto head_dim) {
    constexpr int kHeadDim = decltype(head_dim)::value;
    constexpr int kSharedBytes = DecodeStream<kHeadDim, Bf16>::kSharedBytes;
    int device = 0;
    int multiprocessors = 0;
    int blocks_each = 0;
    cudaError_t error = cudaGetDevice(&device);
    if (!error) error = cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
    if (!error) error = AllowSharedBytes(DecodeAttention<kHeadDim, Bf16>, kSharedBytes);
    if (!error) {
      error = cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_each, DecodeAttention<kHeadDim, Bf16>,
                                                            kAttentionThreads, kSharedBytes);
    }
    *num_queues = max(1, multiprocessors * blocks_each / heads.num_kv_heads);
    return error;
  });
}

}  // namespace baton::cuda
