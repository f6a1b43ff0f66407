// Blocks that the pool evicts go to host memory, and come back.
#include <gtest/gtest.h>

#include <algorithm>
#include <variant>
#include <vector>

#include "tests/unit/core/cluster_testing.h"

namespace baton {
namespace {

// The pool holds one of the tests' requests, so each evicts the one before.
FakeCluster::Options OneAtATime(int host_tokens = 512) {
  return {.kv_tokens = 64, .host_tokens = host_tokens, .max_model_len = 64};
}

// Its first 56 tokens can be cached.
Request Prompt(int family) { return MakeRequest(60, 3, family); }

PromptReport ReportOf(FakeCluster& cluster, const Request& request, bool split) {
  const RequestId id = cluster.Submit(request, split);
  cluster.RunUntilIdle();
  ExpectRightAnswer(cluster.reply(id), request);
  ExpectClean(cluster);
  return cluster.reply(id).prompt.value_or(PromptReport{});
}

TEST(HostTier, AnEvictedPromptIsRestoredAndNotComputed) {
  for (const int host_tokens : {0, 512}) {
    FakeCluster cluster(OneAtATime(host_tokens));
    Serve(cluster, Prompt(0), false);
    Serve(cluster, Prompt(1), false);
    const PromptReport report = ReportOf(cluster, Prompt(0), false);
    const int restored = host_tokens > 0 ? 56 : 0;
    EXPECT_EQ(report.cached_tokens, restored);
    EXPECT_EQ(report.restored_tokens, restored);
    EXPECT_EQ(cluster.decode().core.Stats().computed_prompt_tokens, 3 * 60 - restored);
    // Seven full blocks, and the three of the window that position 56 reads.
    EXPECT_EQ(cluster.decode().core.Stats().restored_blocks, host_tokens > 0 ? 7 + 3 : 0);
  }
}

TEST(HostTier, OnlyWhatThePoolLackedCountsAsRestored) {
  FakeCluster cluster(OneAtATime());
  Serve(cluster, Prompt(0), false);
  EXPECT_EQ(ReportOf(cluster, Prompt(0), false).restored_tokens, 0);
  Serve(cluster, Prompt(1), false);
  EXPECT_EQ(ReportOf(cluster, MakeRequest(20, 2), false).restored_tokens, 16);
  const PromptReport report = ReportOf(cluster, Prompt(0), false);
  EXPECT_EQ(report.cached_tokens, 56);
  EXPECT_EQ(report.restored_tokens, 40);
}

TEST(HostTier, NothingIsCopiedWhileThePoolHasRoom) {
  FakeCluster cluster({.kv_tokens = 512, .host_tokens = 512});
  for (int family = 0; family < 4; ++family) Serve(cluster, Prompt(family), false);
  const WorkerStats stats = cluster.decode().core.Stats();
  EXPECT_EQ(stats.offloaded_blocks, 0);
  EXPECT_EQ(stats.host_blocks, 512 / 8 + 512 / 4);
  EXPECT_EQ(stats.cached_host_blocks, 0);
}

TEST(HostTier, ABlockThatCameBackIsNotOffloadedAgain) {
  FakeCluster cluster(OneAtATime());
  for (const int family : {0, 1}) Serve(cluster, Prompt(family), false);
  for (const int family : {0, 1, 0, 1}) EXPECT_EQ(Serve(cluster, Prompt(family), false), 56);
  const WorkerStats stats = cluster.decode().core.Stats();
  EXPECT_EQ(stats.offloaded_blocks, stats.cached_host_blocks);
}

TEST(HostTier, AStreamDoesNotWaitForTheBlocksThatItEvicts) {
  FakeCluster cluster(OneAtATime());
  Serve(cluster, Prompt(0), false);
  cluster.decode().copies_stalled = true;
  Serve(cluster, MakeRequest(4, 12, 1), false);
  EXPECT_FALSE(cluster.decode().host_copies.empty());
}

TEST(HostTier, ARestoreHoldsUpNoOtherStream) {
  FakeCluster cluster({.kv_tokens = 128, .host_tokens = 512, .max_model_len = 64});
  for (int family = 0; family < 4; ++family) Serve(cluster, Prompt(family), false);
  const RequestId stream = cluster.Submit(MakeRequest(1, 8, 9), false);
  cluster.decode().copies_stalled = true;
  const RequestId restored = cluster.Submit(Prompt(0), false);
  cluster.RunUntilIdle();
  EXPECT_GE(cluster.reply(stream).tokens.at(0).size(), 4) << "it needs no new block for those";
  EXPECT_TRUE(cluster.reply(restored).tokens.empty());

  cluster.decode().copies_stalled = false;
  cluster.RunUntilIdle();
  ExpectRightAnswer(cluster.reply(restored), Prompt(0));
}

TEST(HostTier, ASecondRequestWaitsForTheRestoreThatTheFirstBegan) {
  FakeCluster cluster({.kv_tokens = 96, .host_tokens = 512, .max_model_len = 64});
  for (int family = 0; family < 3; ++family) Serve(cluster, Prompt(family), false);
  const std::vector ids = {cluster.Submit(Prompt(0), false), cluster.Submit(Prompt(0), false)};
  EXPECT_EQ(cluster.decode().core.Stats().running_sequences, 2);
  EXPECT_TRUE(cluster.decode().steps.empty());
  cluster.RunUntilIdle();
  for (const RequestId id : ids) ExpectRightAnswer(cluster.reply(id), Prompt(0));
  EXPECT_EQ(cluster.decode().core.Stats().restored_blocks, 7 + 3);
}

TEST(HostTier, APreemptedSequenceIsNotReplayed) {
  const auto computed = [](int host_tokens) {
    FakeCluster cluster(OneAtATime(host_tokens));
    const std::vector requests = {MakeRequest(10, 54), MakeRequest(10, 54, 1)};
    const std::vector ids = {cluster.Submit(requests[0], false), cluster.Submit(requests[1], false)};
    cluster.RunUntilIdle();
    for (size_t i = 0; i < ids.size(); ++i) ExpectRightAnswer(cluster.reply(ids[i]), requests[i]);
    EXPECT_EQ(cluster.reply(ids[0]).preemptions, 0);
    EXPECT_EQ(cluster.reply(ids[1]).preemptions, 1);
    const WorkerStats stats = cluster.decode().core.Stats();
    return stats.computed_prompt_tokens + stats.computed_generated_tokens;
  };
  EXPECT_GT(computed(0), 2 * 63 + 16);
  EXPECT_LT(computed(512), 2 * 63 + FakeModel::kResumeInterval);
}

TEST(HostTier, BothSidesOfASplitRestoreAndOnlyTheRestIsPulled) {
  FakeCluster cluster(OneAtATime());
  Serve(cluster, Prompt(0), true);
  Serve(cluster, Prompt(1), true);
  const PromptReport report = ReportOf(cluster, Prompt(0), true);
  EXPECT_EQ(report.cached_tokens, 56);
  EXPECT_EQ(report.restored_tokens, 56);
  EXPECT_EQ(cluster.prefill().core.Stats().computed_prompt_tokens, 2 * 60 + 4);
  EXPECT_EQ(cluster.decode().core.Stats().computed_prompt_tokens, 0);
  // The last block of each group.
  EXPECT_EQ(cluster.decode().records.at(2).bytes, 64 + 32 + 8);
}

TEST(HostTier, APrefillWorkerAnnouncesRestoredBlocksOnceTheyHaveArrived) {
  FakeCluster cluster(OneAtATime());
  Serve(cluster, Prompt(0), true);
  Serve(cluster, Prompt(1), true);
  const RequestId id = cluster.Submit(Prompt(0), true);
  cluster.decode().frozen = cluster.prefill().copies_stalled = true;
  cluster.RunUntilIdle();
  EXPECT_TRUE(cluster.decode().inbox.empty());

  cluster.prefill().copies_stalled = false;
  while (cluster.decode().inbox.empty()) ASSERT_TRUE(cluster.Step());
  EXPECT_EQ(cluster.prefill().core.Stats().computed_prompt_tokens, 2 * 60) << "it does not wait for a step";
  EXPECT_GE(std::get<handoff::Blocks>(cluster.decode().inbox.front().body).blocks.size(), 7);
  cluster.decode().frozen = false;
  cluster.RunUntilIdle();
  ExpectRightAnswer(cluster.reply(id), Prompt(0));
}

TEST(HostTier, APeerComputesDuringAnOffloadButNothingIsPulledOverIt) {
  FakeCluster cluster(OneAtATime());
  Serve(cluster, Prompt(0), false);
  cluster.decode().copies_stalled = true;
  const RequestId id = cluster.Submit(Prompt(1), true);
  while (cluster.Step()) ASSERT_TRUE(cluster.decode().pulls.empty());
  EXPECT_EQ(cluster.reply(id).tokens.at(0).size(), 1);

  cluster.decode().copies_stalled = false;
  cluster.RunUntilIdle();
  ExpectRightAnswer(cluster.reply(id), Prompt(1));
  EXPECT_EQ(Serve(cluster, Prompt(0), false), 56);
}

TEST(HostTier, ACancelOrABrokenStreamAtAnyMomentSpoilsNeitherTier) {
  for (int moment = 0; moment < 30; ++moment) {
    for (const bool split : {false, true}) {
      for (const bool cancel : {false, true}) {
        SCOPED_TRACE(testing::Message()
                     << "moment " << moment << ", split " << split << ", cancel " << cancel);
        FakeCluster cluster(OneAtATime());
        Serve(cluster, Prompt(0), split);
        Serve(cluster, Prompt(1), split);
        const RequestId id = cluster.Submit(Prompt(0), split);
        for (int event = 0; event < moment; ++event) cluster.Step();
        cancel ? cluster.Cancel(id) : cluster.Reconnect();
        for (const int family : {2, 0, 1}) {
          EXPECT_EQ(Serve(cluster, Prompt(family), split), family == 2 ? 0 : 56);
        }
        if (!cancel) ExpectRightAnswer(cluster.reply(id), Prompt(0));
      }
    }
  }
}

TEST(HostTier, CancelledRequestsCannotPileUpCopies) {
  FakeCluster cluster(OneAtATime());
  for (const int family : {0, 1, 2}) Serve(cluster, Prompt(family), false);
  cluster.decode().copies_stalled = true;
  for (int i = 0; i < 1000; ++i) cluster.Cancel(cluster.Submit(Prompt(i % 2), false));
  EXPECT_LT(cluster.decode().host_copies.size(), 100);
  cluster.decode().copies_stalled = false;
  EXPECT_EQ(Serve(cluster, Prompt(0), false), 56);
}

// One full group with one token and one byte in a block, so that offsets are block numbers.
class HostTierPolicyTest : public testing::Test {
 protected:
  static constexpr int kPoolTokens = 4;
  static constexpr int kHostTokens = 10;

  HashChain Chain(TokenId family) {
    HashChain chain;
    cache_.Hash(std::vector(kPoolTokens, family), kPoolTokens, "", chain);
    return chain;
  }

  int Cached(TokenId family) { return cache_.CachedTokens(Chain(family), kPoolTokens); }

  // Fills the pool with a sequence, and returns the copies that this takes.
  std::vector<HostCopies> Use(TokenId family) {
    const int cached = Cached(family);
    std::optional<SequenceBlocks> blocks = cache_.Reserve(Chain(family), {cached, cached, kPoolTokens});
    if (blocks) cache_.Advance(*blocks, Chain(family), kPoolTokens);
    return cache_.host_tier()->TakeBatches();
  }

  KvCache cache_{{{{.tokens_per_block = 1, .bytes_per_block = 1, .num_blocks = kPoolTokens}}},
                 {.host_tokens = kHostTokens}};
};

TEST_F(HostTierPolicyTest, EvictsTheOldestSequenceAndItsEndFirst) {
  for (const TokenId family : {0, 1, 2, 3}) Use(family);
  EXPECT_EQ(Cached(0), 2);
  for (const TokenId family : {1, 2, 3}) EXPECT_EQ(Cached(family), 4);
  Use(4);
  EXPECT_EQ(Cached(0), 0);
  EXPECT_EQ(Cached(1), 2);
}

TEST_F(HostTierPolicyTest, ARestoredSequenceIsTheNewestWhenItIsEvictedAgain) {
  for (const TokenId family : {0, 1, 0, 2, 3}) Use(family);
  EXPECT_EQ(Cached(0), 4);
  EXPECT_EQ(Cached(1), 2);
}

TEST_F(HostTierPolicyTest, NeighboursStayNeighboursInBothDirections) {
  Use(0);
  Use(1);
  const std::vector<HostCopies> batches = Use(0);
  ASSERT_EQ(batches.size(), 2);
  EXPECT_EQ(batches[0].direction, HostCopies::Direction::kOffload);
  EXPECT_EQ(batches[0].ranges, (std::vector<ByteRange>{{0, 4, 1}, {1, 5, 1}, {2, 6, 1}, {3, 7, 1}}));
  EXPECT_EQ(batches[1].direction, HostCopies::Direction::kRestore);
  EXPECT_EQ(batches[1].ranges, (std::vector<ByteRange>{{0, 0, 1}, {1, 1, 1}, {2, 2, 1}, {3, 3, 1}}));
}

TEST(HostTier, BlocksThatAreInBothTiersLeaveTheHostFirst) {
  // Six tokens in the pool and eight on the host hold six sequences of two, and room to swap one.
  KvCache cache({{{.tokens_per_block = 1, .bytes_per_block = 1, .num_blocks = 6}}}, {.host_tokens = 8});
  for (int turn = 0; turn < 30; ++turn) {
    HashChain chain;
    cache.Hash(std::vector(2, turn % 6), 2, "", chain);
    const int cached = cache.CachedTokens(chain, 2);
    EXPECT_EQ(cached, turn < 6 ? 0 : 2) << "turn " << turn;
    std::optional<SequenceBlocks> blocks = cache.Reserve(chain, {cached, cached, 2});
    if (!blocks) FAIL() << "the pool is full";
    cache.Advance(*blocks, chain, 2);
  }
}

}  // namespace
}  // namespace baton
