// Prefill attention for any GPU and head size. A thread block takes one group and one KV head from the first
// tile to the last. Its warps divide the queries, and the columns too where a warp's registers cannot
// hold the sums of a whole head.
#include <utility>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_tiles.cuh"
#include "kernels/cuda/prefill_softmax.cuh"
#include "kernels/cuda/tile_stream.cuh"

namespace baton::cuda {
namespace {

using Softmax = RunningSoftmax<kTileTokens>;

template <int kWidth>
constexpr int kColumnParts = kWidth <= 256 ? 1 : 2;

// kTileQueries of a warp's queries.
template <int kWidth>
struct QueryTile {
  Softmax softmax;
  float sums[kWidth / kColumnParts<kWidth> / 8][4] = {};
};

template <int kWidth, int kQueryTiles>
__device__ void Score(const TileView& tile, int first_query, Softmax::Scores (&scores)[kQueryTiles]) {
  using Rows = SharedRows<kWidth>;
  const uint32_t query_offset = Rows::Offset(first_query + Lane() % 16, Lane() / 16);
  const uint32_t key_offset = Rows::Offset(Lane() % 8 + Lane() / 16 * 8, Lane() / 8 % 2);
#pragma unroll
  for (int chunk = 0; chunk < Rows::kChunks; chunk += 2) {
    uint32_t queries[kQueryTiles][4];
#pragma unroll
    for (int m = 0; m < kQueryTiles; ++m) {
      LoadMatrices(queries[m], tile.queries + Rows::Move(query_offset, m * kTileQueries, chunk));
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
template <int kWidth, int kQueryTiles>
__device__ void AddValues(const TileView& tile, int first_column,
                          const Softmax::Scores (&weights)[kQueryTiles],
                          QueryTile<kWidth> (&queries)[kQueryTiles]) {
  using Rows = SharedRows<kWidth>;
#pragma unroll
  for (int token = 0; token < kTileTokens; token += 32) {
    uint32_t packed[2 * kQueryTiles][4];
#pragma unroll
    for (int i = 0; i < 2 * kQueryTiles; ++i) {
      Softmax::Pack(weights[i % kQueryTiles], token / 16 + i / kQueryTiles, packed[i]);
    }
#pragma unroll
    for (int n = 0; n < kWidth / kColumnParts<kWidth> / 8; ++n) {
      uint32_t values[4];
      LoadMatricesTransposed(values,
                             tile.values + Rows::Move(Rows::Offset(Lane(), first_column / 8), token, n));
#pragma unroll
      for (int i = 0; i < 2 * kQueryTiles; ++i) {
        const int step = i / kQueryTiles;
        MultiplyAdd(queries[i % kQueryTiles].sums[n], packed[i], values[2 * step], values[2 * step + 1]);
      }
    }
  }
}

template <int kWidth, bool kIsQuantized>
using PrefillStream =
    TileStream<kWidth, PrefillGroupQueries(kWidth), kIsQuantized ? TileForm::kWidened : TileForm::kBf16>;

template <int kWidth, bool kIsQuantized, int... kEach>
__device__ void Attend(const AttentionParams& params, const QueryGroup& group, int kv_head,
                       std::integer_sequence<int, kEach...> /*query_tiles*/) {
  constexpr int kQueryTiles = sizeof...(kEach);
  constexpr int kParts = kColumnParts<kWidth>;
  const int first_query = threadIdx.x / kWarpSize / kParts * kQueryTiles * kTileQueries;
  const int first_column = threadIdx.x / kWarpSize % kParts * (kWidth / kParts);
  QueryTile<kWidth> queries[] = {{Softmax(params, group, first_query + kEach * kTileQueries)}...};

  const PrefillStream<kWidth, kIsQuantized> stream(params, group, kv_head, CachePolicy::Normal());
  stream.template ForEachTile<PrefillGroupQueries(kWidth)>(
      stream.first_tile(), stream.end_tile(), [&](const TileView& tile) {
        Softmax::Scores scores[kQueryTiles] = {};
        Score<kWidth>(tile, first_query, scores);
        (CapScores(params, scores[kEach]), ...);
        (queries[kEach].softmax.Weigh(tile.index, scores[kEach]), ...);
        (queries[kEach].softmax.Shrink(queries[kEach].sums), ...);
        AddValues(tile, first_column, scores, queries);
      });
  (queries[kEach].softmax.Write(queries[kEach].sums, kv_head, first_column), ...);
}

template <int kWidth, bool kIsQuantized>
__global__ void __launch_bounds__(kAttentionThreads)
    PrefillAttention(const __grid_constant__ PrefillAttentionParams params) {
  const int num_kv_heads = params.attention.heads.num_kv_heads;
  const QueryGroup group = params.groups[blockIdx.x / num_kv_heads];
  constexpr int kWarpQueries = PrefillGroupQueries(kWidth) * kColumnParts<kWidth> / kAttentionWarps;
  Attend<kWidth, kIsQuantized>(params.attention, group, blockIdx.x % num_kv_heads,
                               std::make_integer_sequence<int, kWarpQueries / kTileQueries>{});
}

}  // namespace

cudaError_t LaunchPortablePrefillAttention(const PrefillAttentionParams& params, Stream stream) {
  const HeadShape& heads = params.attention.heads;
  return WithWidthFor(heads.head_dim, [&](auto width) {
    const auto launch = [&](auto is_quantized) {
      const LaunchShape shape{dim3(params.num_groups * heads.num_kv_heads), kAttentionThreads,
                              PrefillStream<width, is_quantized>::kSharedBytes};
      return Launch(PrefillAttention<width, is_quantized>, shape, params, stream);
    };
    return params.attention.cache.is_quantized() ? launch(std::true_type{}) : launch(std::false_type{});
  });
}

}  // namespace baton::cuda
