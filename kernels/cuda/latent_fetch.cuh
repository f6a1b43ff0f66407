// What the fetching warpgroup of latent_hopper.cu does.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/latent_tasks.cuh"
#include "kernels/cuda/latent_tile.cuh"

namespace baton::cuda::latent {

inline constexpr int kWidth = 576;
inline constexpr int kPanels = kWidth / kPanelColumns;
inline constexpr int kQueryBoxRows = 16;
using Memory = Shared<kWidth>;
inline constexpr int kSharedBytes = kPanelAlignment + Memory::kEnd + Barrier::kBytes;

struct HopperParams {
  CUtensorMap queries;
  CUtensorMap cache;  // If it is in bf16.
  Work work;
  int box_rows = 0;  // Of the cache. Divides both a tile and a block.
};

// Where a tile that ends early lands, before it is cleaned.
__device__ inline Barrier EdgeBarrier() { return {AlignedShared(Memory::kEnd)}; }

// One warp's work. The rows beyond the group's are left as they are, since no other row depends on them.
__device__ inline void FetchQueries(const HopperParams& params, const QueryGroup& group, Ring<1>& ring) {
  constexpr int kBoxBytes = kQueryBoxRows * kPanelRowBytes;
  const int boxes = BlocksFor(group.num_queries, kQueryBoxRows) * kPanels;
  WaitForEarlierKernels();
  ring.WaitUntilEmpty();
  if (Lane() == 0) ring.filled().ArriveAndExpect(boxes * kBoxBytes);
  __syncwarp();
  for (int box = Lane(); box < boxes; box += kWarpSize) {
    CopyBox(ring.buffer() + box % kPanels * kPanelBytes + box / kPanels * kBoxBytes, params.queries,
            params.work.FirstQueryRow(group) + box / kPanels * kQueryBoxRows, box % kPanels * kPanelRowBytes,
            ring.filled(), CachePolicy::EvictFirst());
  }
  ring.Advance();
}

// Asks the L2 cache for kBlockTokenMultiple rows.
__device__ inline void PrefetchRows(const Fp8* rows) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(rows), "n"(kBlockTokenMultiple * kWidth));
}

// Values past the group's keys may be NaN, which a weight of 0 would not remove.
__device__ inline void ZeroValuesFrom(uint32_t buffer, int first_row) {
  constexpr int kChunks = kPanelColumns / kChunkValues;
  for (int i = first_row * kChunks + Lane(); i < kRows * kChunks; i += kWarpSize) {
#pragma unroll
    for (int panel = 0; panel < kValueWidth / kPanelColumns; ++panel) {
      StoreSharedChunk(buffer + panel * kPanelBytes + i * sizeof(uint4), {});
    }
  }
  ShowWritesToEngines();
  __syncwarp();
}

// One warp's work.
__device__ inline void FetchBf16Tiles(const HopperParams& params) {
  const Work& work = params.work;
  const CachePolicy policy = work.is_decode() ? CachePolicy::EvictFirst() : CachePolicy::Normal();
  auto ring = Memory::tiles();
  const int first_row = Lane() * params.box_rows;
  int edges = 0;
  work.ForEachTask([&](const DecodeTask& task) {
    for (int tile = task.first_tile; tile < task.end_tile; ++tile) {
      const int keys = min(work.EndKey(task.group) - tile * kRows, kRows);
      const int row = first_row < keys ? work.CacheRow(task.group, tile * kRows + first_row) : 0;
      const Barrier landed = keys < kRows ? EdgeBarrier() : ring.filled();
      if (tile == task.first_tile) WaitForEarlierKernels();
      ring.WaitUntilEmpty();
      if (Lane() == 0) {
        landed.ArriveAndExpect(BlocksFor(keys, params.box_rows) * params.box_rows * kWidth * sizeof(Bf16));
      }
      __syncwarp();
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const uint32_t box = ring.buffer() + panel * kPanelBytes + first_row * kPanelRowBytes;
        if (first_row < keys) CopyBox(box, params.cache, row, panel * kPanelRowBytes, landed, policy);
      }
      if (keys < kRows) {
        landed.Wait(edges++);
        ZeroValuesFrom(ring.buffer(), keys);
        if (Lane() == 0) ring.filled().Arrive();
      }
      __syncwarp();
      ring.Advance();
    }
  });
}

// Each warp takes kBlockTokenMultiple rows of every tile through its registers. Any bytes widen to finite
// values, so unused rows among them do no harm.
__device__ inline void FetchFp8(const HopperParams& params, int warp) {
  const Work& work = params.work;
  auto queries = Memory::queries();
  auto ring = Memory::tiles();
  const int first_row = warp * kBlockTokenMultiple;
  const int own_row = Lane() / 4;  // And the one 8 further on.
  const int own_chunk = Lane() % 4 * 2;
  work.ForEachTask([&](const DecodeTask& task) {
    if (warp == 0) FetchQueries(params, task.group, queries);
    // Past the group's keys, the last ones again.
    const auto find = [&](int tile) {
      const int position = min(tile * kRows + first_row, work.EndKey(task.group) - 1);
      const int64_t row = work.CacheRow(task.group, position / kBlockTokenMultiple * kBlockTokenMultiple);
      return static_cast<const Fp8*>(work.attention.cache.data) + row * kWidth;
    };
    const Fp8* rows = find(task.first_tile);
    WaitForEarlierKernels();
    for (int tile = task.first_tile; tile < task.end_tile; ++tile) {
      const Fp8* start = rows + own_row * kWidth + own_chunk * kChunkValues;
      uint4 bytes[2 * kPanels];
#pragma unroll
      for (int i = 0; i < 2 * kPanels; ++i) {
        bytes[i] = __ldcg(
            reinterpret_cast<const uint4*>(start + i / kPanels * 8 * kWidth + i % kPanels * kPanelColumns));
      }
      // The registers have no room for the next tile, so the L2 cache fetches it while this one is widened.
      rows = find(tile + 1);
      if (work.is_decode() && tile + 1 < task.end_tile && Lane() == 0) PrefetchRows(rows);
      ring.WaitUntilEmpty();
      const uint32_t targets[2] = {ring.buffer() + TileOffset(first_row + own_row, own_chunk),
                                   ring.buffer() + TileOffset(first_row + own_row, own_chunk + 1)};
#pragma unroll
      for (int i = 0; i < 2 * kPanels; ++i) {
        const int offset = i / kPanels * 8 * kPanelRowBytes + i % kPanels * kPanelBytes;
        StoreSharedChunk(targets[0] + offset, WidenFp8({bytes[i].x, bytes[i].y}));
        StoreSharedChunk(targets[1] + offset, WidenFp8({bytes[i].z, bytes[i].w}));
      }
      ShowWritesToEngines();
      __syncwarp();
      if (Lane() == 0) ring.filled().Arrive();
      ring.Advance();
    }
  });
}

}  // namespace baton::cuda::latent
