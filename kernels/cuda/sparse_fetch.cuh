// What the fetching warpgroup of sparse_attention.cu does.
#pragma once

#include "kernels/cuda/async_copy.cuh"
#include "kernels/cuda/bulk_copy.cuh"
#include "kernels/cuda/latent_tile.cuh"
#include "kernels/cuda/sparse_gather.cuh"
#include "kernels/cuda/sparse_tasks.cuh"

namespace baton::cuda::sparse {

// Finds the warp's rows of tile after tile, for two tiles at once. That takes two loads, of which one needs
// the other, so each is made a turn early. The task's last row also stands in for those past it, which must
// be finite.
template <typename Format>
class RowFinder {
 public:
  __device__ RowFinder(const SparseList& list, const Task& task)
      : list_(list),
        last_(min(list.size(), task.end_tile * kRows) - 1),
        index_((task.first_tile + Lane() / kWarpRows) * kRows + FirstWarpRow() + Lane() % kWarpRows),
        number_(list.NumberOf(Ahead(0))) {
    LoadAhead();
    Find();
  }

  // The present tile's rows are those of the lanes from first_lane() on.
  __device__ const CachedRow& found() const { return found_; }
  __device__ int first_lane() const { return first_lane_; }

  __device__ void Advance() {
    first_lane_ ^= kWarpRows;
    if (first_lane_ == 0) Find();
  }

 private:
  __device__ int Ahead(int tiles) const { return min(index_ + tiles * kRows, last_); }

  __device__ void Find() {
    found_ = CachedRow::InBlock(Format::Known(list_.CacheOf(Ahead(0))), block_, position_);
    index_ += 2 * kRows;
    LoadAhead();
  }

  __device__ void LoadAhead() {
    const RowCache& cache = list_.CacheOf(Ahead(0));
    position_ = LastPosition(cache, number_);
    number_ = list_.NumberOf(Ahead(2));
    block_ = __ldg(list_.TableOf(Ahead(0)) + position_ / cache.tokens_per_block);
  }

  const SparseList& list_;
  int last_;
  int index_;   // In the list, of the lane's next row, which has `position_` and `block_`.
  int number_;  // Of the row after that.
  unsigned position_;
  int block_;
  CachedRow found_;
  int first_lane_ = 0;
};

template <typename Format>
class Fetcher {
  static constexpr int kPanels = Format::kPanels;
  using Memory = latent::Shared<kPanels * kPanelColumns>;

 public:
  __device__ explicit Fetcher(const Work& work) : work_(work) {}

  __device__ void Fetch(const Task& task, const SparseList& list) {
    if (task.end_tile == 0) return;
    // A task before this one gives up a tile's buffer sooner than the queries', so then a tile goes first.
    if (is_first_task_) {
      CopyQueries(task);
    } else if (is_first_warp_ && IsElected()) {
      asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(
                       work_.queries + work_.OffsetOf(task.row, task.first_head)),
                   "r"(work_.HeadsFrom(task.first_head) * kPanels * kPanelRowBytes),
                   "l"(CachePolicy::EvictFirst().bits));
    }
    __syncwarp();
    // Prompt rows share most of their lists. Those of generated rows would only push out the partials.
    const CachePolicy policy =
        task.row < work_.generated_rows ? CachePolicy::EvictFirst() : CachePolicy::Normal();
    RowFinder<Format> finder(list, task);
    if constexpr (Format::kCodes > 0) {
      WidenTiles(task, finder, policy);
    } else {
      CopyTiles(task, finder, policy);
    }
    is_first_task_ = false;
  }

 private:
  // What lies past the task's heads comes along, and affects nothing that is kept.
  __device__ void CopyQueries(const Task& task) {
    // A wait by one lane would make the compiler give up the warp's uniform registers.
    if (is_first_warp_) queries_.WaitUntilEmpty();
    if (is_first_warp_ && IsElected()) {
      queries_.filled().ArriveAndExpect(Memory::kTileBytes);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        CopyBox(queries_.buffer() + panel * latent::kPanelBytes, work_.query_map,
                task.row * work_.heads + task.first_head, panel * kPanelRowBytes, queries_.filled(),
                CachePolicy::EvictFirst());
      }
    }
    __syncwarp();
    queries_.Advance();
  }

  __device__ void FinishTile(const Task& task, int tile) {
    CloseCopyGroup();
    WaitForCopyGroups<0>();
    ShowWritesToEngines();
    __syncwarp();
    if (Lane() == 0) tiles_.filled().Arrive();
    tiles_.Advance();
    if (tile == task.first_tile && !is_first_task_) CopyQueries(task);
  }

  __device__ void CopyTiles(const Task& task, RowFinder<Format>& finder, CachePolicy policy) {
#pragma unroll 1
    for (int tile = task.first_tile; tile < task.end_tile; ++tile) {
      tiles_.WaitUntilEmpty();
      CopyRows<kPanels>(tiles_.buffer(), finder.found().start, finder.first_lane(), policy);
      finder.Advance();
      FinishTile(task, tile);
    }
  }

  // Shared memory has no room for the codes, so they wait in registers. Each half is loaded again while the
  // other is widened.
  __device__ void WidenTiles(const Task& task, RowFinder<Format>& finder, CachePolicy policy) {
    HeldRows<Format, 0> first;
    HeldRows<Format, kWarpRows / 2> second;
    first.Load(finder.found(), finder.first_lane(), policy);
#pragma unroll 1
    for (int tile = task.first_tile; tile < task.end_tile; ++tile) {
      const auto first_scales = first.Arrive();
      second.Load(finder.found(), finder.first_lane(), policy);
      tiles_.WaitUntilEmpty();
      first.CopyTail(tiles_.buffer(), policy);
      second.CopyTail(tiles_.buffer(), policy);
      finder.Advance();
      first.Widen(tiles_.buffer(), first_scales);
      const auto second_scales = second.Arrive();
      if (tile + 1 < task.end_tile) first.Load(finder.found(), finder.first_lane(), policy);
      second.Widen(tiles_.buffer(), second_scales);
      FinishTile(task, tile);
    }
  }

  const Work& work_;
  Ring<1> queries_ = Memory::queries();
  Ring<Memory::kStages> tiles_ = Memory::tiles();
  bool is_first_warp_ = __all_sync(kAllLanes, threadIdx.x < kWarpSize);
  bool is_first_task_ = true;
};

}  // namespace baton::cuda::sparse
