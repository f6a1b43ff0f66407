#include "services/cli/bench_plan/prediction.h"

#include <algorithm>
#include <list>
#include <random>
#include <utility>
#include <vector>

#include "services/cli/bench_plan/single_cache.h"
#include "tests/support/status_testing.h"
#include "tests/unit/bench_plan/round_costs.h"

namespace baton::planning {
namespace {

using bench::Metric;

constexpr double kExact = 1e-6;

// Prompts with one key start alike.
bench::Conversation Ask(double arrival, uint64_t key, int input_tokens, int output_tokens) {
  return {arrival, {{{{key, input_tokens}}, output_tokens}}};
}

Scenario With(std::vector<bench::Conversation> conversations) {
  return {.costs = RoundCosts(),
          .routing = {.disaggregation = router::Disaggregation::kAlways},
          .conversations = std::move(conversations)};
}

Prediction Play(const Scenario& scenario, Fleet fleet) { return Predict(scenario, fleet).value(); }

double Mean(const Prediction& prediction, Metric metric) { return prediction.latency_ms(metric)->mean; }

TEST(PredictionTest, ALoneRequestTakesTheSumOfItsSteps) {
  const Prediction lone = Play(With({Ask(5, 1, 300, 11)}), {.decode = 1});
  // Chunks of 256 and 44 rows, of which six are free in each.
  EXPECT_NEAR(Mean(lone, Metric::kTtft), 2 + (10 + 250) + (10 + 38), kExact);
  EXPECT_NEAR(Mean(lone, Metric::kTpot), 10, kExact);
  EXPECT_NEAR(lone.seconds, 5.410, kExact);
  EXPECT_EQ(lone.output_tokens, 11);
}

TEST(PredictionTest, AttentionCostsEachPositionThatARowReads) {
  Scenario scenario = With({Ask(0, 1, 300, 3)});
  scenario.costs.request_seconds = 0;
  scenario.costs.step = {.sample_seconds = 1, .prompt_read_seconds = 1e-3, .decode_read_seconds = 1e-2};
  const Prediction lone = Play(scenario, {.decode = 1});
  EXPECT_NEAR(Mean(lone, Metric::kTtft), 1000 + 300 * 301 / 2.0, kExact);
  EXPECT_NEAR(Mean(lone, Metric::kTpot), 1000 + 10 * 301.5, kExact);
}

TEST(PredictionTest, OnlyTheLastChunksTransferDelaysAStream) {
  const Prediction split = Play(With({Ask(0, 1, 300, 2)}), {1, 1});
  EXPECT_EQ(split.handed_off, 1);
  EXPECT_NEAR(Mean(split, Metric::kTtft), 310, kExact);
  EXPECT_NEAR(Mean(split, Metric::kTpot), 3 + 0.1 * 48 + 10, kExact);  // Three blocks, then a step.
  EXPECT_NEAR(split.prefill_busy, 0.308 / split.seconds, kExact);
}

TEST(PredictionTest, ALongPromptStallsAStreamUnlessItIsSentAway) {
  Scenario scenario = With({Ask(0, 1, 16, 500), Ask(1, 2, 2000, 1)});
  scenario.limits = {{Metric::kChunkGap, 50}};
  EXPECT_EQ(Play(scenario, {.decode = 1}).good, 1);
  EXPECT_EQ(Play(scenario, {1, 1}).good, 2);
}

TEST(PredictionTest, RefusedRequestsAndTheirLaterTurnsAreNotGood) {
  Scenario scenario = With(bench::PlanConversations(
      bench::RandomWorkload{.input_tokens = 20, .output_tokens = 2, .turns = 2}, {.conversations = 5}, 0, 0));
  scenario.routing.max_queued_requests = 2;
  const Prediction crowded = Play(scenario, {.decode = 1});
  EXPECT_EQ(crowded.requests, 10);
  EXPECT_EQ(crowded.good, 4);
  EXPECT_THAT(crowded.refusal, testing::HasSubstr("--max-queued-requests"));
}

TEST(PredictionTest, ASmallPoolPreemptsAndStillAnswersInFull) {
  Scenario scenario = With({Ask(0, 1, 100, 300), Ask(0, 2, 100, 300)});
  scenario.costs.worker.kv_cache_tokens = scenario.costs.worker.max_model_len = 512;
  for (const Fleet fleet : {Fleet{0, 1}, Fleet{1, 1}}) {
    const Prediction tight = Play(scenario, fleet);
    EXPECT_GT(tight.preemptions, 0);
    EXPECT_EQ(tight.output_tokens, 600);
  }
}

Scenario Chats() {
  const bench::RandomWorkload chats{.input_tokens = 100, .output_tokens = 40, .range_ratio = 0.5, .turns = 6};
  Scenario scenario = With(bench::PlanConversations(chats, {.conversations = 24, .rate = 2}, 1, 1));
  scenario.think_seconds = 1;
  return scenario;
}

TEST(PredictionTest, CacheAwareRoutingComesNearToOneCacheAndRoundRobinDoesNot) {
  Scenario scenario = Chats();
  const Prediction aware = Play(scenario, {.decode = 4});
  scenario.routing.placement.policy = router::RoutingPolicy::kRoundRobin;
  const Prediction blind = Play(scenario, {.decode = 4});
  EXPECT_GT(aware.single_cache_hit_rate(), 0.7);
  EXPECT_GT(aware.hit_rate(), 0.9 * aware.single_cache_hit_rate());
  EXPECT_LT(blind.hit_rate(), 0.7 * blind.single_cache_hit_rate());
}

TEST(PredictionTest, OneWorkerWithOneClientIsTheSingleCache) {
  Scenario scenario = Chats();
  scenario.max_concurrency = 1;
  std::vector<int64_t> cached;
  for (const bool reuses_answers : {false, true}) {
    scenario.costs.worker.reuses_answers = reuses_answers;
    const Prediction alone = Play(scenario, {.decode = 1});
    EXPECT_EQ(alone.cached_tokens, alone.single_cache_tokens);
    cached.push_back(alone.cached_tokens);
  }
  EXPECT_LT(cached[0], cached[1]);
}

TEST(PredictionTest, TheHostTierBringsAnEvictedPromptBackAtItsSpeed) {
  Scenario scenario = With({Ask(0, 1, 401, 1), Ask(10, 2, 511, 1), Ask(20, 1, 401, 1)});
  scenario.costs.worker.kv_cache_tokens = scenario.costs.worker.max_model_len = 512;
  EXPECT_EQ(Play(scenario, {.decode = 1}).cached_tokens, 0);

  scenario.costs.worker.host_cache_tokens = 2048;
  const Prediction instant = Play(scenario, {.decode = 1});
  EXPECT_EQ(instant.cached_tokens, 400);
  EXPECT_EQ(instant.single_cache_tokens, 400);
  scenario.costs.host_token_seconds = 1e-3;
  EXPECT_GE(Play(scenario, {.decode = 1}).seconds, instant.seconds + 0.4 - kExact);
}

TEST(PredictionTest, IsTheSameInEveryRun) {
  const Prediction first = Play(Chats(), {2, 3});
  const Prediction second = Play(Chats(), {2, 3});
  EXPECT_EQ(first.cached_tokens, second.cached_tokens);
  EXPECT_EQ(Mean(first, Metric::kE2el), Mean(second, Metric::kE2el));
}

TEST(PredictionTest, StopsWhenAsked) {
  const auto stop_midway = [](const bench::Progress& progress) { return progress.ended < 20; };
  EXPECT_TRUE(absl::IsCancelled(Predict(Chats(), {2, 3}, stop_midway).status()));
}

// Prompts are whole blocks and one more token, which takes a block while it is served and is never kept.
TEST(SingleCacheTest, AgreesWithAListInOrderOfUse) {
  constexpr size_t kBlocks = 40;
  SingleCache cache({.block_size = 16, .kv_cache_tokens = kBlocks / 2 * 16}, /*workers=*/2);
  std::list<std::pair<TokenId, int>> newest_first;  // Each block as its prompt and its index.
  std::mt19937 random(1);
  int64_t hits = 0;
  for (int i = 0; i < 2000; ++i) {
    const auto prompt = static_cast<TokenId>(random() % 12);
    const int blocks = 1 + static_cast<int>(random() % 10);
    int found = 0;
    for (int index = blocks - 1; index >= 0; --index) {
      found += static_cast<int>(newest_first.remove({prompt, index}));
      newest_first.emplace_front(prompt, index);
    }
    newest_first.resize(std::min(newest_first.size(), kBlocks - 1));
    const std::vector<TokenId> tokens(16 * blocks + 1, prompt);
    ASSERT_EQ(cache.Serve(tokens, static_cast<int>(tokens.size())), 16 * found) << i;
    hits += found;
  }
  EXPECT_GT(hits, 2000);
}

}  // namespace
}  // namespace baton::planning
