// Attention of 64 queries to tiles of 64 rows in shared memory, on sm_90a. A row is the key, and its first
// 512 values are the value. Two warpgroups share the sums by columns. The first, which leads, also scores the
// tile and hands the weights to the second. Whoever fetches queries and tiles is no concern here.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "kernels/cuda/attention_tiles.cuh"
#include "kernels/cuda/ring.cuh"
#include "kernels/cuda/shared_product.cuh"

namespace baton::cuda::latent {

inline constexpr int kRows = 64;  // Of a tile, and of the queries.
inline constexpr int kValueWidth = 512;
inline constexpr int kTeamColumns = kValueWidth / 2;
inline constexpr int kPanelBytes = kRows * kPanelRowBytes;

// Where a chunk lies in a tile, or among the queries.
__device__ inline uint32_t TileOffset(unsigned row, unsigned chunk) {
  using Panel = SharedRows<kPanelColumns>;
  return chunk / Panel::kChunks * kPanelBytes + Panel::Offset(row, chunk % Panel::kChunks);
}

// The layout of shared memory, as offsets for AlignedShared. What lies from kEnd on is the caller's.
template <int kWidth>
struct Shared {
  static constexpr int kTileBytes = kWidth / kPanelColumns * kPanelBytes;
  static constexpr int kStages = 2;
  static constexpr int kHandOverBytes = kPanelBytes + kRows * sizeof(float2);

  static constexpr int kQueriesAt = kStages * kTileBytes;
  static constexpr int kHandOverAt = kQueriesAt + kTileBytes;
  static constexpr int kBarriersAt = kHandOverAt + kHandOverBytes;
  static constexpr int kEnd = kBarriersAt + 2 * Ring<1>::kBarrierBytes + Ring<kStages>::kBarrierBytes;

  static __device__ Ring<1> hand_over() {
    return {AlignedShared(kHandOverAt), 0, AlignedShared(kBarriersAt)};
  }
  static __device__ Ring<1> queries() {
    return {AlignedShared(kQueriesAt), 0, AlignedShared(kBarriersAt + Ring<1>::kBarrierBytes)};
  }
  static __device__ Ring<kStages> tiles() {
    return {AlignedShared(0), kTileBytes, AlignedShared(kBarriersAt + 2 * Ring<1>::kBarrierBytes)};
  }

  // For one thread, before a barrier of the block.
  static __device__ void Initialise(int query_writers, int tile_writers) {
    hand_over().Initialise(4, 4);
    queries().Initialise(query_writers, 4);
    tiles().Initialise(tile_writers, 8);
  }
};

// A lane has a share of two queries, which are called its slots.
__device__ inline int QueryOf(int slot) {
  return threadIdx.x % kWarpgroupThreads / kWarpSize * 16 + slot * 8 + Lane() / 4;
}

// A softmax's weights are 2^(score - base), and `weight` is their sum.
struct Total {
  float base = kNoScore;
  float weight = 0;

  // A score that has no value, and is not multiplied by the scale. It comes last.
  __device__ void AddSink(float sink) { weight += Exp2(sink * static_cast<float>(M_LOG2E) - base); }

  // Finite even if nothing was seen, and without the branches of a division.
  __device__ float InverseWeight() const {
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(fmaxf(weight, FLT_MIN)));
    return inverse;
  }
};

// One warpgroup's columns of a softmax over a run of tiles.
template <int kWidth, bool kLeads>
class Team {
  // The base follows the largest score only once that leads it by this many powers of two. The sums then
  // seldom need shrinking.
  static constexpr float kLargestLead = 8;
  static constexpr int kSteps = kRows / 16;
  using Scores = float[kRows / 8][4];
  using Weights = uint32_t[kSteps][4];

 public:
  static constexpr int kFirstColumn = kLeads ? 0 : kTeamColumns;
  static constexpr int kColumnTiles = kTeamColumns / 8;

  // `scale` multiplies q . k, and is positive.
  __device__ explicit Team(float scale) : scale_(scale * static_cast<float>(M_LOG2E)) {}

  // Replaces the result with that of the next `count` tiles. visible(tile, slot), where `tile` counts from 0,
  // gives a bit for each row that the query sees; it is called once the tile has arrived. Rows that a query
  // does not see must be finite, and then change nothing. If `ends_queries` and there is a tile, the queries'
  // ring moves on.
  template <typename Visible>
  __device__ void Attend(int count, bool ends_queries, Visible visible) {
    totals_[0] = totals_[1] = {};
#pragma unroll
    for (int i = 0; i < 4 * kColumnTiles; ++i) sum(i % 2, i / 4, i / 2 % 2) = 0;
    if (kLeads && count > 0) queries_.WaitUntilFull();
#pragma unroll 1
    for (int tile = 0; tile < count; ++tile) {
      const float bases[2] = {totals_[0].base, totals_[1].base};
      Weights weights;
      tiles_.WaitUntilFull();
      if constexpr (kLeads) {
        Scores scores;
        StartScores(scores);
        const uint64_t seen[2] = {visible(tile, 0), visible(tile, 1)};
        WaitForProducts<0>(scores);
        if (ends_queries && tile == count - 1) queries_.FinishReading();
        if ((seen[0] & seen[1]) != ~uint64_t{0}) Mask(seen, scores);
        Weigh(scores, weights);
        if (tile == count - 1) GatherWeights();
        HandOver(weights);
      } else {
        TakeOver(weights);
      }
      Shrink(bases);
      AddValues(weights);
      tiles_.FinishReading();
    }
  }

  __device__ Total& total(int slot) { return totals_[slot]; }
  // That of column kFirstColumn + 8 * n + lane % 4 * 2 + i.
  __device__ float& sum(int slot, int n, int i) { return sums_[n / 16][n % 16][2 * slot + i]; }

  // Writes this team's columns of the slot's output, or zeros if it saw nothing. The whole warp calls it.
  __device__ void Write(int slot, Bf16* out, bool wanted) {
    const float inverse_weight = totals_[slot].InverseWeight();
#pragma unroll
    for (int n = 0; n < kColumnTiles; n += 4) {
      uint32_t pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        pairs[i] = NormalisedPair(sum(slot, n + i, 0), sum(slot, n + i, 1), inverse_weight);
      }
      TransposeAmongFourLanes(pairs);
      auto* target = reinterpret_cast<uint4*>(out + kFirstColumn + (n + Lane() % 4) * kChunkValues);
      if (wanted) __stwb(target, uint4{pairs[0], pairs[1], pairs[2], pairs[3]});
    }
  }

 private:
  __device__ void StartScores(Scores& scores) const {
    const PanelOperand queries{queries_.buffer()};
    const PanelOperand keys{tiles_.buffer()};
    OpenProductGroup();
#pragma unroll
    for (int column = 0; column < kWidth; column += 16) {
      const int offset = column / kPanelColumns * kPanelBytes + column % kPanelColumns * sizeof(Bf16);
      StartSharedProduct<false>(scores, queries.Descriptor(offset), keys.Descriptor(offset), column > 0);
    }
    CloseProductGroup();
  }

  static __device__ void Mask(const uint64_t (&seen)[2], Scores& scores) {
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
      const uint64_t of_lane = seen[slot] >> Lane() % 4 * 2;
#pragma unroll
      for (int i = 0; i < kRows / 4; ++i) {
        if ((of_lane >> (i / 2 * 8 + i % 2) & 1) == 0) scores[i / 2][2 * slot + i % 2] = -INFINITY;
      }
    }
  }

  // Until GatherWeights, a total's weight is the lane's share.
  __device__ void Weigh(const Scores& scores, Weights& weights) {
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
      float largest[4];
#pragma unroll
      for (int i = 0; i < kRows / 4; ++i) {
        const float score = scores[i / 2][2 * slot + i % 2];
        largest[i % 4] = i < 4 ? score : fmaxf(largest[i % 4], score);
      }
      const float of_lane = fmaxf(fmaxf(largest[0], largest[1]), fmaxf(largest[2], largest[3]));
      const float in_tile = ReduceLanes(of_lane, 4, Largest{}) * scale_;
      Total& total = totals_[slot];
      const float base = in_tile > total.base + kLargestLead ? in_tile : total.base;
      total = {base, total.weight * Exp2(total.base - base)};
    }
#pragma unroll
    for (int i = 0; i < 4 * kSteps; ++i) {
      Total& total = totals_[i % 2];
      const float first = Exp2(fmaf(scores[i / 2][i % 2 * 2], scale_, -total.base));
      const float second = Exp2(fmaf(scores[i / 2][i % 2 * 2 + 1], scale_, -total.base));
      total.weight += first + second;
      weights[i / 4][i % 4] = PackBf16(first, second);
    }
  }

  __device__ void GatherWeights() {
    for (Total& total : totals_) total.weight = ReduceLanes(total.weight, 4, Sum{});
  }

  // Both teams hold the weights alike, so a thread hands them to its twin as they are. These are addresses
  // because the compiler of CUDA 13.0 never finishes if they are made into pointers.
  __device__ uint32_t HandedWeights(int step) const {
    return hand_over_.buffer() + (step * kWarpgroupThreads + threadIdx.x % kWarpgroupThreads) * sizeof(uint4);
  }
  __device__ uint32_t HandedTotals() const {
    return hand_over_.buffer() + kPanelBytes + threadIdx.x % kWarpgroupThreads / 4 * sizeof(uint4);
  }

  __device__ void HandOver(const Weights& weights) {
    hand_over_.WaitUntilEmpty();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      StoreSharedChunk(HandedWeights(step),
                       {weights[step][0], weights[step][1], weights[step][2], weights[step][3]});
    }
    if (Lane() % 4 == 0) {
      StoreSharedChunk(HandedTotals(),
                       {__float_as_uint(totals_[0].base), __float_as_uint(totals_[0].weight),
                        __float_as_uint(totals_[1].base), __float_as_uint(totals_[1].weight)});
    }
    __syncwarp();
    if (Lane() == 0) hand_over_.filled().Arrive();
    hand_over_.Advance();
  }

  __device__ void TakeOver(Weights& weights) {
    hand_over_.WaitUntilFull();
    uint32_t totals[4];
    LoadWords(totals, HandedTotals());
    totals_[0] = {__uint_as_float(totals[0]), __uint_as_float(totals[1])};
    totals_[1] = {__uint_as_float(totals[2]), __uint_as_float(totals[3])};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) LoadWords(weights[step], HandedWeights(step));
    hand_over_.FinishReading();
  }

  static __device__ void LoadWords(uint32_t (&words)[4], uint32_t address) {
    const uint4 chunk = LoadSharedChunk(address);
    std::memcpy(words, &chunk, sizeof(chunk));
  }

  // Brings the sums from the earlier bases to the present ones.
  __device__ void Shrink(const float (&bases)[2]) {
    if (__all_sync(kAllLanes, bases[0] == totals_[0].base && bases[1] == totals_[1].base)) return;
#pragma unroll
    for (int slot = 0; slot < 2; ++slot) {
      const float shrink = Exp2(bases[slot] - totals_[slot].base);
#pragma unroll
      for (int i = 0; i < 2 * kColumnTiles; ++i) sum(slot, i / 2, i % 2) *= shrink;
    }
  }

  __device__ void AddValues(const Weights& weights) {
    const PanelOperand values{tiles_.buffer() + kFirstColumn / kPanelColumns * kPanelBytes, kPanelBytes};
    for (auto& half : sums_) Pin(half);
    OpenProductGroup();
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      const int offset = i / 2 * 16 * kPanelRowBytes + i % 2 * 2 * kPanelBytes;
      StartProduct<Along::kColumns>(sums_[i % 2], weights[i / 2], values.Descriptor(offset), true);
    }
    CloseProductGroup();
    WaitForProducts<0>();
    for (auto& half : sums_) Pin(half);
  }

  float scale_;
  Ring<Shared<kWidth>::kStages> tiles_ = Shared<kWidth>::tiles();
  Ring<1> queries_ = Shared<kWidth>::queries();
  Ring<1> hand_over_ = Shared<kWidth>::hand_over();
  Total totals_[2];
  float sums_[2][kColumnTiles / 2][4];
};

// The `visible` of the first `count` rows, which may be any number.
__device__ inline uint64_t FirstRows(int count) {
  return count >= kRows ? ~uint64_t{0} : (uint64_t{1} << max(count, 0)) - 1;
}

}  // namespace baton::cuda::latent
