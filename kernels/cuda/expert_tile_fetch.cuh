// The warpgroup that fills an expert product's ring. The copy engine brings the weights. It cannot gather, so
// the threads copy the input rows. Rows beyond a tile's last keep whatever was there, and reach no other row.
// Tall tiles are bound by the L2 cache, so prefetching weights into it is slower.
#pragma once

#include <cstdint>

#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/expert_tile.cuh"
#include "kernels/cuda/shared_rows.cuh"

namespace baton::cuda {

template <typename Tile>
class TileFetcher {
 public:
  // Each thread once its copies have landed, and the first one also to announce the weights.
  static constexpr int kArrivals = kWarpgroupThreads + 1;

  // After its first, a block takes whichever turn is next. Tiles differ in height, so blocks with fixed turns
  // would drift apart, and those with the same weights would not find them in the cache.
  static __device__ void Run(const ExpertTileParams& params) {
    typename Tile::Stages ring = Tile::MakeRing();
    PlaceRing places = Tile::MakePlaces();
    if (params.gathers) WaitForEarlierKernels();
    int32_t* turns = &params.dispatch.turns[params.gathers ? 0 : 1];
    for (bool is_first = true;; is_first = false) {
      if (Thread() == 0)
        places.Give(PlaceOfTurn(params, is_first ? blockIdx.x : gridDim.x + atomicAdd(turns, 1)));
      __syncwarp();
      const TilePlace place = places.Take();
      if (place.rows == 0) break;
      const TileFetcher tile(params, place);
      int fetched = 0;
      if (is_first) {
        for (auto ahead = ring; fetched < min(Tile::kBuffers, params.stages); ahead.Advance())
          tile.FetchWeights(ahead, fetched++);
        WaitForEarlierKernels();
      }
      for (int stage = 0; stage < params.stages; ++stage, ring.Advance()) {
        if (stage >= fetched) {
          ring.WaitUntilEmpty();
          tile.FetchWeights(ring, stage);
        }
        tile.FetchInputs(ring.buffer(), stage);
        tile.FetchScales(ring.buffer(), stage);
        ArriveAfterCopies(ring.filled());
      }
    }
    CloseCopyGroup();
    WaitForCopyGroups<0>();
  }

 private:
  using Panel = SharedRows<kPanelColumns>;
  static constexpr int kRowsAtOnce = kWarpgroupThreads / Panel::kChunks;
  static constexpr int kOwnRows = Tile::kRows / kRowsAtOnce;

  static __device__ int Thread() { return threadIdx.x % kWarpgroupThreads; }

  static __device__ void ArriveAfterCopies(Barrier barrier) {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier.address) : "memory");
  }

  __device__ TileFetcher(const ExpertTileParams& params, const TilePlace& place)
      : params_(params), place_(place), scaled_source_(SourceOf(Thread())) {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) sources_[i] = SourceOf(i * kRowsAtOnce + Thread() / Panel::kChunks);
  }

  // The row of `in`, or -1.
  __device__ int SourceOf(int row) const {
    if (row >= place_.rows) return -1;
    return params_.gathers ? __ldcg(params_.dispatch.sources + place_.first_row + row)
                           : place_.first_row + row;
  }

  __device__ void FetchWeights(const typename Tile::Stages& ring, int stage) const {
    if (Thread() != 0) return;
    const CachePolicy policy = place_.row_tiles > 1 ? CachePolicy::Normal() : CachePolicy::EvictFirst();
    ring.filled().ArriveAndExpect(kHalves * Tile::kHalfBytes);
#pragma unroll
    for (int half = 0; half < kHalves; ++half) {
      CopyBox(ring.buffer() + half * Tile::kHalfBytes, params_.weight_map,
              place_.first_of_expert + place_.first_output + half * params_.half_step, stage * kPanelRowBytes,
              ring.filled(), policy);
    }
  }

  // Zeros fill up the last stage, and add nothing.
  __device__ void FetchInputs(uint32_t buffer, int stage) const {
    const int chunk = Thread() % Panel::kChunks;
    const int byte = stage * kPanelRowBytes + chunk * 16;
    const bool exists = byte < params_.row_bytes;
    const char* column = static_cast<const char*>(params_.in) + (exists ? byte : 0);
    const uint32_t target = buffer + Tile::kInputsOffset + Panel::Offset(Thread() / Panel::kChunks, chunk);
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      if (sources_[i] < 0) continue;
      CopyOrZero(target + i * kRowsAtOnce * kPanelRowBytes, column + int64_t{sources_[i]} * params_.row_bytes,
                 exists, CachePolicy::Normal());
    }
  }

  // Scales of whole rows come with the last stage.
  __device__ void FetchScales(uint32_t buffer, int stage) const {
    constexpr bool kByBlocks = Tile::kOperands == Operands::kFp8Blocks;
    if (Tile::kOperands == Operands::kBf16 || (!kByBlocks && stage + 1 < params_.stages)) return;
    if (scaled_source_ >= 0) {
      CopyWord(buffer + Tile::ScaleOffset(Thread()),
               params_.in_scales + (kByBlocks ? stage * params_.in_scale_stride : 0) + scaled_source_);
    }
    if (const int half = kWarpgroupThreads - 1 - Thread(); kByBlocks && half < kHalves) {
      const int output = min(place_.first_output + half * params_.half_step, params_.outputs - 1);
      const int block = (place_.first_of_expert + output) / kScaleBlock;
      CopyWord(buffer + Tile::kWeightScalesOffset + half * sizeof(float),
               params_.weight_scales + block * BlockScaleStride(params_.inputs) + stage);
    }
  }

  const ExpertTileParams& params_;
  TilePlace place_;
  int scaled_source_;
  int sources_[kOwnRows];
};

}  // namespace baton::cuda
