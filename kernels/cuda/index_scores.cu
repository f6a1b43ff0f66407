// Keys are the tensor cores' first operand, and stay in registers while the queries of a run pass through a
// ring in shared memory. So a key is found and widened once for a run, and a lane holds most of its sum over
// the heads. Each warp fetches its own keys, one item ahead.
#include <algorithm>
#include <cstddef>

#include "kernels/cuda/bulk_copy.cuh"
#include "kernels/cuda/index_scores.h"
#include "kernels/cuda/row_cache.cuh"
#include "kernels/cuda/shared_product.cuh"
#include "kernels/cuda/stage_ring.cuh"

namespace baton::cuda {
namespace {

// A lane for each key of a tile, and then a warpgroup of which one warp fetches queries.
constexpr int kThreads = kIndexTileKeys + kWarpgroupThreads;
constexpr int kSteps = kMaxIndexWidth / 16;

constexpr int kBuffers = 6;
constexpr int kBufferBytes = BlocksFor(sizeof(IndexQuery), kPanelAlignment) * kPanelAlignment;
// One key in bf16, or two in FP8. The extra chunk spreads neighbouring keys over the banks, and holds scales.
constexpr int kStagedKeyBytes = kMaxIndexWidth * sizeof(Bf16) + 16;
constexpr int kKeysOffset = kBuffers * kBufferBytes + kPanelAlignment;  // Past the ring and its barriers.
constexpr int kSharedBytes = kPanelAlignment + kKeysOffset + kIndexTileKeys * kStagedKeyBytes;

template <typename T>
__device__ T ReadShared(uint32_t address) {
  return *static_cast<const T*>(__cvta_shared_to_generic(address));
}

// A warp's walk through its block's items.
class Items {
 public:
  __device__ explicit Items(const IndexPlan& plan) : plan_(plan), item_(blockIdx.x) { Find(); }

  __device__ bool done() const { return run_ == plan_.num_runs; }
  __device__ const IndexRun& run() const { return plan_.runs[run_]; }

  __device__ void Advance() {
    item_ += gridDim.x;
    Find();
  }

  int first_key = 0;  // Of the item's tile.

 private:
  __device__ void Find() {
    for (int passed = kWarpSize; passed == kWarpSize; run_ += passed) {
      const int run = run_ + Lane();
      passed = __popc(__ballot_sync(kAllLanes, run < plan_.num_runs && plan_.runs[run].end_item <= item_));
    }
    if (!done())
      first_key = (BlocksFor(run().keys, kIndexTileKeys) - (run().end_item - item_)) * kIndexTileKeys;
  }

  const IndexPlan& plan_;
  int item_;
  int run_ = 0;
};

// A warp's 32 keys of a tile: 16 for each of two products.
template <bool kIsFp8>
class WarpKeys {
 public:
  static constexpr int kStages = kIsFp8 ? 2 : 1;

  // Of the key whose score this lane ends up with.
  static __device__ int OwnKey() { return threadIdx.x - Lane() + Lane() % 4 * 8 + Lane() / 4; }

  // Of this lane's key in the item. The last key stands in for those after it.
  static __device__ CachedRow Find(const RowCache& cache, const Items& items) {
    const int key = min(items.first_key + static_cast<int>(threadIdx.x), items.run().keys - 1);
    return CachedRow::Find(cache, items.run().table, key);
  }

  // Zeros fill the columns beyond a key's width.
  static __device__ void Fetch(const RowCache& cache, CachedRow own, int stage) {
    constexpr int kValueBytes = kIsFp8 ? sizeof(Fp8) : sizeof(Bf16);
    constexpr int kChunks = kMaxIndexWidth * kValueBytes / 16;
    const int byte = Lane() % kChunks * 16;
    const bool exists = byte < cache.width * kValueBytes;
#pragma unroll 8
    for (int i = 0; i < kWarpSize; i += kWarpSize / kChunks) {
      const int row = i + Lane() / kChunks;
      const auto* start = reinterpret_cast<const std::byte*>(
          __shfl_sync(kAllLanes, reinterpret_cast<uintptr_t>(own.start), row));
      CopyOrZero(Staged(row) + stage * kMaxIndexWidth + byte, start + (exists ? byte : 0), exists,
                 CachePolicy::Normal());
    }
    if (kIsFp8) CopyWord(Staged(Lane()) + kScaleOffset + 4 * stage, own.scales);
  }

  // Takes what Fetch brought, which may then fill `stage` again.
  __device__ explicit WarpKeys(int stage) {
    WaitForCopyGroups<kStages - 1>();
    __syncwarp();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t address = Staged(16 * half + Lane() % 16) + stage * kMaxIndexWidth + Lane() / 16 * 16;
#pragma unroll
      for (int step = 0; step < kSteps; step += kIsFp8 ? 2 : 1) {
        if constexpr (kIsFp8) {
          uint32_t codes[4];
          LoadMatrices(codes, address + 16 * step);
          Widen({codes[0], codes[1]}, values_[half][step]);
          Widen({codes[2], codes[3]}, values_[half][step + 1]);
        } else {
          LoadMatrices(values_[half][step], address + 32 * step);
        }
      }
    }
    if (kIsFp8) scale_ = ReadShared<float>(Staged(OwnKey() % kWarpSize) + kScaleOffset + 4 * stage);
    __syncwarp();
  }

  // Of OwnKey, for the IndexQuery at `query`. A scale is positive, so it can come last.
  __device__ float Score(uint32_t query) const {
    float sums[2][kMaxIndexHeads / 8][4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      OpenProductGroup();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const int byte = step / 4 * kMaxIndexHeads * kPanelRowBytes + step % 4 * 32;
        StartProduct<Along::kRows>(sums[half], values_[half][step], PanelOperand{query}.Descriptor(byte),
                                   step > 0);
      }
      CloseProductGroup();
    }
    const uint32_t weights = query + offsetof(IndexQuery, weights) + Lane() % 4 * kMaxIndexHeads;
    WaitForProducts<1>(sums[0]);
    const float first = WeighHeads(sums[0], weights);
    WaitForProducts<0>(sums[1]);
    return AddAcrossLanes(first, WeighHeads(sums[1], weights), 2) * scale_;
  }

 private:
  static constexpr int kScaleOffset = kStagedKeyBytes - 16;

  static __device__ uint32_t Staged(int key) {
    return AlignedShared(kKeysOffset) + (threadIdx.x - Lane() + key) * kStagedKeyBytes;
  }

  // From four codes of a key, and four of the key eight further on.
  static __device__ void Widen(uint2 codes, uint32_t (&values)[4]) {
    const uint4 wide = WidenFp8(codes);
    values[0] = wide.x;
    values[1] = wide.z;
    values[2] = wide.y;
    values[3] = wide.w;
  }

  // Of two lanes `distance` apart, the lower gets the sum of their `low`, and the higher that of their
  // `high`.
  static __device__ float AddAcrossLanes(float low, float high, int distance) {
    const bool is_high = (Lane() & distance) != 0;
    return (is_high ? high : low) + __shfl_xor_sync(kAllLanes, is_high ? low : high, distance);
  }

  // Over the heads of two neighbouring lanes, for the upper key in the even one and the lower in the odd one.
  static __device__ float WeighHeads(const float (&sums)[kMaxIndexHeads / 8][4], uint32_t weights) {
    float totals[4] = {};
#pragma unroll
    for (int i = 0; i < kMaxIndexHeads / 16; ++i) {
      const float4 four = ReadShared<float4>(weights + 16 * i);
      const float of_head[2][2] = {{four.x, four.y}, {four.z, four.w}};
#pragma unroll
      for (int j = 0; j < 8; ++j)
        totals[j % 4] = fmaf(fmaxf(sums[2 * i + j / 4][j % 4], 0), of_head[j / 4][j % 2], totals[j % 4]);
    }
    return AddAcrossLanes(totals[0] + totals[1], totals[2] + totals[3], 1);
  }

  uint32_t values_[2][kSteps][4];
  float scale_ = 1;
};

template <bool kIsFp8>
__device__ void ScoreItems(const IndexScoresParams& params, StageRing ring) {
  using Keys = WarpKeys<kIsFp8>;
  Items items(*params.plan);
  if (items.done()) return;
  Keys::Fetch(params.keys, Keys::Find(params.keys, items), 0);
  CloseCopyGroup();
  for (int stage = 0; !items.done(); stage = (stage + 1) % Keys::kStages) {
    const int key = items.first_key + Keys::OwnKey();
    int rows = items.run().rows;
    items.Advance();
    const CachedRow next = items.done() ? CachedRow{} : Keys::Find(params.keys, items);
    const auto fetch_next = [&] {
      if (!items.done()) Keys::Fetch(params.keys, next, (stage + 1) % Keys::kStages);
      CloseCopyGroup();
    };
    if (Keys::kStages > 1) fetch_next();
    const Keys keys(stage);
    if (Keys::kStages == 1) fetch_next();
    for (; rows > 0; --rows) {
      ring.WaitUntilFull();
      const float score = keys.Score(ring.buffer());
      const auto places = ReadShared<ScoredPlaces>(ring.buffer() + offsetof(IndexQuery, places));
      float* const scores = ReadShared<float*>(ring.buffer() + offsetof(IndexQuery, scores));
      // Every lane has read the buffer itself, so every lane releases it.
      ring.emptied().Arrive();
      ring.Advance();
      if (static_cast<unsigned>(key - places.first) < places.count)
        __stcg(scores + key - places.first, score);
    }
  }
}

__device__ void FetchQueries(const IndexScoresParams& params, StageRing ring) {
  for (Items items(*params.plan); !items.done(); items.Advance()) {
    const IndexQuery* query = params.queries + items.run().first_row;
    for (int rows = items.run().rows; Lane() == 0 && rows > 0; --rows, ring.Advance()) {
      ring.WaitUntilEmpty();
      ring.filled().ArriveAndExpect(sizeof(IndexQuery));
      CopyRun(ring.buffer(), query++, sizeof(IndexQuery), ring.filled(), CachePolicy::Normal());
    }
  }
}

template <bool kIsFp8>
__global__ void __launch_bounds__(kThreads, 1) IndexScores(const __grid_constant__ IndexScoresParams params) {
  if constexpr (kCompilingForHopper) {
    const StageRing ring(kBuffers, kBufferBytes);
    if (threadIdx.x == kIndexTileKeys) {
      StageRing each = ring;
      for (int i = 0; i < kBuffers; ++i, each.Advance()) {
        each.filled().Initialise(1);
        each.emptied().Initialise(kIndexTileKeys);
      }
      ShowWritesToEngines();
    }
    __syncthreads();
    WaitForEarlierKernels();
    LetNextKernelStart();
    const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
    if (warp < kIndexTileKeys / kWarpSize) {
      TakeRegisters<160>();
      ScoreItems<kIsFp8>(params, ring);
    } else {
      GiveUpRegisters<32>();
      if (warp == kIndexTileKeys / kWarpSize) FetchQueries(params, ring);
    }
  }
}

}  // namespace

cudaError_t LaunchIndexScores(const IndexScoresParams& params, Stream stream) {
  const LaunchShape shape{dim3(std::min(params.max_items, stream.multiprocessors)), kThreads, kSharedBytes};
  return Launch(params.keys.codes > 0 ? IndexScores<true> : IndexScores<false>, shape, params, stream);
}

}  // namespace baton::cuda
