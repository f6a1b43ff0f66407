// How decode attention keeps pieces and folds in its workspace: see PartialFloats.
#pragma once

#include <cstdint>

#include "kernels/cuda/decode_softmax.cuh"

namespace baton::cuda {

// One query's partials for one KV head, from some first one on.
class Partials {
 public:
  __device__ Partials(const DecodeAttentionParams& params, const QueryGroup& group, int kv_head, int first)
      : pairs_(PaddedWidth(params.attention.heads.head_dim) / 2) {
    const int floats = PartialFloats(params.attention.heads.head_dim);
    first_ = params.partials + (first * params.attention.heads.num_kv_heads + kv_head) * floats;
    stride_ = group.num_queries * params.attention.heads.num_kv_heads * floats;
  }

  template <int kPairs>
  __device__ void Store(int pair, const Piece<kPairs>& piece) const {
    if (pair == 0) Totals(0) = {piece.largest, piece.weight};
    Words<kPairs> means;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) means.words[i] = piece.means[i];
    At<kPairs>(0, pair) = means;
  }

  template <int kPairs>
  __device__ void Store(int pair, const Fold<kPairs>& fold) const {
    if (pair == 0) Totals(0) = {fold.largest, fold.weight};
    Words<kPairs> sums[2];
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      sums[0].words[i] = __float_as_uint(fold.sums[i].x);
      sums[1].words[i] = __float_as_uint(fold.sums[i].y);
    }
    At<kPairs>(-1, pair) = sums[0];
    At<kPairs>(0, pair) = sums[1];
  }

  template <int kPairs>
  __device__ Piece<kPairs> LoadPiece(int index, int pair) const {
    const float2 totals = Totals(index);
    const Words<kPairs> means = At<kPairs>(index, pair);
    Piece<kPairs> piece{totals.x, totals.y};
#pragma unroll
    for (int i = 0; i < kPairs; ++i) piece.means[i] = means.words[i];
    return piece;
  }

  template <int kPairs>
  __device__ Fold<kPairs> LoadFold(int pair) const {
    const float2 totals = Totals(0);
    const Words<kPairs> sums[2] = {At<kPairs>(-1, pair), At<kPairs>(0, pair)};
    Fold<kPairs> fold{totals.x, totals.y};
#pragma unroll
    for (int i = 0; i < kPairs; ++i)
      fold.sums[i] = {__uint_as_float(sums[0].words[i]), __uint_as_float(sums[1].words[i])};
    return fold;
  }

 private:
  template <int kCount>
  struct alignas(kCount % 4 == 0   ? 16
                 : kCount % 2 == 0 ? 8
                                   : 4) Words {
    uint32_t words[kCount];
  };

  template <int kCount>
  __device__ Words<kCount>& At(int index, int pair) const {
    return *reinterpret_cast<Words<kCount>*>(first_ + index * stride_ + pair);
  }
  __device__ float2& Totals(int index) const {
    return *reinterpret_cast<float2*>(first_ + index * stride_ + pairs_);
  }

  int pairs_;
  float* first_;
  int stride_;
};

}  // namespace baton::cuda
