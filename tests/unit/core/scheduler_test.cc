// One unsplit worker.
#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "tests/support/status_testing.h"
#include "tests/unit/core/cluster_testing.h"

namespace baton {
namespace {

TEST(Scheduler, ComputesEachPositionOnceInChunks) {
  FakeCluster cluster({.max_step_tokens = 16});
  Serve(cluster, MakeRequest(40, 5), false);
  const WorkerStats stats = cluster.decode().core.Stats();
  EXPECT_EQ(stats.computed_prompt_tokens, 40);
  EXPECT_EQ(stats.computed_generated_tokens, 4);
  EXPECT_EQ(stats.steps, 3 + 4);
}

TEST(Scheduler, LaunchesTheNextStepBeforeTheTokenIsKnown) {
  FakeCluster cluster({});
  cluster.Submit(MakeRequest(4, 5), false);
  ASSERT_EQ(cluster.decode().steps.size(), 2);
  EXPECT_EQ(cluster.decode().steps[1].tokens, std::vector{PendingToken(0)});
}

TEST(Scheduler, ALongPromptDoesNotStallAStream) {
  FakeCluster cluster({.max_step_tokens = 8});
  const RequestId stream = cluster.Submit(MakeRequest(4, 100), false);
  cluster.Submit(MakeRequest(200, 1, 1), false);
  for (int step = 0; step < 20; ++step) cluster.Step();
  EXPECT_EQ(cluster.reply(stream).tokens.at(0).size(), 20);
  EXPECT_EQ(cluster.decode().core.Stats().computed_prompt_tokens, 4 + 18 * 7);
}

TEST(Scheduler, ReusesACachedPrefixButAlwaysComputesTheLastToken) {
  FakeCluster cluster({});
  EXPECT_EQ(Serve(cluster, MakeRequest(32, 2), false), 0);
  EXPECT_EQ(Serve(cluster, MakeRequest(32, 2), false), 24);
  EXPECT_EQ(Serve(cluster, MakeRequest(50, 2), false), 32);
  EXPECT_EQ(cluster.decode().core.Stats().computed_prompt_tokens, 32 + 8 + 18);

  Request salted = MakeRequest(32, 2);
  salted.cache_salt = "another tenant";
  EXPECT_EQ(Serve(cluster, salted, false), 0);
  Request scored = MakeRequest(200, 2);
  scored.sampling.prompt_logprobs = 0;
  EXPECT_EQ(Serve(cluster, scored, false), 0);
}

TEST(Scheduler, ReusesGeneratedKvAsAPromptOnlyWhereTheBitsAreEqual) {
  for (const bool generated_differs : {false, true}) {
    FakeCluster cluster({.generated_differs = generated_differs});
    Request request = MakeRequest(10, 20);
    Serve(cluster, request, false, generated_differs);
    for (const SampledToken& sampled : FakeModel::Answer(request, 0, generated_differs)) {
      request.prompt.push_back(sampled.token);
    }
    EXPECT_EQ(Serve(cluster, request, false, generated_differs), generated_differs ? 8 : 24);
  }
}

TEST(Scheduler, ChoicesShareOnePassOverThePrompt) {
  FakeCluster cluster({});
  Serve(cluster, MakeRequest(21, 6, 0, 5), false);
  EXPECT_EQ(cluster.decode().core.Stats().computed_prompt_tokens, 21);
}

TEST(Scheduler, ServesMoreChoicesThanCanRunAtOnce) {
  FakeCluster cluster({.kv_tokens = 64, .max_model_len = 64, .max_sequences = 3});
  Serve(cluster, MakeRequest(21, 6, 0, kMaxChoices), false);
}

TEST(Scheduler, AdmitsByPriorityThenArrival) {
  FakeCluster cluster({.max_sequences = 1});
  std::vector<RequestId> ids;
  for (const int priority : {9, 5, -1, 5}) {
    Request request = MakeRequest(4, 3);
    request.priority = priority;
    ids.push_back(cluster.Submit(request, false));
  }
  cluster.RunUntilIdle();
  const std::vector<int> places = {0, 2, 1, 3};
  for (size_t i = 0; i < ids.size(); ++i) EXPECT_EQ(cluster.reply(ids[i]).finished_as, places[i]);
}

TEST(Scheduler, PreemptsTheLowestPriorityAndGivesItTheSameAnswer) {
  FakeCluster cluster({.kv_tokens = 64, .max_model_len = 64});
  Request patient = MakeRequest(10, 50);
  patient.priority = 1;
  patient.sampling.frequency_penalty = 0.5;
  const Request urgent = MakeRequest(10, 50, 1);
  const RequestId patient_id = cluster.Submit(patient, false);
  const RequestId urgent_id = cluster.Submit(urgent, false);
  cluster.RunUntilIdle();

  EXPECT_EQ(cluster.decode().core.Stats().preemptions, 1);
  EXPECT_EQ(cluster.reply(urgent_id).finished_as, 0);
  ExpectRightAnswer(cluster.reply(patient_id), patient);
  ExpectRightAnswer(cluster.reply(urgent_id), urgent);
}

TEST(Scheduler, StopsAtAStopTokenButNotBeforeMinTokens) {
  FakeCluster cluster({});
  Request request = MakeRequest(5, 100);
  for (TokenId token = 1; token < FakeModel::kVocabSize; ++token)
    request.sampling.stop_token_ids.push_back(token);
  request.sampling.min_tokens = 7;
  const RequestId id = cluster.Submit(request, false);
  cluster.RunUntilIdle();
  EXPECT_EQ(cluster.reply(id).tokens.at(0).size(), 8);
  EXPECT_EQ(cluster.reply(id).finish_reasons.at(0), FinishReason::kStop);
}

TEST(Scheduler, DoesNotCountTheRowThatItLaunchedBeyondAStopToken) {
  FakeCluster cluster({});
  Request request = MakeRequest(5, 100);
  request.sampling.stop_token_ids = {FakeModel::Answer(request, 0, false).at(3).token};
  const RequestId id = cluster.Submit(request, false);
  cluster.RunUntilIdle();
  ASSERT_EQ(cluster.reply(id).tokens.at(0).size(), 4);
  const WorkerStats stats = cluster.decode().core.Stats();
  EXPECT_EQ(stats.steps, 5);
  EXPECT_EQ(stats.computed_generated_tokens, 3);
}

TEST(Scheduler, ResumesAChoiceWhereItWasCut) {
  FakeCluster cluster({.generated_differs = true});
  Request request = MakeRequest(13, 40);
  request.sampling.repetition_penalty = 1.5;
  std::vector<SampledToken> rest = FakeModel::Answer(request, 0, true);
  for (int i = 0; i < 25; ++i) request.choices[0].generated.push_back(rest[i].token);
  rest.erase(rest.begin(), rest.begin() + 25);

  const RequestId id = cluster.Submit(request, false);
  cluster.RunUntilIdle();
  EXPECT_TRUE(cluster.reply(id).tokens.at(0) == rest);
}

TEST(Scheduler, ACancelledSequenceKeepsItsBlocksUntilItsStepsHaveFinished) {
  FakeCluster cluster({});
  cluster.Cancel(cluster.Submit(MakeRequest(100, 5), false));
  EXPECT_GT(cluster.decode().core.Stats().blocks_in_use, 0);
  cluster.RunUntilIdle();
  EXPECT_EQ(cluster.decode().core.Stats().computed_prompt_tokens, 2 * 16);
  ExpectClean(cluster);
}

TEST(Scheduler, RefusesABadRequestByName) {
  FakeCluster cluster({});
  const auto error_of = [&](const Request& request) {
    return cluster.reply(cluster.Submit(request, false)).error;
  };
  EXPECT_THAT(error_of(MakeRequest(0, 1)), FailsWith("prompt is empty"));
  EXPECT_THAT(error_of(MakeRequest(1000, 1)),
              FailsWith("prompt has 1,000 tokens but --max-model-len is 256"));
  EXPECT_THAT(error_of(MakeRequest(250, 7)), FailsWith("ask for at most 6 tokens"));
  EXPECT_THAT(error_of(MakeRequest(5, 1, 0, 0)), FailsWith("n is 0"));
  EXPECT_THAT(error_of(MakeRequest(5, 1, 0, 129)), FailsWith("n is 129"));

  Request request = MakeRequest(5, 1);
  request.sampling.top_p = NAN;
  EXPECT_THAT(error_of(request), FailsWith("top_p is nan"));
  request.prompt[3] = FakeModel::kVocabSize;
  EXPECT_THAT(error_of(request), FailsWith("prompt holds token id 50, which is out of range"));
}

}  // namespace
}  // namespace baton
