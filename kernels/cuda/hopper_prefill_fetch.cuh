// What the fetching warpgroup of hopper_prefill_attention.cu does, and the shared memory that it fills.
#pragma once

#include <cstdint>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_tiles.cuh"
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/ring.cuh"
#include "kernels/cuda/staged_tokens.cuh"

namespace baton::cuda::hopper_prefill {

inline constexpr int kKeys = 128;  // In a tile.
inline constexpr int kStages = 2;
inline constexpr int kTeams = 2;  // The warpgroups that compute.
inline constexpr int kTeamQueries = 64;
inline constexpr int kThreads = (1 + kTeams) * kWarpgroupThreads;
inline constexpr int kPanelBytes = kKeys * kPanelRowBytes;

struct HopperParams {
  CUtensorMap cache;  // A bf16 pool as rows of one head, from this layer's first.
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

enum Side : uint8_t { kKeySide, kValueSide };

// The layout of shared memory.
template <int kHeadDim>
struct Shared {
  static constexpr int kTileBytes = kHeadDim / kPanelColumns * kPanelBytes;
  static constexpr int kQueryBytes = kTeamQueries * SharedRows<kHeadDim>::kRowBytes;
  using Tiles = Ring<kStages>;
  using Queries = Ring<1>;

  static constexpr int kQueriesAt = 2 * kStages * kTileBytes;
  static constexpr int kTileBarriersAt = kQueriesAt + kTeams * kQueryBytes;
  static constexpr int kQueryBarriersAt = kTileBarriersAt + 2 * Tiles::kBarrierBytes;
  static constexpr int kEdgeBarrierAt = kQueryBarriersAt + kTeams * Queries::kBarrierBytes;
  static constexpr int kStagingAt = kTileBarriersAt + kPanelAlignment;

  static int Bytes(bool is_quantized) {
    return kPanelAlignment + kStagingAt + (is_quantized ? kTileBytes : 0);
  }

  static __device__ Tiles tiles(Side side) {
    return {AlignedShared(side * kStages * kTileBytes), kTileBytes,
            AlignedShared(kTileBarriersAt + side * Tiles::kBarrierBytes)};
  }
  static __device__ Queries queries(int team) {
    return {AlignedShared(kQueriesAt + team * kQueryBytes), kQueryBytes,
            AlignedShared(kQueryBarriersAt + team * Queries::kBarrierBytes)};
  }
  static __device__ Barrier edge() { return {AlignedShared(kEdgeBarrierAt)}; }

  // One warp fetches each ring of a bf16 cache. All four share each of a quantised one.
  static __device__ void Initialise(bool is_quantized) {
    edge().Initialise(1);
    for (const Side side : {kKeySide, kValueSide}) tiles(side).Initialise(is_quantized ? 4 : 1, kTeams * 4);
    for (int team = 0; team < kTeams; ++team)
      queries(team).Initialise(is_quantized ? kTeamQueries : kWarpSize, 4);
  }
};

// With the pool as rows of one head, where the keys from `position` start. If the job sees none of those
// `count`, a place where keys and values alike lie outside the pool.
template <int kHeadDim>
__device__ int RowOfKeys(const AttentionParams& params, const Job& job, int position, int count) {
  const LayerCache& cache = params.cache;
  if (position >= job.end_key || position + count <= job.first_key) return -kKeys - cache.tokens_per_block;
  const int block = params.block_tables->data[job.group.table_start + position / cache.tokens_per_block];
  return block * static_cast<int>(cache.block_stride / kHeadDim) +
         job.kv_head * static_cast<int>(cache.head_stride / kHeadDim) + position % cache.tokens_per_block;
}

// Values outside the job's keys may be NaN, which a weight of 0 would not remove.
template <int kHeadDim>
__device__ void ZeroUnseenRows(uint32_t buffer, const Job& job, int tile) {
  constexpr int kChunks = kPanelColumns / kChunkValues;
  for (int row = Lane() / kChunks; row < kKeys; row += kWarpSize / kChunks) {
    if (const int key = tile * kKeys + row; key >= job.first_key && key < job.end_key) continue;
#pragma unroll
    for (int panel = 0; panel < kHeadDim / kPanelColumns; ++panel) {
      StoreSharedChunk(buffer + panel * kPanelBytes + row * kPanelRowBytes + Lane() % kChunks * 16, {});
    }
  }
  ShowWritesToEngines();
  __syncwarp();
}

// One warp's work.
template <int kHeadDim>
__device__ void FetchTiles(const HopperParams& params, Side side) {
  const AttentionParams& attention = params.prefill.attention;
  auto ring = Shared<kHeadDim>::tiles(side);
  const bool has_box = Lane() * params.box_rows < kKeys;
  int edges = 0;
  ForEachJob(params.prefill, [&](const Job& job) {
    for (int tile = job.first_tile; tile < job.end_tile; ++tile) {
      const int position = tile * kKeys + (has_box ? Lane() * params.box_rows : 0);
      const int row = RowOfKeys<kHeadDim>(attention, job, position, params.box_rows) +
                      side * attention.cache.tokens_per_block;
      const bool is_edge =
          side == kValueSide && (tile * kKeys < job.first_key || (tile + 1) * kKeys > job.end_key);
      const Barrier landed = is_edge ? Shared<kHeadDim>::edge() : ring.filled();
      ring.WaitUntilEmpty();
      if (Lane() == 0) landed.ArriveAndExpect(Shared<kHeadDim>::kTileBytes);
      __syncwarp();
#pragma unroll
      for (int panel = 0; panel < kHeadDim / kPanelColumns; ++panel) {
        const uint32_t box = ring.buffer() + panel * kPanelBytes + Lane() * params.box_rows * kPanelRowBytes;
        if (has_box) CopyBox(box, params.cache, row, panel * kPanelRowBytes, landed, CachePolicy::Normal());
      }
      if (is_edge) {
        landed.Wait(edges++);
        ZeroUnseenRows<kHeadDim>(ring.buffer(), job, tile);
        if (Lane() == 0) ring.filled().Arrive();
      }
      __syncwarp();
      ring.Advance();
    }
  });
}

// Starts copying one of a team's queries.
template <int kHeadDim>
__device__ void FetchQuery(const AttentionParams& params, const Job& job, int query, uint32_t buffer) {
  using Rows = SharedRows<kHeadDim>;
  const bool exists = query < job.group.num_queries;
  const Bf16* source = params.qkv + QueryOffset(params.heads, job.group, job.kv_head, exists ? query : 0,
                                                params.heads.qkv_width());
#pragma unroll 4
  for (int chunk = 0; chunk < Rows::kChunks; ++chunk) {
    CopyOrZero(buffer + Rows::Offset(query % kTeamQueries, chunk), source + chunk * kChunkValues, exists,
               CachePolicy::EvictFirst());
  }
}

// One warp's work.
template <int kHeadDim>
__device__ void FetchQueries(const PrefillAttentionParams& params, int team) {
  auto ring = Shared<kHeadDim>::queries(team);
  ForEachJob(params, [&](const Job& job) {
    ring.WaitUntilEmpty();
#pragma unroll 1
    for (int row = Lane(); row < kTeamQueries; row += kWarpSize) {
      FetchQuery<kHeadDim>(params.attention, job, team * kTeamQueries + row, ring.buffer());
    }
    CloseCopyGroup();
    WaitForCopyGroups<0>();
    ring.filled().Arrive();
    ring.Advance();
  });
}

// One warp's share of all fetching from a quantised cache: 32 queries, and 32 tokens of every tile.
template <int kHeadDim, KvFormat kFormat>
class WideningFetcher {
  using Staged = StagedTokens<kHeadDim>;
  using Tiles = typename Shared<kHeadDim>::Tiles;
  static constexpr int kRuns = kWarpSize / kBlockTokenMultiple;

 public:
  __device__ WideningFetcher(const AttentionParams& params, int warp)
      : params_(params), warp_(warp), queries_(Shared<kHeadDim>::queries(warp / 2)) {}

  __device__ void Run(const Job& job) {
    queries_.WaitUntilEmpty();
    FetchQuery<kHeadDim>(params_, job, threadIdx.x, queries_.buffer());
    int row = RowOfRun(job, job.first_tile);
    Fetch(kKeySide, row);
    Fetch(kValueSide, row);
    WaitForCopyGroups<1>();
    queries_.filled().Arrive();
    queries_.Advance();
    for (int tile = job.first_tile; tile < job.end_tile; ++tile) {
      row = RowOfRun(job, tile + 1);
      Deliver(kKeySide, keys_);
      Fetch(kKeySide, row);
      Deliver(kValueSide, values_);
      Fetch(kValueSide, row);
    }
    WaitForCopyGroups<0>();
  }

 private:
  // Lane i gets that of run i.
  __device__ int RowOfRun(const Job& job, int tile) const {
    const int position = tile * kKeys + warp_ * kWarpSize + Lane() % kRuns * kBlockTokenMultiple;
    return RowOfKeys<kHeadDim>(params_, job, position, kBlockTokenMultiple);
  }

  __device__ uint32_t StagingOf(Side side, int run) const {
    return AlignedShared(Shared<kHeadDim>::kStagingAt + ((side * 4 + warp_) * kRuns + run) * Staged::kBytes);
  }

  __device__ void Fetch(Side side, int rows) const {
    const LayerCache& cache = params_.cache;
    const int row_bytes = LayerCache{.format = kFormat}.BytesOf(kHeadDim);
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const int row = __shfl_sync(kAllLanes, rows, run);
      const int64_t offset = int64_t{max(row, 0) + side * cache.tokens_per_block} * row_bytes;
      Staged::Fetch(StagingOf(side, run), cache.At(0) + offset,
                    row >= 0 ? kBlockTokenMultiple * row_bytes : 0, CachePolicy::Normal());
    }
    CloseCopyGroup();
  }

  __device__ void Deliver(Side side, Tiles& ring) const {
    using Panel = SharedRows<kPanelColumns>;
    WaitForCopyGroups<1>();
    ring.WaitUntilEmpty();
#pragma unroll 1
    for (int run = 0; run < kRuns; ++run) {
      const uint32_t target =
          ring.buffer() + (warp_ * kWarpSize + run * kBlockTokenMultiple) * kPanelRowBytes;
      Staged::template Widen<kFormat, kFormat == KvFormat::kFp8 ? Staged::kEach : 2>(
          StagingOf(side, run), kHeadDim, [&](unsigned row, unsigned chunk) {
            return target + chunk / Panel::kChunks * kPanelBytes + Panel::Offset(row, chunk % Panel::kChunks);
          });
    }
    ShowWritesToEngines();
    __syncwarp();
    if (Lane() == 0) ring.filled().Arrive();
    ring.Advance();
  }

  const AttentionParams& params_;
  int warp_;
  typename Shared<kHeadDim>::Queries queries_;
  Tiles keys_ = Shared<kHeadDim>::tiles(kKeySide);
  Tiles values_ = Shared<kHeadDim>::tiles(kValueSide);
};

template <int kHeadDim, KvFormat kFormat>
__device__ void FetchAndWiden(const PrefillAttentionParams& params, int warp) {
  WideningFetcher<kHeadDim, kFormat> fetcher(params.attention, warp);
  ForEachJob(params, [&](const Job& job) { fetcher.Run(job); });
}

}  // namespace baton::cuda::hopper_prefill
