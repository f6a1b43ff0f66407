// Paged attention with a running softmax, the same for prompt and generated positions.
//
// A query folds in chunks of positions from left to right. Chunks are aligned to absolute positions, and no
// position outside the query's own range enters its sums, not even with a weight of zero. Queries share a
// tile only to share the loads of keys and values.
#if defined(BATON_KERNELS_CPU_ATTENTION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef BATON_KERNELS_CPU_ATTENTION_INL_H_
#undef BATON_KERNELS_CPU_ATTENTION_INL_H_
#else
#define BATON_KERNELS_CPU_ATTENTION_INL_H_
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>
#include <span>
#include <type_traits>

#include "kernels/cpu/fp8-inl.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/nvfp4_cache-inl.h"
#include "kernels/cpu/rowwise-inl.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace baton::cpu::HWY_NAMESPACE {

inline constexpr float kNoScore = -std::numeric_limits<float>::infinity();

// The positions [begin, end).
struct Positions {
  int begin = 0;
  int end = 0;

  bool Empty() const { return begin >= end; }
  Positions Within(Positions other) const { return {std::max(begin, other.begin), std::min(end, other.end)}; }
  Positions Aligned() const {
    return {begin - begin % kAttentionWidth, CountPieces(end, kAttentionWidth) * kAttentionWidth};
  }
};

struct QueryState {
  Positions visible;
  float max_score = kNoScore;
  float weight_sum = 0;  // Of e^(score - max_score).
};

// Queries of ascending positions, and the chunk that they are folding in.
struct QueryTile {
  std::span<QueryState> states;
  Rows queries;  // Already scaled.
  Rows sums;     // Of the weighted values.
  Positions chunk;
  Rows scores;  // Column 0 is the chunk's first position. They turn into weights in place.
  float score_cap = 0;

  int Size() const { return static_cast<int>(states.size()); }
  Positions SeenBy(int query) const { return states[query].visible.Within(chunk); }
  Positions SeenByAny() const { return {SeenBy(0).begin, SeenBy(Size() - 1).end}; }
  Positions SeenByAll() const { return {SeenBy(Size() - 1).begin, SeenBy(0).end}; }
};

// kAttentionWidth columns of keys or values, as the right operand of MultiplyTile.
template <typename Stored>
struct CacheColumns {
  static constexpr int kVectors = kAttentionWidth / kLanes;

  const Stored* data = nullptr;
  ptrdiff_t stride = 0;
  // The hardware cannot guess where a block table leads, so each load also fetches as much of what comes
  // next: keys fetch their values, and values the keys of the next chunk.
  const Stored* upcoming = nullptr;

  HWY_INLINE void Load(ptrdiff_t row, Vec* vectors) const {
    hwy::Prefetch(upcoming + row * kAttentionWidth);
    if constexpr (std::is_same_v<Stored, Fp8>) {
      WidenFp8<kVectors, /*kKeepNan=*/true>(data + row * stride, vectors);
    } else {
      HWY_UNROLL(4)
      for (ptrdiff_t v = 0; v < kVectors; ++v) {
        const auto halves = hn::LoadU(hn::Rebind<Bf16, decltype(kWords)>(), data + row * stride + v * kLanes);
        vectors[v] = hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kWords, halves)));
      }
    }
  }
};

template <typename Stored>
HWY_NOINLINE void MultiplyByCache(int rows, const TileProduct& product, const CacheColumns<Stored>& columns) {
  MultiplyRows<kTileRows>(rows, product, columns);
}

// Unused keys are multiplied too, but each reaches only its own lane, which ScoresToWeights overwrites.
template <typename Stored>
void ComputeScores(const PagedKv& kv, const QueryTile& tile) {
  const Positions positions = tile.SeenByAny().Aligned();
  for (int position = positions.begin; position < positions.end; position += kAttentionWidth) {
    MultiplyByCache<Stored>(
        tile.Size(),
        {.left = tile.queries, .depth = kv.head_dim, .out = tile.scores.From(0, position - tile.chunk.begin)},
        {.data = kv.Key<Stored>(position),
         .stride = kAttentionWidth,
         .upcoming = kv.Value<Stored>(position)});
  }
}

// Also rescales what the query has summed so far to its new largest score.
inline void ScoresToWeights(const QueryTile& tile, int query, int head_dim) {
  const Positions seen = tile.SeenBy(query);
  if (seen.Empty()) return;
  const Positions aligned = seen.Aligned();
  float* begin = tile.scores[query] + (aligned.begin - tile.chunk.begin);
  float* end = tile.scores[query] + (aligned.end - tile.chunk.begin);
  if (tile.score_cap > 0) SoftCap(tile.score_cap, aligned.end - aligned.begin, begin);
  std::fill(begin, begin + (seen.begin - aligned.begin), kNoScore);
  std::fill(end - (aligned.end - seen.end), end, kNoScore);

  QueryState& state = tile.states[query];
  Vec max = Splat(state.max_score);
  for (const float* scores = begin; scores < end; scores += kLanes) max = hn::Max(max, Load(scores));
  max = hn::MaxOfLanes(kFloats, max);

  Vec sum = Splat(0);
  for (float* scores = begin; scores < end; scores += kLanes) {
    const Vec weights = ExpOfNonPositive(hn::Sub(Load(scores), max));
    sum = hn::Add(sum, weights);
    Store(weights, scores);
  }

  const Vec decay = ExpOfNonPositive(hn::Sub(Splat(state.max_score), max));
  float* sums = tile.sums[query];
  for (int i = 0; i < head_dim; i += kLanes) Store(hn::Mul(Load(sums + i), decay), sums + i);
  state.weight_sum = state.weight_sum * hn::GetLane(decay) + hn::ReduceSum(kFloats, sum);
  state.max_score = hn::GetLane(max);
}

template <typename Stored>
void AddValues(const PagedKv& kv, const QueryTile& tile, int first_query, int num_queries,
               Positions positions) {
  while (!positions.Empty()) {
    const int left_in_block = kv.tokens_per_block - positions.begin % kv.tokens_per_block;
    const int count = std::min(positions.end - positions.begin, left_in_block);
    const Stored* values = kv.Value<Stored>(positions.begin);
    const int ahead = positions.begin + kChunkPositions;
    const Stored* upcoming = ahead < tile.states.back().visible.end ? kv.Key<Stored>(ahead) : values;
    for (ptrdiff_t dimension = 0; dimension < kv.head_dim; dimension += kAttentionWidth) {
      TileProduct product{.left = tile.scores.From(first_query, positions.begin - tile.chunk.begin),
                          .depth = count,
                          .out = tile.sums.From(first_query, dimension)};
      product.StartFromOut();
      MultiplyByCache<Stored>(
          num_queries, product,
          {.data = values + dimension, .stride = kv.head_dim, .upcoming = upcoming + dimension * count});
    }
    positions.begin += count;
  }
}

template <typename Stored>
void FoldChunk(const PagedKv& kv, const QueryTile& tile) {
  if (tile.SeenByAny().Empty()) return;
  ComputeScores<Stored>(kv, tile);
  for (int query = 0; query < tile.Size(); ++query) ScoresToWeights(tile, query, kv.head_dim);

  // Each query's positions in order: its own before the shared ones, the shared ones, and its own after them.
  Positions shared = tile.SeenByAll();
  if (shared.Empty()) shared = {tile.chunk.end, tile.chunk.end};
  for (int query = 0; query < tile.Size(); ++query) {
    AddValues<Stored>(kv, tile, query, 1, tile.SeenBy(query).Within({tile.chunk.begin, shared.begin}));
  }
  AddValues<Stored>(kv, tile, 0, tile.Size(), shared);
  for (int query = 0; query < tile.Size(); ++query) {
    AddValues<Stored>(kv, tile, query, 1, tile.SeenBy(query).Within({shared.end, tile.chunk.end}));
  }
}

inline void Scale(const float* in, float factor, int size, float* out) {
  for (int i = 0; i < size; i += kLanes) Store(hn::Mul(Load(in + i), Splat(factor)), out + i);
}

// An NVFP4 chunk is widened into `room` once, for all the queries.
inline PagedKv ChunkToRead(const PagedKv& kv, Positions seen, float* room) {
  if (kv.storage != KvStorage::kNvfp4) return kv;
  const PagedKv wide{.tiles = room, .tokens_per_block = kChunkPositions, .head_dim = kv.head_dim};
  for (int position = seen.Aligned().begin; position < seen.end; position += kAttentionWidth)
    WidenNvfp4(kv, position, wide);
  return wide;
}

// The factors turn what CacheColumns reads into keys and values.
template <typename Stored>
void AttendTo(const AttentionParams& params, float key_factor, float value_factor) {
  const int count = params.num_queries;
  if (count == 0) return;
  const int head_dim = params.kv.head_dim;
  const auto head_of = [&](Rows rows, int query) {
    const int index = params.first_query + query;
    return rows[index / params.group_size] + ptrdiff_t{index % params.group_size} * head_dim;
  };

  const Rows queries{params.workspace, head_dim};
  const Rows sums = queries.From(kMaxAttentionQueries);
  std::array<QueryState, kMaxAttentionQueries> states;
  for (int query = 0; query < count; ++query) {
    const int end = params.first_position + (params.first_query + query) / params.group_size + 1;
    const int begin = params.hides_first_position && end > 1 ? 1 : 0;
    states[query].visible = {params.window > 0 ? std::max(begin, end - params.window) : begin, end};
    if (params.sinks != nullptr) {
      states[query].max_score = params.sinks[(params.first_query + query) % params.group_size];
      states[query].weight_sum = 1;
    }
    Scale(head_of(params.queries, query), params.scale * key_factor, head_dim, queries[query]);
    std::fill_n(sums[query], head_dim, 0.0F);
  }

  HWY_ALIGN float scores[kTileRows * kChunkPositions];
  const int tiles = CountPieces(count, kTileRows);
  const Positions seen{states[0].visible.begin, states[count - 1].visible.end};
  for (int chunk = seen.begin - seen.begin % kChunkPositions; chunk < seen.end; chunk += kChunkPositions) {
    const PagedKv kv =
        ChunkToRead(params.kv, seen.Within({chunk, chunk + kChunkPositions}), sums[kMaxAttentionQueries]);
    for (int tile = 0; tile < tiles; ++tile) {
      const int first = PieceStart(count, tiles, tile);
      FoldChunk<Stored>(
          kv, {.states = std::span(states).subspan(first, PieceStart(count, tiles, tile + 1) - first),
               .queries = queries.From(first),
               .sums = sums.From(first),
               .chunk = {chunk, chunk + kChunkPositions},
               .scores = {scores, kChunkPositions},
               .score_cap = params.score_cap});
    }
  }

  for (int query = 0; query < count; ++query) {
    Scale(sums[query], value_factor / states[query].weight_sum, head_dim, head_of(params.out, query));
  }
}

inline void Attend(const AttentionParams& params) {
  const PagedKv& kv = params.kv;
  if (kv.storage == KvStorage::kFp8) {
    AttendTo<Fp8>(params, kv.key_scale * kWidenedFp8Factor, kv.value_scale * kWidenedFp8Factor);
  } else {
    const bool is_scaled = kv.storage == KvStorage::kNvfp4;
    AttendTo<Bf16>(params, is_scaled ? kv.key_scale : 1, is_scaled ? kv.value_scale : 1);
  }
}

}  // namespace baton::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
