// A mirror that is built from a worker's cache events always equals what the worker can find.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>
#include <vector>

#include "engine/core/cache_event_log.h"
#include "tests/unit/core/cluster_testing.h"

namespace baton {
namespace {

using Keys = std::vector<BlockKey>;

TEST(CacheEventLog, ReportsNetChangesInOrder) {
  CacheEventLog log;
  for (const BlockKey key : {3, 1, 9, 2}) log.AddCopy(key);
  log.RemoveCopy(9);
  CacheEvents events = log.Take();
  EXPECT_EQ(events.stored, (Keys{3, 1, 2}));
  EXPECT_EQ(events.removed, Keys{});

  log.AddCopy(3);  // To the other tier.
  log.RemoveCopy(3);
  log.RemoveCopy(1);  // Evicted, and computed again.
  log.AddCopy(1);
  log.RemoveCopy(2);
  events = log.Take();
  EXPECT_EQ(events.stored, Keys{});
  EXPECT_EQ(events.removed, Keys{2});
  EXPECT_TRUE(log.Take().empty());
}

TEST(CacheEvents, AreOfTheFirstFullGroupOrElseTheFirstPagedOne) {
  using enum CacheGroup::Kind;
  EXPECT_EQ((KvLayout{{{kState}, {kWindow}, {kFull}, {kFull}}}.RepresentativeGroup()), 2);
  EXPECT_EQ((KvLayout{{{kState}, {kWindow}, {kWindow}}}.RepresentativeGroup()), 1);
}

// Random requests, cancels and broken streams on pools of a few blocks, with and without a host tier.
class RandomRun {
 public:
  explicit RandomRun(int seed)
      : random_(seed),
        cluster_({.kv_tokens = Between(kMaxModelLen, 3 * kMaxModelLen),
                  .host_tokens = seed % 4 == 0 ? 0 : Between(1, seed % 2 == 0 ? 40 : 400),
                  .max_model_len = kMaxModelLen,
                  .max_sequences = Between(1, 8),
                  .max_step_tokens = Between(1, 40),
                  .max_steps_in_flight = Between(1, 2)}) {}

  // Returns the decode worker's figures.
  WorkerStats Run() {
    for (int event = 0; event < 1500 && !testing::Test::HasFailure(); ++event) {
      DoSomething();
      if (event % 16 == 0) ExpectMirrorsToBeTrue();
    }
    cluster_.decode().copies_stalled = cluster_.prefill().copies_stalled = false;
    cluster_.RunUntilIdle();
    ExpectMirrorsToBeTrue();
    ExpectClean(cluster_);

    int preemptions = 0;
    for (const auto& [id, request] : uncancelled_) {
      ExpectRightAnswer(cluster_.reply(id), request);
      preemptions += cluster_.reply(id).preemptions;
    }
    const WorkerStats stats = cluster_.decode().core.Stats();
    EXPECT_LE(preemptions, stats.preemptions);
    EXPECT_TRUE(cancelled_ || preemptions == stats.preemptions);
    return stats;
  }

 private:
  static constexpr int kMaxModelLen = 64;

  int Between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }

  void DoSomething() {
    const int roll = Between(0, 399);
    if (roll < 8) {
      Submit();
    } else if (roll < 9 && !uncancelled_.empty()) {
      cluster_.Cancel(uncancelled_.extract(uncancelled_.rbegin()->first).key());
      cancelled_ = true;
    } else if (roll < 10) {
      cluster_.Reconnect();
    } else if (roll < 30) {
      (roll % 2 == 0 ? cluster_.decode() : cluster_.prefill()).copies_stalled = Between(0, 2) == 0;
    } else {
      cluster_.Step();
    }
  }

  void Submit() {
    const int prompt_tokens = Between(1, kMaxModelLen - 8);
    const int max_tokens = Between(1, kMaxModelLen - prompt_tokens);
    const int family = Between(0, 4);
    Request request = MakeRequest(prompt_tokens, max_tokens, family, Between(0, 3) == 0 ? 2 : 1);
    request.priority = Between(0, 1);
    for (const Choice& choice : request.choices) NoteBlocksOf(request, choice.index);
    uncancelled_[cluster_.Submit(request, Between(0, 1) == 0)] = request;
  }

  void NoteBlocksOf(const Request& request, int choice) {
    std::vector<TokenId> tokens = request.prompt;
    for (const SampledToken& sampled : FakeModel::Answer(request, choice, false))
      tokens.push_back(sampled.token);
    // The chain has a link for each block of the window group, and a full block is two of those.
    HashChain chain;
    BlockHasher(4).Extend(tokens, std::nullopt, "", chain);
    for (size_t link = 1; link < chain.size(); link += 2) possible_.insert(chain[link]);
  }

  void ExpectMirrorsToBeTrue() {
    for (const FakeCluster::Worker* worker : {&cluster_.decode(), &cluster_.prefill()}) {
      Keys findable;
      for (const BlockHash& hash : possible_) {
        if (worker->core.cache().Contains(FakeModel::kFull, hash)) findable.push_back(KeyOf(hash));
      }
      std::ranges::sort(findable);
      EXPECT_EQ(Keys(worker->mirror.begin(), worker->mirror.end()), findable);
    }
  }

  std::mt19937 random_;
  FakeCluster cluster_;
  std::map<RequestId, Request> uncancelled_;
  std::set<BlockHash> possible_;  // Every full block that a request so far could have made.
  bool cancelled_ = false;
};

TEST(CacheEvents, MirrorBothTiersThroughRandomRuns) {
  int64_t restored_blocks = 0;
  int64_t preemptions = 0;
  for (int seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    const WorkerStats stats = RandomRun(seed).Run();
    restored_blocks += stats.restored_blocks;
    preemptions += stats.preemptions;
  }
  EXPECT_GT(restored_blocks, 1000);
  EXPECT_GT(preemptions, 100);
}

}  // namespace
}  // namespace baton
