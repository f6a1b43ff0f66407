// Prefill attention for any GPU and head size. A thread block takes one group and one KV head from the first
// tile to the last. Its warps divide the queries.
#include <utility>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_tiles.cuh"
#include "kernels/cuda/prefill_softmax.cuh"

namespace baton::cuda {
namespace {

using Softmax = RunningSoftmax<kTileTokens>;

// 16 of a warp's queries.
template <int kHeadDim>
struct QueryTile {
  Softmax softmax;
  float sums[kHeadDim / 8][4] = {};
};

template <int kHeadDim, int kQueryTiles>
__device__ void Score(const TileView& tile, int first_query, Softmax::Scores (&scores)[kQueryTiles]) {
  using Rows = SharedRows<kHeadDim>;
  const uint32_t query_offset = Rows::Offset(first_query + Lane() % 16, Lane() / 16);
  const uint32_t key_offset = Rows::Offset(Lane() % 8 + Lane() / 16 * 8, Lane() / 8 % 2);
#pragma unroll
  for (int chunk = 0; chunk < Rows::kChunks; chunk += 2) {
    uint32_t queries[kQueryTiles][4];
#pragma unroll
    for (int m = 0; m < kQueryTiles; ++m) {
      LoadMatrices(queries[m], tile.queries + Rows::Move(query_offset, m * 16, chunk));
    }
#pragma unroll
    for (int n = 0; n < kTileTokens / 8; n += 2) {
      uint32_t keys[4];
      LoadMatrices(keys, tile.keys + Rows::Move(key_offset, n * 8, chunk));
#pragma unroll
      for (int m = 0; m < kQueryTiles; ++m) {
        MultiplyAdd(scores[m][n], queries[m], keys[0], keys[1]);
        MultiplyAdd(scores[m][n + 1], queries[m], keys[2], keys[3]);
      }
    }
  }
}

// Takes 32 tokens at a time, which is two tensor-core steps for each load.
template <int kHeadDim, int kQueryTiles>
__device__ void AddValues(const TileView& tile, const Softmax::Scores (&weights)[kQueryTiles],
                          QueryTile<kHeadDim> (&queries)[kQueryTiles]) {
  using Rows = SharedRows<kHeadDim>;
#pragma unroll
  for (int token = 0; token < kTileTokens; token += 32) {
    uint32_t packed[2 * kQueryTiles][4];
#pragma unroll
    for (int i = 0; i < 2 * kQueryTiles; ++i) {
      Softmax::Pack(weights[i % kQueryTiles], token / 16 + i / kQueryTiles, packed[i]);
    }
#pragma unroll
    for (int n = 0; n < kHeadDim / 8; ++n) {
      uint32_t values[4];
      LoadMatricesTransposed(values, tile.values + Rows::Move(Rows::Offset(Lane(), 0), token, n));
#pragma unroll
      for (int i = 0; i < 2 * kQueryTiles; ++i) {
        const int step = i / kQueryTiles;
        MultiplyAdd(queries[i % kQueryTiles].sums[n], packed[i], values[2 * step], values[2 * step + 1]);
      }
    }
  }
}

template <int kHeadDim, typename Value>
using PrefillStream = TileStream<kHeadDim, PrefillGroupQueries(kHeadDim), Value>;

template <int kHeadDim, typename Value, int... kEach>
__device__ void Attend(const AttentionParams& params, const QueryGroup& group, int kv_head,
                       std::integer_sequence<int, kEach...> /*query_tiles*/) {
  constexpr int kQueryTiles = sizeof...(kEach);
  const int first_query = threadIdx.x / kWarpSize * kQueryTiles * 16;
  QueryTile<kHeadDim> queries[] = {{Softmax(params, group, first_query + kEach * 16)}...};

  const PrefillStream<kHeadDim, Value> stream(params, group, kv_head, CachePolicy::Normal());
  stream.ForEachTile(stream.first_tile(), stream.end_tile(), [&](const TileView& tile) {
    Softmax::Scores scores[kQueryTiles] = {};
    Score<kHeadDim>(tile, first_query, scores);
    (queries[kEach].softmax.Weigh(tile.index, scores[kEach]), ...);
    (queries[kEach].softmax.Shrink(queries[kEach].sums), ...);
    AddValues(tile, scores, queries);
  });
  (queries[kEach].softmax.Write(queries[kEach].sums, kv_head), ...);
}

template <int kHeadDim, typename Value>
__global__ void __launch_bounds__(kAttentionThreads)
    PrefillAttention(const __grid_constant__ PrefillAttentionParams params) {
  const int num_kv_heads = params.attention.heads.num_kv_heads;
  const QueryGroup group = params.groups[blockIdx.x / num_kv_heads];
  Attend<kHeadDim, Value>(
      params.attention, group, blockIdx.x % num_kv_heads,
      std::make_integer_sequence<int, PrefillGroupQueries(kHeadDim) / kAttentionWarps / 16>{});
}

}  // namespace

cudaError_t LaunchPortablePrefillAttention(const PrefillAttentionParams& params, Stream stream) {
  const HeadShape& heads = params.attention.heads;
  return WithHeadDim(heads.head_dim, [&](auto head_dim) {
    constexpr int kHeadDim = decltype(head_dim)::value;
    const LaunchShape shape{dim3(params.num_groups * heads.num_kv_heads), kAttentionThreads,
                            PrefillStream<kHeadDim, Bf16>::kSharedBytes};
    const bool is_fp8 = params.attention.cache.is_fp8;
    return Launch(is_fp8 ? PrefillAttention<kHeadDim, Fp8> : PrefillAttention<kHeadDim, Bf16>, shape, params,
                  stream);
  });
}

}  // namespace baton::cuda
