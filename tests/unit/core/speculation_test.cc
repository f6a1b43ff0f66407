// Drafts against the fake model, whose every token shows a stale position, a miscounted penalty or a wrong
// seed.
#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "tests/support/fake/knowing_drafter.h"
#include "tests/unit/core/cluster_testing.h"

namespace baton {
namespace {

constexpr int kNeverMisses = 0;
constexpr int kAlwaysMisses = 1;

FakeCluster::Options Drafting(int miss_one_in, bool adapts = false, FakeCluster::Options options = {}) {
  options.pages_state = true;
  options.speculation = {MakeKnowingDrafter(miss_one_in, options.generated_differs), 4, adapts,
                         /*fixed_rows=*/6};
  return options;
}

FakeCluster::Options Guessing(int miss_one_in, bool adapts = false, FakeCluster::Options options = {}) {
  options.pages_state = true;
  options.speculation = {.max_tokens = 4, .adapts = adapts, .fixed_rows = 6, .model_cost = 0.1};
  options.guesses_miss_one_in = miss_one_in;
  return options;
}

// With a Drafter and with a drafting model, and with and without waiting for each step's tokens.
class AnyMethodTest : public testing::TestWithParam<std::tuple<bool, bool>> {
 protected:
  static bool has_model() { return std::get<0>(GetParam()); }
  static bool may_wait() { return std::get<1>(GetParam()); }

  static FakeCluster::Options Speculating(int miss_one_in, bool adapts = false,
                                          FakeCluster::Options options = {}) {
    options = (has_model() ? Guessing : Drafting)(miss_one_in, adapts, options);
    options.speculation.may_wait = may_wait();
    return options;
  }
};

INSTANTIATE_TEST_SUITE_P(SpeculationTest, AnyMethodTest, testing::Combine(testing::Bool(), testing::Bool()),
                         [](const auto& info) {
                           return std::string(std::get<0>(info.param) ? "model" : "lookup") +
                                  (std::get<1>(info.param) ? "" : "_overlapped");
                         });

DraftCounts Drafted(FakeCluster& cluster, const Request& request, bool split = false) {
  const RequestId id = cluster.Submit(request, split);
  cluster.RunUntilIdle();
  ExpectRightAnswer(cluster.reply(id), request);
  ExpectClean(cluster);
  return cluster.reply(id).drafted;
}

TEST_P(AnyMethodTest, RightDraftsGiveFiveTokensAStep) {
  FakeCluster cluster(Speculating(kNeverMisses));
  EXPECT_EQ(Drafted(cluster, MakeRequest(5, 1 + 5 * 8)), (DraftCounts{8, 32, 32}));
  EXPECT_EQ(cluster.decode().core.Stats().steps, 1 + 8);
}

TEST_P(AnyMethodTest, TheAnswerEndsExactlyAtEveryLimitAndBlockBoundary) {
  for (const int miss_one_in : {kNeverMisses, kAlwaysMisses, 3}) {
    for (int prompt = 1; prompt < 24; ++prompt) {
      // The pool and the model's limit both end with the answer.
      FakeCluster cluster(Speculating(miss_one_in, false, {.kv_tokens = 24, .max_model_len = 24}));
      Drafted(cluster, MakeRequest(prompt, 24 - prompt), /*split=*/prompt % 2 == 0);
    }
  }
}

TEST_P(AnyMethodTest, AStopTokenMayFallAnywhereAmongAcceptedDrafts) {
  Request request = MakeRequest(5, 40);
  const std::vector<SampledToken> whole = FakeModel::Answer(request, 0, false);
  for (int place = 0; place < 12; ++place) {
    request.sampling.stop_token_ids = {whole[place].token};
    FakeCluster cluster(Speculating(kNeverMisses));
    Drafted(cluster, request);
  }
}

TEST_P(AnyMethodTest, PenaltiesAndMinTokensCountTheDraftsBefore) {
  for (int min_tokens = 0; min_tokens < 8; ++min_tokens) {
    Request request = MakeRequest(9, 40, min_tokens);
    request.sampling.frequency_penalty = 0.5;
    request.sampling.repetition_penalty = 1.2;
    request.sampling.min_tokens = min_tokens;
    request.sampling.stop_token_ids = {3};
    FakeCluster cluster(Speculating(5));
    Drafted(cluster, request);
  }
}

TEST_P(AnyMethodTest, TheAnswerIsTheSameForkedPreemptedOffloadedAndCached) {
  for (const bool generated_differs : {false, true}) {
    FakeCluster cluster(Speculating(
        4, false,
        {.kv_tokens = 96, .host_tokens = 128, .max_model_len = 64, .generated_differs = generated_differs}));
    std::vector<std::pair<RequestId, Request>> sent;
    for (int i = 0; i < 12; ++i) {
      const Request request = MakeRequest(1 + 2 * i, 35, i % 3, 1 + i % 3);
      sent.emplace_back(cluster.Submit(request, /*split=*/i % 2 == 0), request);
    }
    cluster.RunUntilIdle();
    EXPECT_GT(cluster.decode().core.Stats().preemptions, 0);
    for (auto& [id, request] : sent) {
      ExpectRightAnswer(cluster.reply(id), request, generated_differs);
      // A next turn reads whatever the rejected drafts may have left in cached blocks.
      for (const SampledToken& sampled : cluster.reply(id).tokens.at(0))
        request.prompt.push_back(sampled.token);
      request.sampling.max_tokens = 3;
      Serve(cluster, request, /*split=*/false, generated_differs);
    }
  }
}

TEST_P(AnyMethodTest, AcceptanceIsTheSameSplitUnsplitAndCached) {
  if (!has_model() && !may_wait()) GTEST_SKIP() << "a lookup of a fixed length always waits";
  for (const bool adapts : {false, true}) {
    const Request request = MakeRequest(30, 100);
    FakeCluster split(Speculating(4, adapts));
    FakeCluster unsplit(Speculating(4, adapts));
    for (int round = 0; round < 2; ++round) {
      const DraftCounts counts = Drafted(split, request, /*split=*/true);
      EXPECT_GT(counts.accepted_tokens, 30);
      EXPECT_EQ(Drafted(unsplit, request), counts);
    }
  }
}

TEST(SpeculationTest, DraftingStopsWhileGuessesAreWrongAndStartsAgainWithoutAProbe) {
  FakeCluster::Options options = Drafting(kNeverMisses, /*adapts=*/true);
  options.speculation.drafter = MakeKnowingDrafter(
      [](Request request, int choice) {
        request.sampling.seed = 7;
        return FakeModel::Answer(request, choice, false);
      },
      kNeverMisses);
  FakeCluster cluster(options);
  Request unknown = MakeRequest(5, 200);
  unknown.sampling.seed = 8;
  EXPECT_LT(Drafted(cluster, unknown).tokens, 10);
  EXPECT_GT(Drafted(cluster, MakeRequest(5, 200)).accepted_tokens, 120);
}

TEST_P(AnyMethodTest, StepsOverlapAgainWhileAStreamCannotBeGuessed) {
  const auto most_in_flight = [](int miss_one_in) {
    FakeCluster cluster(Speculating(miss_one_in, /*adapts=*/true));
    cluster.Submit(MakeRequest(5, 50), /*split=*/false);
    size_t most = 0;
    while (cluster.Step()) most = std::max(most, cluster.decode().steps.size());
    return most;
  };
  EXPECT_EQ(most_in_flight(kNeverMisses), may_wait() ? 1 : 2);
  EXPECT_EQ(most_in_flight(kAlwaysMisses), 2);
}

// Returns the share of a long request's steps that had none queued behind them.
double ShareOfStepsAlone(FakeCluster& cluster) {
  const Request request = MakeRequest(5, 1000);
  const RequestId id = cluster.Submit(request, /*split=*/false);
  int steps = 0;
  int alone = 0;
  for (; cluster.Step(); ++steps) alone += cluster.decode().steps.size() == 1 ? 1 : 0;
  ExpectRightAnswer(cluster.reply(id), request);
  EXPECT_GT(cluster.reply(id).drafted.accepted_tokens, 200);
  EXPECT_LT(cluster.reply(id).drafted.accepted_tokens, cluster.reply(id).drafted.tokens);
  return 1.0 * alone / steps;
}

TEST(SpeculationTest, AModelsGuessesAndTheirCheckNeverLeaveTheDeviceWithoutAStep) {
  FakeCluster cluster(Guessing(4, /*adapts=*/false, {.kv_tokens = 1024, .max_model_len = 1024}));
  EXPECT_LT(ShareOfStepsAlone(cluster), 0.01);
}

TEST(SpeculationTest, LookupsWaitForTokensOnlyWhileThatIdlesTheDeviceLittle) {
  using std::chrono::microseconds;
  for (const int idle : {1, 2000}) {
    FakeCluster cluster(Drafting(4, /*adapts=*/true, {.kv_tokens = 1024, .max_model_len = 1024}));
    cluster.decode().model.ReportTimes(microseconds(100), microseconds(idle));
    EXPECT_NEAR(ShareOfStepsAlone(cluster), idle == 1 ? 1 : 0, 0.1);
  }
}

TEST(SpeculationTest, LookupsWaitAgainOnceThatHasBecomeCheap) {
  using std::chrono::microseconds;
  FakeCluster cluster(Drafting(4, /*adapts=*/true, {.kv_tokens = 1024, .max_model_len = 1024}));
  cluster.decode().model.ReportTimes(microseconds(100), microseconds(2000));
  EXPECT_LT(ShareOfStepsAlone(cluster), 0.1);
  cluster.decode().model.ReportTimes(microseconds(100), microseconds(1));
  ShareOfStepsAlone(cluster);
  EXPECT_GT(ShareOfStepsAlone(cluster), 0.9);
}

TEST(SpeculationTest, ALookupThatIsAlwaysRightNeedNotWait) {
  FakeCluster cluster(Drafting(kNeverMisses, /*adapts=*/true, {.kv_tokens = 4096, .max_model_len = 4096}));
  cluster.decode().model.ReportTimes(std::chrono::microseconds(100), std::chrono::microseconds(5));
  const RequestId id = cluster.Submit(MakeRequest(5, 3001), /*split=*/false);
  int overlapped = 0;
  while (cluster.Step()) overlapped += cluster.decode().steps.size() == 2 ? 1 : 0;
  const DraftCounts counts = cluster.reply(id).drafted;
  EXPECT_EQ(counts.accepted_tokens, counts.tokens);
  EXPECT_GT(counts.tokens, 4 * 590);  // The first few steps have fewer, until the guesses are trusted.
  EXPECT_GT(overlapped, 540);
}

TEST_P(AnyMethodTest, AStreamNearALimitHoldsUpTheOthersOnlyWhileWaitingIsCheap) {
  if (may_wait()) GTEST_SKIP() << "it has other reasons to wait";
  const auto times_alone = [](bool idles_long) {
    FakeCluster::Options options =
        Speculating(6, /*adapts=*/true, {.kv_tokens = 2048, .max_step_tokens = 64, .idles_long = idles_long});
    options.speculation.fixed_rows = 128;
    FakeCluster cluster(options);
    std::vector<std::pair<RequestId, Request>> sent;
    for (int i = 0; i < 200; ++i) {
      Request request = MakeRequest(5, 20 + i % 23, i);
      request.sampling.min_tokens = i % 19;
      request.sampling.stop_token_ids = {3};
      sent.emplace_back(cluster.Submit(request, /*split=*/false), request);
    }
    int alone = 0;
    while (cluster.Step()) alone += cluster.decode().steps.size() == 1 ? 1 : 0;
    for (const auto& [id, request] : sent) ExpectRightAnswer(cluster.reply(id), request);
    EXPECT_GT(cluster.reply(sent[100].first).drafted.accepted_tokens, 0);
    ExpectClean(cluster);
    return alone;
  };
  EXPECT_LT(10 * times_alone(/*idles_long=*/true), times_alone(/*idles_long=*/false));
}

TEST_P(AnyMethodTest, DraftsBeginATileOfRowsOnlyIfTheyPayForAllOfIt) {
  const auto most_rows = [](int tile_rows, int max_tokens) {
    FakeCluster::Options options = Speculating(kNeverMisses, /*adapts=*/true);
    options.speculation.tile_rows = tile_rows;
    options.speculation.max_tokens = max_tokens;
    FakeCluster cluster(options);
    cluster.Submit(MakeRequest(1, 250), /*split=*/false);
    size_t most = 0;
    while (cluster.Step()) {
      for (const StepPlan& step : cluster.decode().steps) most = std::max(most, step.tokens.size());
    }
    return most;
  };
  EXPECT_EQ(most_rows(1, 4), 5);
  EXPECT_EQ(most_rows(4, 4), 4);
  EXPECT_EQ(most_rows(4, 7), 8);
}

TEST(SpeculationTest, WaitingIsWorthOneStepForEachRunOfRightGuesses) {
  // Of every ten tokens, five are guessed. Waiting gives four of them sooner, but saves one step in six.
  const auto half_right = [](const Request& request, int choice) {
    std::vector<SampledToken> answer = FakeModel::Answer(request, choice, false);
    for (size_t i = 0; i < answer.size(); ++i) answer[i].token += i % 10 < 5 ? 0 : 1;
    return answer;
  };
  for (const int idle : {5, 40}) {
    FakeCluster::Options options =
        Drafting(kNeverMisses, /*adapts=*/true, {.kv_tokens = 1024, .max_model_len = 1024});
    options.speculation.drafter = MakeKnowingDrafter(half_right, kNeverMisses);
    options.speculation.fixed_rows = 128;
    FakeCluster cluster(options);
    cluster.decode().model.ReportTimes(std::chrono::microseconds(100), std::chrono::microseconds(idle));
    EXPECT_EQ(ShareOfStepsAlone(cluster) > 0.5, idle == 5);
  }
}

TEST_P(AnyMethodTest, DraftsGrowFewerAsStreamsGrowMany) {
  const auto drafts_per_token = [](int streams) {
    FakeCluster cluster(
        Speculating(3, /*adapts=*/true, {.kv_tokens = 8192, .max_sequences = 64, .max_step_tokens = 512}));
    const RequestId id = cluster.Submit(MakeRequest(5, 100, 0, streams), /*split=*/false);
    cluster.RunUntilIdle();
    return cluster.reply(id).drafted.tokens / (100.0 * streams);
  };
  EXPECT_GT(drafts_per_token(1), 0.7);
  EXPECT_LT(drafts_per_token(64), 0.05);
}

TEST(SpeculationTest, ACrowdThatLeavesNoRowForDraftsIsSeldomLookedUp) {
  struct Counter final : Drafter, Drafter::Context {
    explicit Counter(int* calls) : calls(calls) {}
    std::unique_ptr<Drafter::Context> Open(const Request& /*request*/, int /*choice*/) override {
      return std::make_unique<Counter>(calls);
    }
    std::vector<Guess> Propose(std::span<const TokenId> /*tokens*/, int /*count*/) override {
      ++*calls;
      return {};
    }
    void Finish(std::span<const TokenId> /*tokens*/) override {}
    int* calls;
  };
  int calls = 0;
  FakeCluster::Options options = Drafting(kNeverMisses, /*adapts=*/true,
                                          {.kv_tokens = 8192, .max_sequences = 64, .max_step_tokens = 64});
  options.speculation.fixed_rows = 128;
  options.speculation.drafter = std::make_shared<Counter>(&calls);
  FakeCluster cluster(options);
  Drafted(cluster, MakeRequest(5, 100, 0, /*choices=*/64));
  EXPECT_NEAR(calls, 8 * 100, 200);
}

TEST(SpeculationTest, AModelThatIsAlwaysRightHasTheTargetsNoiseAndPenalties) {
  Request request = MakeRequest(5, 1 + 5 * 8, 0, /*choices=*/3);
  request.sampling.frequency_penalty = 0.5;
  FakeCluster cluster(Guessing(kNeverMisses));
  const DraftCounts counts = Drafted(cluster, request);
  EXPECT_EQ(counts.accepted_tokens, counts.tokens);
  EXPECT_GT(counts.tokens, 60);
}

TEST(SpeculationTest, AWrongModelIsRunSeldomAndComesBackOnceItIsRight) {
  FakeCluster cluster(Guessing(kAlwaysMisses, /*adapts=*/true, {.kv_tokens = 1024, .max_model_len = 1024}));
  const Request request = MakeRequest(5, 1000);
  const RequestId id = cluster.Submit(request, /*split=*/false);
  int guessing_steps = 0;
  bool was_guessing = false;
  while (cluster.Step()) {
    const bool is_guessing = !cluster.decode().steps.empty() && cluster.decode().steps.back().is_guessing;
    if (is_guessing && !was_guessing) ++guessing_steps;
    was_guessing = is_guessing;
  }
  ExpectRightAnswer(cluster.reply(id), request);
  // Each costs a tenth of a step, so they take about 1% of the time.
  EXPECT_GT(guessing_steps, 70);
  EXPECT_LT(guessing_steps, 130);

  cluster.decode().model.SpoilOneGuessIn(kNeverMisses);
  EXPECT_GT(Drafted(cluster, MakeRequest(5, 1000, 1)).accepted_tokens, 500);
}

TEST(SpeculationTest, ASyntheticRateSetsTheShareThatIsAccepted) {
  for (const double rate : {0.0, 0.6, 1.0}) {
    FakeCluster::Options options = Drafting(kAlwaysMisses, false, {.kv_tokens = 2048, .max_model_len = 2048});
    options.speculation.max_tokens = 1;
    options.speculation.synthetic_acceptance = rate;
    options.speculation.may_wait = false;
    FakeCluster cluster(options);
    const RequestId id = cluster.Submit(MakeRequest(5, 1500), /*split=*/false);
    cluster.RunUntilIdle();
    const DraftCounts counts = cluster.reply(id).drafted;
    EXPECT_NEAR(1.0 * counts.accepted_tokens / counts.tokens, rate, 0.05);
  }
}

}  // namespace
}  // namespace baton
