// A thread block takes one group and one KV head from the first tile to the last. Its warps divide the
// queries.
#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_tiles.cuh"

namespace baton::cuda {
namespace {

// One warp's softmax over the tiles so far, for 16 * kQueryTiles queries. A lane has a share of 2 *
// kQueryTiles queries, which are called its slots.
template <int kHeadDim, int kQueryTiles>
class WarpSoftmax {
  using Rows = SharedRows<kHeadDim>;
  static constexpr int kKeyTiles = kTileTokens / 8;
  using Scores = float[kQueryTiles][kKeyTiles][4];

 public:
  static constexpr int kSlots = 2 * kQueryTiles;
  static constexpr int kColumnTiles = kHeadDim / 8;

  __device__ WarpSoftmax(const AttentionParams& params, const QueryGroup& group, int first_query)
      : params_(params),
        group_(group),
        first_query_(first_query),
        first_shared_key_(group.EndKey(params.heads.heads_per_kv()) - params.window),
        last_shared_key_(group.PositionOf(0, params.heads.heads_per_kv())) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      largest_[slot] = kNoScore;
      weight_[slot] = 0;
#pragma unroll
      for (int n = 0; n < kColumnTiles; ++n) sum(slot, n, 0) = sum(slot, n, 1) = 0;
    }
  }

  __device__ void Add(const TileView& tile) {
    Scores scores = {};
    Score(tile, scores);
    const int first_key = tile.index * kTileTokens;
    if (first_key < first_shared_key_ || first_key + kTileTokens - 1 > last_shared_key_)
      Mask(first_key, scores);
    TurnIntoWeights(scores);
    AddValues(tile, scores);
  }

  __device__ int QueryOf(int slot) const { return first_query_ + slot * 8 + Lane() / 4; }
  // The first of the lane's two columns in column tile `n`.
  __device__ int ColumnOf(int n) const { return n * 8 + Lane() % 4 * 2; }

  // Every lane of the warp must call this.
  __device__ float TotalWeight(int slot) const { return ReduceLanes(weight_[slot], 4, Sum{}); }
  __device__ float& sum(int slot, int n, int column) { return sums_[slot / 2][n][slot % 2 * 2 + column]; }

 private:
  __device__ void Score(const TileView& tile, Scores& scores) const {
    const uint32_t query_offset = Rows::Offset(first_query_ + Lane() % 16, Lane() / 16);
    const uint32_t key_offset = Rows::Offset(Lane() % 8 + Lane() / 16 * 8, Lane() / 8 % 2);
#pragma unroll
    for (int chunk = 0; chunk < Rows::kChunks; chunk += 2) {
      uint32_t queries[kQueryTiles][4];
#pragma unroll
      for (int m = 0; m < kQueryTiles; ++m) {
        LoadMatrices(queries[m], tile.queries + Rows::Move(query_offset, m * 16, chunk));
      }
#pragma unroll
      for (int n = 0; n < kKeyTiles; n += 2) {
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

  __device__ void Mask(int first_key, Scores& scores) const {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int position = group_.PositionOf(QueryOf(slot), params_.heads.heads_per_kv());
      const int distance = position - first_key - Lane() % 4 * 2;
#pragma unroll
      for (int i = 0; i < 2 * kKeyTiles; ++i) {
        if (!IsVisible(distance - i / 2 * 8 - i % 2, params_.window)) {
          scores[slot / 2][i / 2][slot % 2 * 2 + i % 2] = -INFINITY;
        }
      }
    }
  }

  __device__ void TurnIntoWeights(Scores& scores) {
    const float scale = ScoreScale(params_);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const auto score = [&](int i) -> float& { return scores[slot / 2][i / 2][slot % 2 * 2 + i % 2]; };
      float in_tile = score(0);
#pragma unroll
      for (int i = 1; i < 2 * kKeyTiles; ++i) in_tile = fmaxf(in_tile, score(i));
      const float largest = fmaxf(largest_[slot], ReduceLanes(in_tile, 4, Largest{}) * scale);
      const float shrink = Exp2(largest_[slot] - largest);
      largest_[slot] = largest;

      weight_[slot] *= shrink;
#pragma unroll
      for (int i = 0; i < 2 * kKeyTiles; ++i) {
        score(i) = Exp2(fmaf(score(i), scale, -largest));
        weight_[slot] += score(i);
      }
#pragma unroll
      for (int i = 0; i < 2 * kColumnTiles; ++i) sum(slot, i / 2, i % 2) *= shrink;
    }
  }

  // Takes 32 tokens at a time, which is two tensor-core steps for each load.
  __device__ void AddValues(const TileView& tile, const Scores& weights) {
#pragma unroll
    for (int token = 0; token < kTileTokens; token += 32) {
      uint32_t packed[2][kQueryTiles][4];
#pragma unroll
      for (int i = 0; i < 8 * kQueryTiles; ++i) {
        const int m = i / 8;
        const float* pair = &weights[m][token / 8 + i % 8 / 2][i % 2 * 2];
        packed[i % 8 / 4][m][i % 4] = PackBf16(pair[0], pair[1]);
      }
#pragma unroll
      for (int n = 0; n < kColumnTiles; ++n) {
        uint32_t values[4];
        const uint32_t offset = Rows::Move(Rows::Offset(Lane(), 0), token, n);
        LoadMatricesTransposed(values, tile.values + offset);
#pragma unroll
        for (int i = 0; i < 2 * kQueryTiles; ++i) {
          const int step = i / kQueryTiles;
          const int m = i % kQueryTiles;
          MultiplyAdd(sums_[m][n], packed[step][m], values[2 * step], values[2 * step + 1]);
        }
      }
    }
  }

  const AttentionParams& params_;
  const QueryGroup& group_;
  int first_query_;
  // Every query of the group sees the keys between these, so tiles within them need no mask.
  int first_shared_key_;
  int last_shared_key_;

  float largest_[kSlots];  // Scaled score. Weights are relative to it.
  float weight_[kSlots];   // This lane's share.
  float sums_[kQueryTiles][kColumnTiles][4];
};

template <int kHeadDim>
using PrefillStream = TileStream<kHeadDim, PrefillGroupQueries(kHeadDim)>;

template <int kHeadDim>
__global__ void __launch_bounds__(kAttentionThreads)
    PrefillAttention(const __grid_constant__ PrefillAttentionParams params) {
  constexpr int kQueriesPerWarp = PrefillGroupQueries(kHeadDim) / kAttentionWarps;
  using Softmax = WarpSoftmax<kHeadDim, kQueriesPerWarp / 16>;

  const AttentionParams& attention = params.attention;
  const int kv_head = blockIdx.x % attention.heads.num_kv_heads;
  const QueryGroup group = params.groups[blockIdx.x / attention.heads.num_kv_heads];

  const PrefillStream<kHeadDim> stream(attention, group, kv_head, CachePolicy::Normal());
  Softmax softmax(attention, group, threadIdx.x / kWarpSize * kQueriesPerWarp);
  stream.ForEachTile(stream.first_tile(), stream.end_tile(),
                     [&](const TileView& tile) { softmax.Add(tile); });

#pragma unroll
  for (int slot = 0; slot < Softmax::kSlots; ++slot) {
    const float inverse_weight = 1 / softmax.TotalWeight(slot);
    if (softmax.QueryOf(slot) >= group.num_queries) continue;
    Bf16* out = OutputOf(attention, group, kv_head, softmax.QueryOf(slot));
#pragma unroll
    for (int n = 0; n < Softmax::kColumnTiles; ++n) {
      *reinterpret_cast<uint32_t*>(out + softmax.ColumnOf(n)) =
          NormalisedPair(softmax.sum(slot, n, 0), softmax.sum(slot, n, 1), inverse_weight);
    }
  }
}

}  // namespace

cudaError_t LaunchPrefillAttention(const PrefillAttentionParams& params, Stream stream) {
  const HeadShape& heads = params.attention.heads;
  return WithHeadDim(heads.head_dim, [&](auto head_dim) {
    constexpr int kHeadDim = decltype(head_dim)::value;
    const LaunchShape shape{dim3(params.num_groups * heads.num_kv_heads), kAttentionThreads,
                            PrefillStream<kHeadDim>::kSharedBytes};
    return Launch(PrefillAttention<kHeadDim>, shape, params, stream);
  });
}

}  // namespace baton::cuda
