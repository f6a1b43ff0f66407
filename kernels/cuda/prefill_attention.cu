// A thread block takes one group and one KV head from the first tile to the last. Its warps divide the
// queries.
#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_tiles.cuh"

namespace baton::cuda {
namespace {

template <int kHeadDim>
using PrefillStream = TileStream<kHeadDim, PrefillGroupQueries(kHeadDim)>;

template <int kHeadDim>
__global__ void __launch_bounds__(kAttentionThreads)
    PrefillAttention(const __grid_constant__ PrefillAttentionParams params) {
  constexpr int kQueriesPerWarp = PrefillGroupQueries(kHeadDim) / kAttentionWarps;
  constexpr int kColumnTiles = kHeadDim / 8;
  using Softmax = OnlineSoftmax<kHeadDim, kQueriesPerWarp / 16, kColumnTiles>;

  const AttentionParams& attention = params.attention;
  const int kv_head = blockIdx.x % attention.heads.num_kv_heads;
  const QueryGroup group = params.groups[blockIdx.x / attention.heads.num_kv_heads];

  const PrefillStream<kHeadDim> stream(attention, group, kv_head);
  Softmax softmax(attention, group, threadIdx.x / kWarpSize * kQueriesPerWarp, 0);
  stream.ForEachTile(stream.first_tile(), stream.end_tile(),
                     [&](const TileView& tile) { softmax.Add(tile); });

#pragma unroll
  for (int slot = 0; slot < Softmax::kSlots; ++slot) {
    const float inverse_weight = 1 / softmax.TotalWeight(slot);
    if (softmax.QueryOf(slot) >= group.num_queries) continue;
    Bf16* out = OutputOf(attention, group, kv_head, softmax.QueryOf(slot));
#pragma unroll
    for (int n = 0; n < kColumnTiles; ++n) {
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
