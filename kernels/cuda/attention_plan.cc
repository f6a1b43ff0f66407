#include "kernels/cuda/attention_plan.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <queue>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

namespace baton::cuda {
namespace {

// A queue may exceed the mean by this much, since that costs less than splitting off a sequence's last
// pieces.
constexpr int kSlackPercent = 2;

// The tiles from `first_tile` on that a group has yet to be given.
struct Work {
  QueryGroup group;
  int first_tile = 0;
  int end_tile = 0;
  int next_partial = 0;

  int tiles() const { return end_tile - first_tile; }
};

std::vector<Work> GroupLongestFirst(std::span<const AttentionSpan> spans, int heads_per_kv, int window,
                                    int group_queries) {
  std::vector<Work> works;
  for (const AttentionSpan& span : spans) {
    const int queries = span.num_rows * heads_per_kv;
    for (int first = 0; first < queries; first += group_queries) {
      const QueryGroup group{span.first_row, span.first_position, span.table_start, first,
                             std::min(group_queries, queries - first)};
      works.push_back({group, group.FirstKey(heads_per_kv, window + span.may_move_back) / kTileTokens,
                       (group.EndKey(heads_per_kv) + kTileTokens - 1) / kTileTokens});
    }
  }
  std::ranges::stable_sort(works, std::greater{}, &Work::tiles);
  return works;
}

// Hands runs of pieces to whichever queue has the least to do, until that queue has its share.
class DecodePlanner {
 public:
  DecodePlanner(int64_t total_tiles, const DecodeResources& resources)
      : resources_(resources), share_(total_tiles * (100 + kSlackPercent) / 100 / resources.num_queues + 1) {
    for (int queue = 0; queue < resources.num_queues; ++queue) loads_.emplace(0, queue);
  }

  // Also reserves partials for whatever the run leaves over, and takes more if they would not fit.
  void AssignFirstRun(Work& work) {
    const int queries = work.group.num_queries;
    int end = EndOfFairRun(work);
    int partials = 1 + CountPieces(end, work.end_tile);
    const int first_partial = used_partials_ + (resources_.folds_are_wide ? queries : 0);
    for (; partials > 1 && first_partial + partials * queries > resources_.max_partials; --partials) {
      end = PieceEnd(end, work.end_tile);
    }
    if (partials == 1) {
      Assign(work, end, DecodeTask::kWhole, /*folds=*/true);
      return;
    }
    for (int query = 0; query < queries; ++query) {
      merges_.push_back({work.group, query, first_partial + query, partials});
    }
    Assign(work, end, first_partial, /*folds=*/true);
    work.next_partial = first_partial + queries;
    used_partials_ = first_partial + partials * queries;
  }

  void AssignRest(Work& work) {
    while (work.tiles() > 0) {
      const int end = EndOfFairRun(work);
      const int pieces = CountPieces(work.first_tile, end);
      Assign(work, end, work.next_partial, /*folds=*/false);
      work.next_partial += pieces * work.group.num_queries;
    }
  }

  DecodePlan Finish() && {
    DecodePlan plan{.queue_starts = std::vector<int32_t>(resources_.num_queues + 1),
                    .tasks = std::vector<DecodeTask>(assigned_.size()),
                    .merges = std::move(merges_)};
    // A counting sort by queue: each start begins as its queue's end, and walks back.
    for (const auto& [queue, task] : assigned_) ++plan.queue_starts[queue];
    std::partial_sum(plan.queue_starts.begin(), plan.queue_starts.end(), plan.queue_starts.begin());
    for (const auto& [queue, task] : std::views::reverse(assigned_)) {
      plan.tasks[--plan.queue_starts[queue]] = task;
    }
    return plan;
  }

 private:
  using Load = std::pair<int64_t, int>;  // Tiles, and the queue that has them.

  int PieceEnd(int tile, int end_tile) const {
    return std::min(EndOfPiece(tile | (resources_.least_piece_tiles - 1)), end_tile);
  }

  int CountPieces(int first_tile, int end_tile) const {
    int pieces = 0;
    for (int tile = first_tile; tile < end_tile; tile = PieceEnd(tile, end_tile)) ++pieces;
    return pieces;
  }

  // At least one piece.
  int EndOfFairRun(const Work& work) const {
    const int64_t room = share_ - loads_.top().first;
    if (work.tiles() <= room) return work.end_tile;
    int end = PieceEnd(work.first_tile, work.end_tile);
    while (end - work.first_tile < room) end = PieceEnd(end, work.end_tile);
    return end;
  }

  void Assign(Work& work, int end_tile, int first_partial, bool folds) {
    const auto [load, queue] = loads_.top();
    loads_.pop();
    loads_.emplace(load + end_tile - work.first_tile, queue);
    assigned_.emplace_back(queue, DecodeTask{work.group, work.first_tile, end_tile, first_partial, folds});
    work.first_tile = end_tile;
  }

  DecodeResources resources_;
  int64_t share_;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads_;
  std::vector<std::pair<int, DecodeTask>> assigned_;
  std::vector<DecodeMerge> merges_;
  int used_partials_ = 0;
};

}  // namespace

std::vector<QueryGroup> PlanPrefill(std::span<const AttentionSpan> spans, int heads_per_kv, int window,
                                    int group_queries) {
  const std::vector<Work> works = GroupLongestFirst(spans, heads_per_kv, window, group_queries);
  std::vector<QueryGroup> groups(works.size());
  std::ranges::transform(works, groups.begin(), &Work::group);
  return groups;
}

cudaError_t FindDecodeResources(const HeadShape& heads, DecodeResources* resources) {
  resources->max_partials = kDecodeWorkspaceFloats / (heads.num_kv_heads * PartialFloats(heads.head_dim));
  resources->group_queries = DecodeGroupQueries(heads.head_dim);
  resources->folds_are_wide = true;
  return CountDecodeQueues(heads, &resources->num_queues);
}

DecodePlan PlanDecode(std::span<const AttentionSpan> spans, const HeadShape& heads, int window,
                      const DecodeResources& resources) {
  std::vector<Work> works = GroupLongestFirst(spans, heads.heads_per_kv(), window, resources.group_queries);
  int64_t total_tiles = 0;
  for (const Work& work : works) total_tiles += work.tiles();

  DecodePlanner planner(total_tiles, resources);
  for (Work& work : works) planner.AssignFirstRun(work);
  for (Work& work : works) planner.AssignRest(work);
  return std::move(planner).Finish();
}

}  // namespace baton::cuda
