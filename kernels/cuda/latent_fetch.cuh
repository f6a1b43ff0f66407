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
      // After a rollback, a tile may have none.
      const int keys = max(0, min(work.EndKey(task.group) - tile * kRows, kRows));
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

// One warp's kBlockTokenMultiple rows of every tile of an FP8 cache. They pass through its registers in two
// halves, one of which is loaded while the other is widened. Any bytes widen to finite values, so unused rows
// among them do no harm.
class Fp8Fetcher {
  static constexpr int kHalfRows = kBlockTokenMultiple / 2;
  using Half = uint4[kPanels];

 public:
  __device__ Fp8Fetcher(const Work& work, int warp) : work_(work), first_row_(warp * kBlockTokenMultiple) {}

  __device__ void Run(const DecodeTask& task) {
    const Fp8* rows = Find(task, task.first_tile);
    const Fp8* next_rows = Find(task, task.first_tile + 1);
    Half halves[2];
    WaitForEarlierKernels();
    Load(rows, 0, halves[0]);
    for (int tile = task.first_tile; tile < task.end_tile; ++tile) {
      Load(rows, 1, halves[1]);
      rows = next_rows;
      next_rows = Find(task, tile + 2);
      ring_.WaitUntilEmpty();
      Widen(0, halves[0]);
      Load(rows, 0, halves[0]);
      Widen(1, halves[1]);
      ShowWritesToEngines();
      __syncwarp();
      if (Lane() == 0) {
        ring_.filled().Arrive();
        if (work_.is_decode()) Prefetch(next_rows);
      }
      ring_.Advance();
    }
  }

 private:
  // Past the task's keys, its last ones again.
  __device__ const Fp8* Find(const DecodeTask& task, int tile) const {
    const int position = min(min(tile, task.end_tile - 1) * kRows + first_row_, work_.EndKey(task.group) - 1);
    const int64_t row = work_.CacheRow(task.group, position / kBlockTokenMultiple * kBlockTokenMultiple);
    return static_cast<const Fp8*>(work_.attention.cache.data) + row * kWidth;
  }

  // Half a tile's time covers the latency of the L2 cache, but not that of memory.
  static __device__ void Prefetch(const Fp8* rows) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(rows), "n"(kBlockTokenMultiple * kWidth));
  }

  static __device__ void Load(const Fp8* rows, int half, Half& bytes) {
    const auto* source = reinterpret_cast<const uint4*>(rows + (half * kHalfRows + Lane() / 4) * kWidth);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) bytes[panel] = __ldcg(source + 4 * panel + Lane() % 4);
  }

  __device__ void Widen(int half, const Half& bytes) const {
    const int row = first_row_ + half * kHalfRows + Lane() / 4;
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const uint32_t start = ring_.buffer() + panel * kPanelBytes;
      StoreSharedChunk(start + TileOffset(row, Lane() % 4 * 2), WidenFp8({bytes[panel].x, bytes[panel].y}));
      StoreSharedChunk(start + TileOffset(row, Lane() % 4 * 2 + 1),
                       WidenFp8({bytes[panel].z, bytes[panel].w}));
    }
  }

  const Work& work_;
  int first_row_;
  Ring<Memory::kStages> ring_ = Memory::tiles();
};

}  // namespace baton::cuda::latent
