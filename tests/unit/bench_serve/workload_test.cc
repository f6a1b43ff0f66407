#include "services/cli/bench_serve/workload.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "absl/strings/str_split.h"
#include "services/cli/bench_serve/summary.h"
#include "tests/support/status_testing.h"

namespace baton::bench {
namespace {

using Ids = std::vector<TokenId>;
using testing::Each;
using testing::SizeIs;

Ids Prompt(const Conversation& conversation) {
  return SpellOut(conversation.turns.front().input, {.vocab_size = 32000}).ids;
}

int64_t SharedStart(const Conversation& a, const Conversation& b) {
  const Ids first = Prompt(a);
  return std::ranges::mismatch(first, Prompt(b)).in1 - first.begin();
}

Distribution Gaps(const Load& load) {
  std::vector<double> gaps;
  double last = 0;
  for (const Conversation& conversation : PlanConversations(RandomWorkload(), load, 0, 0)) {
    gaps.push_back(conversation.arrival - std::exchange(last, conversation.arrival));
  }
  return Distribution(gaps);
}

TEST(Prompt, IdsStayInTheVocabularyAndTextHasAWordForEachToken) {
  const Segment segments[] = {{1, 3000}, {2, 5}};
  const Ids ids = SpellOut(segments, {.vocab_size = 64}).ids;
  EXPECT_THAT(ids, SizeIs(3005));
  EXPECT_EQ(std::ranges::min(ids), 8);
  EXPECT_EQ(std::ranges::max(ids), 63);
  const std::vector<std::string> words =
      absl::StrSplit(SpellOut(segments, {.text = true}).text, ' ', absl::SkipEmpty());
  EXPECT_THAT(words, SizeIs(3005));
}

TEST(Workload, RandomPromptsShareOnlyTheirPrefix) {
  const RandomWorkload workload{.input_tokens = 20, .output_tokens = 7, .prefix_tokens = 12};
  const std::vector<Conversation> plan = PlanConversations(workload, {.conversations = 10}, 0, 1);
  ASSERT_THAT(plan, SizeIs(10));
  for (size_t i = 1; i < plan.size(); ++i) {
    EXPECT_THAT(Prompt(plan[i]), SizeIs(32));
    EXPECT_EQ(plan[i].turns.front().output_tokens, 7);
    EXPECT_EQ(plan[i].arrival, 0);
    EXPECT_EQ(SharedStart(plan[0], plan[i]), 12);
  }
}

TEST(Workload, AnotherKeyChangesEveryTokenButNoLengthOrTime) {
  const RandomWorkload workload{.input_tokens = 50, .range_ratio = 0.5, .prefix_tokens = 4};
  const Load load{.conversations = 20, .rate = 3};
  const std::vector<Conversation> plan = PlanConversations(workload, load, 5, 1);
  const std::vector<Conversation> again = PlanConversations(workload, load, 5, 1);
  const std::vector<Conversation> other = PlanConversations(workload, load, 5, 2);
  for (size_t i = 0; i < plan.size(); ++i) {
    EXPECT_EQ(Prompt(plan[i]), Prompt(again[i]));
    EXPECT_EQ(SharedStart(plan[i], other[i]), 0);
    EXPECT_EQ(Prompt(plan[i]).size(), Prompt(other[i]).size());
    EXPECT_EQ(plan[i].arrival, other[i].arrival);
  }
  EXPECT_NE(plan[0].arrival, PlanConversations(workload, load, 6, 1)[0].arrival);
}

TEST(Workload, LengthsCoverTheirRange) {
  std::set<int> inputs;
  std::set<int> outputs;
  const RandomWorkload workload{.input_tokens = 100, .output_tokens = 1, .range_ratio = 0.1};
  for (const Conversation& conversation : PlanConversations(workload, {.conversations = 1000}, 0, 0)) {
    inputs.insert(conversation.turns.front().input_tokens());
    outputs.insert(conversation.turns.front().output_tokens);
  }
  EXPECT_EQ(*inputs.begin(), 90);
  EXPECT_EQ(*inputs.rbegin(), 110);
  EXPECT_THAT(outputs, testing::ElementsAre(1, 2));
}

TEST(Workload, PrefixesAreSharedEvenly) {
  const SharedPrefixWorkload workload{.prefix_tokens = 8, .suffix_tokens = 5, .prefixes = 3};
  std::map<Ids, std::set<Ids>> suffixes;
  for (const Conversation& conversation : PlanConversations(workload, {.conversations = 12}, 0, 0)) {
    const Ids ids = Prompt(conversation);
    ASSERT_THAT(ids, SizeIs(13));
    suffixes[{ids.begin(), ids.begin() + 8}].emplace(ids.begin() + 8, ids.end());
  }
  EXPECT_THAT(suffixes, SizeIs(3));
  EXPECT_THAT(suffixes, Each(testing::Pair(testing::_, SizeIs(4))));
}

TEST(Workload, EqualHashIdsMeanAnEqualPrefix) {
  TraceWorkload trace{{{1, 40, 3, {1, 2, 3}}, {2, 50, 4, {1, 2, 4}}, {4, 20, 5, {1, 2}}, {4, 9, 6, {}}}, 16};
  const std::vector<Conversation> plan = PlanConversations(trace, {.conversations = 100}, 0, 0);
  ASSERT_THAT(plan, SizeIs(4));
  for (size_t i = 0; i < plan.size(); ++i) {
    EXPECT_THAT(Prompt(plan[i]), SizeIs(trace.rows[i].input_tokens));
    EXPECT_EQ(plan[i].arrival, trace.rows[i].seconds - 1);
  }
  EXPECT_EQ(SharedStart(plan[0], plan[1]), 32);
  EXPECT_EQ(SharedStart(plan[0], plan[2]), 20);
  EXPECT_EQ(SharedStart(plan[0], plan[3]), 0);

  trace.self_timed = false;
  EXPECT_DOUBLE_EQ(PlanConversations(trace, {.conversations = 2, .rate = 20}, 0, 0).back().arrival, 0.1);
}

TEST(Workload, GapsFollowTheirDistribution) {
  const Distribution poisson = Gaps({.conversations = 20000, .rate = 10});
  EXPECT_NEAR(poisson.mean(), 0.1, 1e-9);
  EXPECT_NEAR(poisson.Percentile(50), 0.1 * std::log(2), 0.003);
  EXPECT_NEAR(poisson.deviation(), 0.1, 0.004);
  EXPECT_NEAR(Gaps({.conversations = 20000, .rate = 10, .burstiness = 0.25}).deviation(), 0.2, 0.015);
  EXPECT_NEAR(Gaps({.conversations = 100, .rate = 10, .burstiness = kInfinity}).deviation(), 0, 1e-9);
}

TEST(Workload, FitsTheContextToTheToken) {
  Workload turns = RandomWorkload{
      .input_tokens = 100, .output_tokens = 10, .prefix_tokens = 7, .turns = 3, .later_input_tokens = 20};
  EXPECT_OK(FitToContext(turns, 177, 1));
  EXPECT_THAT(FitToContext(turns, 176, 1), FailsWith("177 tokens but the model's limit is 176"));

  Workload trace = TraceWorkload{{{0, 91, 10}, {1, 90, 10}, {2, 500, 1}, {3, 5, 5}}, 16};
  ASSERT_OK_AND_ASSIGN(const int dropped, FitToContext(trace, 100, 1));
  EXPECT_EQ(dropped, 1);
  EXPECT_THAT(std::get<TraceWorkload>(trace).rows, SizeIs(2));
  EXPECT_THAT(FitToContext(trace, 9, 1), FailsWith("no request of the trace fits"));
}

}  // namespace
}  // namespace baton::bench
