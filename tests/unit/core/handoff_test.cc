// A decode worker that sends its prompts to a prefill worker.
#include <gtest/gtest.h>

#include <functional>
#include <utility>
#include <vector>

#include "tests/unit/core/cluster_testing.h"

namespace baton {
namespace {

constexpr uint64_t kFullBytes = 64;
constexpr uint64_t kWindowBytes = 32;
constexpr uint64_t kStateBytes = 8;

void RunUntil(FakeCluster& cluster, const std::function<bool()>& holds) {
  while (!holds()) ASSERT_TRUE(cluster.Step());
}

void Wait(FakeCluster& cluster, int seconds) {
  for (int half = 0; half < 2 * seconds; ++half) {
    cluster.RunUntilIdle();
    cluster.PassTime(0.5);
  }
  cluster.RunUntilIdle();
}

TEST(Handoff, TheDecodeWorkerComputesNoPromptTokenAndPullsOnlyWhatItNeeds) {
  FakeCluster cluster({});
  Serve(cluster, MakeRequest(45, 6, 0, 3), true);
  EXPECT_EQ(cluster.decode().core.Stats().computed_prompt_tokens, 0);
  EXPECT_EQ(cluster.prefill().core.Stats().computed_prompt_tokens, 45);
  EXPECT_EQ(cluster.prefill().core.Stats().computed_generated_tokens, 0);
  // Position 45 reads the window from 35 on.
  EXPECT_EQ(cluster.decode().records.at(0).bytes, 6 * kFullBytes + 4 * kWindowBytes + kStateBytes);
  EXPECT_EQ(cluster.prefill().records.at(0).bytes, cluster.decode().records.at(0).bytes);

  EXPECT_EQ(Serve(cluster, MakeRequest(45, 6), true), 40);
  EXPECT_EQ(cluster.decode().records.at(1).bytes, kFullBytes + kWindowBytes + kStateBytes);
}

TEST(Handoff, TokensThatThePrefillWorkerComputedAreNotCountedAsCached) {
  FakeCluster cluster({});
  Serve(cluster, MakeRequest(45, 2), false);
  EXPECT_EQ(Serve(cluster, MakeRequest(45, 2), true), 0);
}

TEST(Handoff, BlocksArePulledWhileLaterChunksAreComputed) {
  FakeCluster cluster({.max_step_tokens = 8});
  cluster.Submit(MakeRequest(200, 2), true);
  RunUntil(cluster, [&] { return !cluster.decode().pulls.empty(); });
  EXPECT_LT(cluster.prefill().core.Stats().computed_prompt_tokens, 100);
}

TEST(Handoff, AFirstTokenThatEndsTheRequestStillLeavesThePromptCached) {
  FakeCluster cluster({});
  Serve(cluster, MakeRequest(24, 1), true);
  EXPECT_EQ(Serve(cluster, MakeRequest(30, 1), false), 24);
}

TEST(Handoff, APreemptedPromptGoesBackToThePrefillWorker) {
  FakeCluster cluster({.kv_tokens = 64, .max_model_len = 64, .prefix_caching = false});
  const std::vector requests = {MakeRequest(10, 50), MakeRequest(10, 50, 1)};
  const std::vector ids = {cluster.Submit(requests[0], true), cluster.Submit(requests[1], true)};
  cluster.RunUntilIdle();
  for (size_t i = 0; i < ids.size(); ++i) ExpectRightAnswer(cluster.reply(ids[i]), requests[i]);
  EXPECT_EQ(cluster.decode().core.Stats().preemptions, 1);
  EXPECT_EQ(cluster.decode().core.Stats().computed_prompt_tokens, 0);
  EXPECT_EQ(cluster.prefill().core.Stats().computed_prompt_tokens, 30);
}

TEST(Handoff, PromptsThatWaitOnAPeerLeaveHalfThePoolToOthers) {
  FakeCluster cluster({.kv_tokens = 256, .max_sequences = 32});
  cluster.prefill().frozen = true;
  for (int family = 0; family < 10; ++family) cluster.Submit(MakeRequest(31, 2, family), true);
  EXPECT_EQ(cluster.decode().core.Stats().running_sequences, 4);
}

TEST(Handoff, ACancelOrABrokenStreamAtAnyMomentLeavesNothingBehind) {
  const Request request = MakeRequest(45, 4, 0, 2);
  for (int moment = 0; moment < 40; ++moment) {
    for (const bool cancel : {false, true}) {
      SCOPED_TRACE(testing::Message() << "moment " << moment << ", cancel " << cancel);
      FakeCluster cluster({});
      const RequestId id = cluster.Submit(request, true);
      for (int event = 0; event < moment; ++event) cluster.Step();
      cancel ? cluster.Cancel(id) : cluster.Reconnect();
      cluster.RunUntilIdle();
      if (!cancel) ExpectRightAnswer(cluster.reply(id), request);
      ExpectClean(cluster);
    }
  }
}

TEST(Handoff, KvThatWasReadAfterTheLeaseRanOutIsDiscarded) {
  FakeCluster cluster({.kv_tokens = 48, .max_model_len = 48, .max_step_tokens = 48});
  const Request request = MakeRequest(40, 5);
  const RequestId id = cluster.Submit(request, true);
  cluster.decode().frozen = true;
  cluster.RunUntilIdle();
  cluster.PassTime(FakeCluster::Options().lease_seconds + 1);
  EXPECT_EQ(cluster.prefill().core.Stats().blocks_in_use, 0);

  // The prefill worker reuses the blocks, and its notice of the expiry is slower than the release.
  cluster.prefill().model.Scribble(std::vector<ByteRange>{{.bytes = 6 * kFullBytes}});
  ASSERT_TRUE(std::holds_alternative<handoff::Failed>(cluster.decode().inbox.back().body));
  cluster.decode().inbox.pop_back();
  cluster.decode().frozen = false;
  cluster.RunUntilIdle();

  ExpectRightAnswer(cluster.reply(id), request);
  EXPECT_EQ(cluster.decode().core.Stats().failed_handoffs, 1);
  ExpectClean(cluster);
}

TEST(Handoff, HeartbeatsRenewTheLeaseButNotTheProgressDeadline) {
  FakeCluster cluster({});
  const Request request = MakeRequest(10, 5);
  const RequestId id = cluster.Submit(request, true);
  RunUntil(cluster, [&] { return !cluster.prefill().steps.empty(); });
  const StepPlan stuck = cluster.prefill().steps.front();
  cluster.prefill().steps.clear();

  Wait(cluster, 100);
  EXPECT_EQ(cluster.prefill().core.Stats().running_sequences, 1);
  Wait(cluster, 30);
  ExpectRightAnswer(cluster.reply(id), request);

  cluster.prefill().steps.push_back(stuck);
  cluster.RunUntilIdle();
  ExpectClean(cluster);
}

TEST(Handoff, AFrozenPrefillWorkerIsGivenUpAfterThePeerTimeout) {
  FakeCluster cluster({});
  const Request request = MakeRequest(45, 5);
  const RequestId id = cluster.Submit(request, true);
  RunUntil(cluster, [&] { return !cluster.decode().pulls.empty(); });
  cluster.prefill().frozen = true;
  Wait(cluster, 3);
  EXPECT_EQ(cluster.decode().core.Stats().failed_handoffs, 0);
  Wait(cluster, 1);
  ExpectRightAnswer(cluster.reply(id), request);
  EXPECT_EQ(cluster.decode().core.Stats().blocks_in_use, 0);
}

TEST(Handoff, WorkersThatWerePausedDoNotBlameEachOther) {
  FakeCluster cluster({});
  const Request request = MakeRequest(45, 5);
  const RequestId id = cluster.Submit(request, true);
  RunUntil(cluster, [&] { return !cluster.decode().pulls.empty(); });
  cluster.decode().frozen = cluster.prefill().frozen = true;
  cluster.PassTime(1000);
  cluster.decode().frozen = cluster.prefill().frozen = false;
  cluster.PassTime(1);
  cluster.RunUntilIdle();
  ExpectRightAnswer(cluster.reply(id), request);
  EXPECT_EQ(cluster.decode().core.Stats().failed_handoffs, 0);
}

TEST(Handoff, ASlowReadOfACancelledPromptDoesNotLookLikeSilence) {
  FakeCluster cluster({});
  const RequestId id = cluster.Submit(MakeRequest(45, 5), true);
  RunUntil(cluster, [&] { return !cluster.decode().pulls.empty(); });
  const std::vector<Effects::Transfer> slow = std::exchange(cluster.decode().pulls, {});
  cluster.Cancel(id);
  Wait(cluster, 10);
  EXPECT_TRUE(cluster.decode().core.HasPeer(slow.front().peer));

  // Once nothing is owed, the heartbeats stop.
  cluster.decode().pulls = slow;
  Wait(cluster, 1);
  cluster.PassTime(10);
  EXPECT_FALSE(cluster.Step());
  ExpectClean(cluster);
}

}  // namespace
}  // namespace baton
