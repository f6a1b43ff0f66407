// Prefill attention for sm_90a. One block stays on each multiprocessor and takes job after job. In it, one
// warpgroup fetches, and two compute 64 queries each.
#include <algorithm>
#include <climits>
#include <numeric>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_tiles.cuh"
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/prefill_softmax.cuh"
#include "kernels/cuda/tensor_map.h"

namespace baton::cuda {
namespace {

constexpr int kKeys = 128;  // In a tile.
constexpr int kStages = 2;
constexpr int kTeams = 2;  // The warpgroups that compute.
constexpr int kTeamQueries = 64;
constexpr int kThreads = (1 + kTeams) * kWarpgroupThreads;
constexpr int kPanelBytes = kKeys * kPanelRowBytes;

struct HopperParams {
  CUtensorMap cache;  // The pool as rows of one head, from this layer's first.
  PrefillAttentionParams prefill;
  int box_rows = 0;  // Divides both a tile and a block.
};

// One group and one KV head.
struct Job {
  QueryGroup group;
  int kv_head;
  int first_key;
  int end_key;
  int first_tile;
  int end_tile;
};

// Jobs come longest first, and are dealt to the blocks forwards and backwards in turn.
template <typename Visit>
__device__ void ForEachJob(const PrefillAttentionParams& params, Visit visit) {
  const HeadShape& heads = params.attention.heads;
  for (int round = 0;; ++round) {
    const int index = round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    if (index >= params.num_groups * heads.num_kv_heads) return;
    const QueryGroup group = params.groups[index / heads.num_kv_heads];
    const int first_key = group.FirstKey(heads.heads_per_kv(), params.attention.window);
    const int end_key = group.EndKey(heads.heads_per_kv());
    visit(Job{group, index % heads.num_kv_heads, first_key, end_key, first_key / kKeys,
              BlocksFor(end_key, kKeys)});
  }
}

// One use of a ring of buffers in shared memory, by its writer or by a reader. Each keeps its own count.
template <int kBuffers, int kBufferBytes>
class Ring {
 public:
  static constexpr int kBytes = kBuffers * kBufferBytes;
  static constexpr int kBarrierBytes = 2 * kBuffers * Barrier::kBytes;

  __device__ Ring(uint32_t buffers, uint32_t barriers) : buffers_(buffers), barriers_(barriers) {}

  __device__ void Initialise(int writing_threads, int reading_warps) {
    for (; uses_ < kBuffers; ++uses_) {
      filled().Initialise(writing_threads);
      emptied().Initialise(reading_warps);
    }
  }

  __device__ uint32_t buffer() const { return buffers_ + uses_ % kBuffers * kBufferBytes; }
  __device__ Barrier filled() const { return {barriers_ + uses_ % kBuffers * 2 * Barrier::kBytes}; }

  __device__ void WaitUntilEmpty() const { emptied().Wait(uses_ / kBuffers + 1); }
  __device__ void FinishWriting() { ++uses_; }

  __device__ void WaitUntilFull() const { filled().Wait(uses_ / kBuffers); }
  __device__ void FinishReading() {
    __syncwarp();
    if (Lane() == 0) emptied().Arrive();
    ++uses_;
  }

 private:
  __device__ Barrier emptied() const { return {filled().address + Barrier::kBytes}; }

  uint32_t buffers_;
  uint32_t barriers_;
  unsigned uses_ = 0;
};

enum Side : uint8_t { kKeySide, kValueSide };

template <int kHeadDim>
struct Shared {
  static constexpr int kTileBytes = kHeadDim / kPanelColumns * kPanelBytes;
  using Tiles = Ring<kStages, kTileBytes>;
  using Queries = Ring<1, kTeamQueries * SharedRows<kHeadDim>::kRowBytes>;

  static constexpr int kQueriesAt = 2 * Tiles::kBytes;
  static constexpr int kTileBarriersAt = kQueriesAt + kTeams * Queries::kBytes;
  static constexpr int kQueryBarriersAt = kTileBarriersAt + 2 * Tiles::kBarrierBytes;
  static constexpr int kEdgeBarrierAt = kQueryBarriersAt + kTeams * Queries::kBarrierBytes;
  static constexpr int kBytes = kPanelAlignment + kEdgeBarrierAt + Barrier::kBytes;

  static __device__ uint32_t At(int offset) {
    return (SharedBase() + kPanelAlignment - 1) / kPanelAlignment * kPanelAlignment + offset;
  }
  static __device__ Tiles tiles(Side side) {
    return {At(side * Tiles::kBytes), At(kTileBarriersAt + side * Tiles::kBarrierBytes)};
  }
  static __device__ Queries queries(int team) {
    return {At(kQueriesAt + team * Queries::kBytes), At(kQueryBarriersAt + team * Queries::kBarrierBytes)};
  }
  static __device__ Barrier edge() { return {At(kEdgeBarrierAt)}; }

  static __device__ void Initialise() {
    for (const Side side : {kKeySide, kValueSide}) tiles(side).Initialise(1, kTeams * 4);
    for (int team = 0; team < kTeams; ++team) queries(team).Initialise(kWarpSize, 4);
    edge().Initialise(1);
    ShowWritesToEngines();
  }
};

// The matrix row of this lane's box of `tile`, or one outside the matrix if the job sees none of it.
template <int kHeadDim>
__device__ int RowOfBox(const HopperParams& params, const Job& job, Side side, int tile) {
  const AttentionParams& attention = params.prefill.attention;
  const LayerCache& cache = attention.cache;
  const int position = tile * kKeys + Lane() * params.box_rows;
  if (position >= job.end_key || position + params.box_rows <= job.first_key) return -kKeys;
  const int block = attention.block_tables->data[job.group.table_start + position / cache.tokens_per_block];
  return block * static_cast<int>(cache.block_stride / kHeadDim) +
         job.kv_head * static_cast<int>(cache.head_stride / kHeadDim) + side * cache.tokens_per_block +
         position % cache.tokens_per_block;
}

// Values outside the job's keys may be NaN, which a weight of 0 would not remove.
template <int kHeadDim>
__device__ void ZeroUnseenRows(uint32_t buffer, const Job& job, int tile) {
  constexpr int kChunks = kPanelColumns / kChunkValues;
  for (int row = Lane() / kChunks; row < kKeys; row += kWarpSize / kChunks) {
    if (const int key = tile * kKeys + row; key >= job.first_key && key < job.end_key) continue;
#pragma unroll
    for (int panel = 0; panel < kHeadDim / kPanelColumns; ++panel) {
      StoreZeroChunk(buffer + panel * kPanelBytes + row * kPanelRowBytes + Lane() % kChunks * 16);
    }
  }
  ShowWritesToEngines();
  __syncwarp();
}

// One warp's work.
template <int kHeadDim>
__device__ void FetchTiles(const HopperParams& params, Side side) {
  auto ring = Shared<kHeadDim>::tiles(side);
  const bool has_box = Lane() * params.box_rows < kKeys;
  int edges = 0;
  ForEachJob(params.prefill, [&](const Job& job) {
    for (int tile = job.first_tile; tile < job.end_tile; ++tile) {
      const int row = has_box ? RowOfBox<kHeadDim>(params, job, side, tile) : 0;
      const bool is_edge =
          side == kValueSide && (tile * kKeys < job.first_key || (tile + 1) * kKeys > job.end_key);
      const Barrier landed = is_edge ? Shared<kHeadDim>::edge() : ring.filled();
      ring.WaitUntilEmpty();
      if (Lane() == 0) landed.ArriveAndExpect(Shared<kHeadDim>::kTileBytes);
      __syncwarp();
#pragma unroll
      for (int panel = 0; panel < kHeadDim / kPanelColumns; ++panel) {
        const uint32_t box = ring.buffer() + panel * kPanelBytes + Lane() * params.box_rows * kPanelRowBytes;
        if (has_box) CopyBox(box, params.cache, row, panel * kPanelColumns, landed);
      }
      if (is_edge) {
        landed.Wait(edges++);
        ZeroUnseenRows<kHeadDim>(ring.buffer(), job, tile);
        if (Lane() == 0) ring.filled().Arrive();
      }
      __syncwarp();
      ring.FinishWriting();
    }
  });
}

// One warp's work.
template <int kHeadDim>
__device__ void FetchQueries(const PrefillAttentionParams& params, int team) {
  using Rows = SharedRows<kHeadDim>;
  const HeadShape& heads = params.attention.heads;
  auto ring = Shared<kHeadDim>::queries(team);
  ForEachJob(params, [&](const Job& job) {
    ring.WaitUntilEmpty();
#pragma unroll 1
    for (int row = Lane(); row < kTeamQueries; row += kWarpSize) {
      const int query = team * kTeamQueries + row;
      const bool exists = query < job.group.num_queries;
      const Bf16* source = params.attention.qkv +
                           QueryOffset(heads, job.group, job.kv_head, exists ? query : 0, heads.qkv_width());
#pragma unroll 4
      for (int chunk = 0; chunk < Rows::kChunks; ++chunk) {
        CopyOrZero(ring.buffer() + Rows::Offset(row, chunk), source + chunk * kChunkValues, exists,
                   CachePolicy::EvictFirst());
      }
    }
    CloseCopyGroup();
    WaitForCopyGroups<0>();
    ring.filled().Arrive();
    ring.FinishWriting();
  });
}

// One computing warpgroup.
template <int kHeadDim>
class Team {
  using Softmax = RunningSoftmax<kKeys>;
  using Sums = float[kHeadDim / 8][4];

 public:
  __device__ explicit Team(int index) : index_(index), query_ring_(Shared<kHeadDim>::queries(index)) {}

  // A tile's scores are computed beside the previous tile's values.
  __device__ void Run(const AttentionParams& params, const Job& job) {
    Softmax softmax(params, job.group, index_ * kTeamQueries + FirstRowOfWarp());
    Softmax::Scores scores;
    Sums sums = {};
    LoadQueries();
    StartScores(scores);
    WaitForProducts<0>(scores);
    keys_.FinishReading();
    softmax.Weigh(job.first_tile, scores);
    KeepWeights(scores);

    for (int tile = job.first_tile + 1; tile < job.end_tile; ++tile) {
      StartScores(scores);
      StartValues(sums);
      WaitForProducts<1>(scores);
      keys_.FinishReading();
      softmax.Weigh(tile, scores);
      // This wait is long over. Its branch keeps ptxas from moving the next one up, before the softmax.
      Pin(scores);
      values_.WaitUntilFull();
      WaitForProducts<0>(sums);
      values_.FinishReading();
      KeepWeights(scores);
      softmax.Shrink(sums);
    }

    StartValues(sums);
    WaitForProducts<0>(sums);
    values_.FinishReading();
    softmax.Write(sums, job.kv_head);
  }

 private:
  static __device__ int FirstRowOfWarp() { return threadIdx.x % kWarpgroupThreads / kWarpSize * 16; }

  __device__ void LoadQueries() {
    using Rows = SharedRows<kHeadDim>;
    const uint32_t offset = Rows::Offset(FirstRowOfWarp() + Lane() % 16, Lane() / 16);
    query_ring_.WaitUntilFull();
#pragma unroll
    for (int step = 0; step < kHeadDim / 16; ++step) {
      LoadMatrices(queries_[step], query_ring_.buffer() + Rows::Move(offset, 0, 2 * step));
    }
    query_ring_.FinishReading();
  }

  __device__ void StartScores(Softmax::Scores& scores) const {
    const PanelOperand keys{keys_.buffer(), kPanelBytes};
    keys_.WaitUntilFull();
    OpenProductGroup();
#pragma unroll
    for (int column = 0; column < kHeadDim; column += 16) {
      const int offset = column / kPanelColumns * kPanelBytes + column % kPanelColumns * sizeof(Bf16);
      StartProduct<Along::kRows>(scores, queries_[column / 16], keys.Descriptor(offset), column > 0);
    }
    CloseProductGroup();
  }

  __device__ void KeepWeights(const Softmax::Scores& weights) {
#pragma unroll
    for (int step = 0; step < kKeys / 16; ++step) Softmax::Pack(weights, step, weights_[step]);
  }

  __device__ void StartValues(Sums& sums) const {
    const PanelOperand values{values_.buffer(), kPanelBytes};
    values_.WaitUntilFull();
    Pin(sums);
    OpenProductGroup();
#pragma unroll
    for (int key = 0; key < kKeys; key += 16) {
      StartProduct<Along::kColumns>(sums, weights_[key / 16], values.Descriptor(key * kPanelRowBytes), true);
    }
    CloseProductGroup();
  }

  int index_;
  typename Shared<kHeadDim>::Queries query_ring_;
  typename Shared<kHeadDim>::Tiles keys_ = Shared<kHeadDim>::tiles(kKeySide);
  typename Shared<kHeadDim>::Tiles values_ = Shared<kHeadDim>::tiles(kValueSide);
  uint32_t queries_[kHeadDim / 16][4];
  uint32_t weights_[kKeys / 16][4];
};

template <int kHeadDim>
__device__ void RunBlock(const HopperParams& params) {
  static_assert(PrefillGroupQueries(kHeadDim) == kTeams * kTeamQueries);
  if (threadIdx.x == 0) Shared<kHeadDim>::Initialise();
  __syncthreads();
  WaitForEarlierKernels();
  // The shuffle tells the compiler that a warp never diverges here.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);
  if (warp < 4) {
    GiveUpRegisters<40>();
    if (warp < 2) {
      FetchTiles<kHeadDim>(params, static_cast<Side>(warp));
    } else {
      FetchQueries<kHeadDim>(params.prefill, warp - 2);
    }
  } else {
    TakeRegisters<232>();
    Team<kHeadDim> team(warp / 4 - 1);
    ForEachJob(params.prefill, [&](const Job& job) { team.Run(params.prefill.attention, job); });
  }
}

template <int kHeadDim>
__global__ void __launch_bounds__(kThreads, 1)
    HopperPrefillAttention(const __grid_constant__ HopperParams params) {
  if constexpr (kCompilingForHopper) RunBlock<kHeadDim>(params);
}

template <int kHeadDim>
cudaError_t LaunchFor(const PrefillAttentionParams& prefill, Stream stream) {
  const LayerCache& cache = prefill.attention.cache;
  HopperParams params{.prefill = prefill, .box_rows = std::gcd(kKeys, cache.tokens_per_block)};
  if (const cudaError_t error = MapMatrix(cache.data, INT_MAX, kHeadDim, params.box_rows, &params.cache)) {
    return error;
  }
  const int blocks =
      std::min(stream.multiprocessors, prefill.num_groups * prefill.attention.heads.num_kv_heads);
  return Launch(HopperPrefillAttention<kHeadDim>, {dim3(blocks), kThreads, Shared<kHeadDim>::kBytes}, params,
                stream);
}

}  // namespace

cudaError_t LaunchPrefillAttention(const PrefillAttentionParams& params, Stream stream) {
  const int head_dim = params.attention.heads.head_dim;
  if (stream.is_hopper && head_dim == 64) return LaunchFor<64>(params, stream);
  if (stream.is_hopper && head_dim == 128) return LaunchFor<128>(params, stream);
  return LaunchPortablePrefillAttention(params, stream);
}

}  // namespace baton::cuda
