// Planning needs no GPU.
#include "kernels/cuda/attention_plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "base/numbers.h"

namespace baton::cuda {
namespace {

constexpr HeadShape kLlamaHeads{32, 8, 128};
constexpr DecodeResources kHopper{.num_queues = 49,
                                  .max_partials = kDecodeWorkspaceFloats / 8 / PartialFloats(128),
                                  .group_queries = DecodeGroupQueries(128),
                                  .folds_are_wide = true};

std::vector<AttentionSpan> OneRowEach(int sequences, int context) {
  std::vector<AttentionSpan> spans(sequences);
  for (int i = 0; i < sequences; ++i)
    spans[i] = {.first_row = i, .num_rows = 1, .first_position = context - 1};
  return spans;
}

int TilesOfBusiestQueue(const DecodePlan& plan) {
  int most = 0;
  for (size_t queue = 0; queue + 1 < plan.queue_starts.size(); ++queue) {
    int tiles = 0;
    for (int i = plan.queue_starts[queue]; i < plan.queue_starts[queue + 1]; ++i) {
      tiles += plan.tasks[i].end_tile - plan.tasks[i].first_tile;
    }
    most = std::max(most, tiles);
  }
  return most;
}

// Returns the first partial of each result that one group's tasks store, from left to right.
std::vector<int> CheckTasksOfGroup(std::vector<DecodeTask> tasks, int heads_per_kv, int window) {
  std::ranges::sort(tasks, {}, &DecodeTask::first_tile);
  const QueryGroup& group = tasks[0].group;
  int tile = group.FirstKey(heads_per_kv, window) / kTileTokens;
  std::vector<int> stored;
  for (const DecodeTask& task : tasks) {
    EXPECT_EQ(task.first_tile, tile);
    EXPECT_EQ(task.folds, &task == tasks.data());
    EXPECT_TRUE(task.folds || EndOfPiece(tile - 1) == tile) << "a run starts inside a piece, at " << tile;
    EXPECT_EQ(task.first_partial == DecodeTask::kWhole, tasks.size() == 1);
    for (int partial = task.first_partial; tile < task.end_tile; partial += group.num_queries) {
      if (tasks.size() > 1) stored.push_back(partial);
      tile = task.folds ? task.end_tile : std::min(EndOfPiece(tile), task.end_tile);
    }
  }
  EXPECT_EQ(tile, CeilDiv(group.EndKey(heads_per_kv), kTileTokens));
  return stored;
}

TEST(PlanDecodeTest, CoversEveryTileOnceWithinItsWorkspace) {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  for (int round = 0; round < 200 && !HasFailure(); ++round) {
    const HeadShape heads{1 + below(20), 1, 64};
    const int window = below(3) == 0 ? 1 + below(6000) : kNoWindow;
    const DecodeResources resources{.num_queues = 1 + below(60),
                                    .max_partials = below(2) == 0 ? below(100) : 8000,
                                    .folds_are_wide = below(2) == 0};
    std::vector<AttentionSpan> spans;
    int rows = 0;
    for (int left = 1 + below(12); left > 0; --left) {
      spans.push_back({rows, below(4) == 0 ? 1 + below(30) : 1, below(1 << (1 + below(17)))});
      rows += spans.back().num_rows;
    }
    const DecodePlan plan = PlanDecode(spans, heads, window, resources);

    const auto key_of = [](const QueryGroup& group) {
      return std::pair(group.span_first_row, group.first_query);
    };
    std::map<std::pair<int, int>, std::vector<DecodeTask>> tasks;
    for (const DecodeTask& task : plan.tasks) tasks[key_of(task.group)].push_back(task);
    std::map<std::pair<int, int>, std::vector<int>> stored;
    int queries = 0;
    size_t queries_to_merge = 0;
    for (const auto& [key, of_group] : tasks) {
      stored[key] = CheckTasksOfGroup(of_group, heads.num_heads, window);
      queries += of_group[0].group.num_queries;
      queries_to_merge += stored[key].empty() ? 0 : of_group[0].group.num_queries;
    }
    EXPECT_EQ(queries, rows * heads.num_heads);
    EXPECT_EQ(plan.merges.size(), queries_to_merge);
    EXPECT_EQ(plan.queue_starts.back(), plan.tasks.size());
    EXPECT_LE(plan.tasks.size(), 2 * tasks.size() + resources.num_queues);

    std::set<int> used;
    for (const DecodeMerge& merge : plan.merges) {
      const std::vector<int>& expected = stored[key_of(merge.group)];
      ASSERT_EQ(merge.num_partials, expected.size());
      if (const int before = merge.first_partial - merge.group.num_queries; resources.folds_are_wide) {
        ASSERT_TRUE(before >= 0 && used.insert(before).second);
      }
      for (int i = 0; i < merge.num_partials; ++i) {
        const int partial = merge.first_partial + i * merge.group.num_queries;
        ASSERT_EQ(partial, expected[i] + merge.query);
        ASSERT_LT(partial, resources.max_partials);
        ASSERT_TRUE(used.insert(partial).second);
      }
    }
  }
}

TEST(PlanDecodeTest, KeepsEveryQueueNearTheMean) {
  for (const int sequences : {1, 7, 48, 50, 64, 256}) {
    for (const int context : {1000, 4096, 16384}) {
      const int mean = sequences * CeilDiv(context, kTileTokens) / kHopper.num_queues;
      const DecodePlan plan = PlanDecode(OneRowEach(sequences, context), kLlamaHeads, kNoWindow, kHopper);
      EXPECT_LE(TilesOfBusiestQueue(plan), mean * 11 / 10 + (context > 4096   ? 8
                                                             : context > 1024 ? 4
                                                                              : 2))
          << sequences << " x " << context;
    }
  }
}

TEST(PlanDecodeTest, SpreadsLongSequencesWithDraftsOverEveryQueue) {
  std::vector<AttentionSpan> spans(8);
  for (int i = 0; i < 8; ++i) spans[i] = {.first_row = 5 * i, .num_rows = 5, .first_position = 65'531};
  EXPECT_LE(TilesOfBusiestQueue(PlanDecode(spans, kLlamaHeads, kNoWindow, kHopper)), 8 * 1024 / 49 * 11 / 10);
}

TEST(PlanDecodeTest, CoversTheTilesThatASpanMayMoveBackTo) {
  const AttentionSpan span{.num_rows = 2, .first_position = 641, .may_move_back = 4};
  const DecodePlan plan = PlanDecode({&span, 1}, kLlamaHeads, /*window=*/64, {.num_queues = 1});
  ASSERT_EQ(plan.tasks.size(), 1);
  EXPECT_EQ(plan.tasks[0].first_tile, (641 - 4 - 63) / kTileTokens);
  EXPECT_EQ(plan.tasks[0].end_tile, 11);
}

TEST(PlanPrefillTest, GroupsEveryQueryLongestFirst) {
  const std::vector<AttentionSpan> spans = {{0, 40, 0, 0}, {40, 1, 5000, 1}};
  std::vector<std::vector<int>> groups;
  for (const QueryGroup& group : PlanPrefill(spans, kLlamaHeads, kNoWindow)) {
    groups.push_back({group.span_first_row, group.first_query, group.num_queries});
  }
  EXPECT_EQ(groups, (std::vector<std::vector<int>>{{40, 0, 4}, {0, 0, 128}, {0, 128, 32}}));
}

}  // namespace
}  // namespace baton::cuda
