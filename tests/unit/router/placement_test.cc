#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "services/router/dispatch/dispatcher.h"
#include "tests/unit/router/fake_workers.h"

namespace baton::router {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

constexpr int kBlockSize = 16;
constexpr int kBlocks = 10'000;

// `shared` tokens of one prefix, and then `own` that no other `tail` has.
Request Prompt(int shared, int own = 1, TokenId tail = 8) {
  Request request = MakeRequest(shared);
  request.prompt.insert(request.prompt.end(), own, tail);
  return request;
}

class PlacementTest : public testing::Test {
 protected:
  void Start(int decode_workers, int prefill_workers = 0, DispatcherOptions options = {}) {
    options.model_names = {kModel};
    dispatcher_ = std::make_unique<Dispatcher>(std::move(options));
    for (int worker = 1; worker <= decode_workers + prefill_workers; ++worker) {
      Add(worker, worker <= decode_workers ? WorkerRole::kDecode : WorkerRole::kPrefill);
      dispatcher_->OnCacheEvents(WorkerId(worker), 0, {});
    }
  }

  void Add(uint64_t worker, WorkerRole role, const std::string& weights = "w1",
           const char* address = nullptr) {
    WorkerIdentity identity = MakeIdentity(worker, role);
    identity.fingerprint["weights"] = weights;
    identity.limits.max_model_len = kBlocks * kBlockSize;
    identity.block_size = kBlockSize;
    identity.num_blocks = kBlocks;
    dispatcher_->AddWorker(WorkerId{worker}, address != nullptr ? address : AddressOf(worker),
                           std::move(identity), {});
  }

  void Cache(uint64_t worker, const Request& request, uint64_t sequence = 1) {
    dispatcher_->OnCacheEvents(WorkerId{worker}, sequence, {.stored = HashPrompt(request, kBlockSize).keys});
  }

  void Report(uint64_t worker, WorkerLoad load) {
    dispatcher_->OnWorkerMessage(WorkerId{worker}, std::move(load), {}, {});
  }

  Effects::Submit Submit(Request request) {
    dispatcher_->Submit(RequestId{++last_request_}, std::move(request));
    return dispatcher_->TakeEffects().submits.at(0);
  }

  // Where a request would go, which then leaves no load behind.
  uint64_t DecodeWorkerFor(Request request) {
    const Effects::Submit submit = Submit(std::move(request));
    dispatcher_->Cancel(submit.id);
    return static_cast<uint64_t>(submit.worker);
  }

  void SendFirstToken(const Effects::Submit& submit) {
    dispatcher_->OnWorkerMessage(
        submit.worker, {}, {{.id = submit.id, .prompt = PromptReport{}, .choices = {{.tokens = {{5}}}}}}, {});
  }

  Effects Lose(WorkerId worker) {
    dispatcher_->TakeEffects();
    dispatcher_->RemoveWorker(worker, "killed", {});
    return dispatcher_->TakeEffects();
  }

  std::unique_ptr<Dispatcher> dispatcher_;
  uint64_t last_request_ = 0;
};

TEST_F(PlacementTest, GoesToTheLongestCachedPrefix) {
  Start(3);
  Cache(1, Prompt(320));
  Cache(3, Prompt(640));
  EXPECT_EQ(DecodeWorkerFor(Prompt(1000)), 3);
  Request salted = Prompt(1000);
  salted.cache_salt = "tenant";
  EXPECT_NE(DecodeWorkerFor(salted), 3);
}

TEST_F(PlacementTest, LeavesACacheForAShorterQueueOrARoomierPool) {
  for (const WorkerLoad& load : {WorkerLoad{.queued_tokens = 50'000}, WorkerLoad{.running_sequences = 200},
                                 WorkerLoad{.blocks_in_use = kBlocks}}) {
    Start(2);
    Cache(1, Prompt(640));
    Report(1, {.running_sequences = 2, .queued_tokens = 200, .blocks_in_use = kBlocks / 2});
    EXPECT_EQ(DecodeWorkerFor(Prompt(640)), 1);
    Report(1, load);
    EXPECT_EQ(DecodeWorkerFor(Prompt(640)), 2);
  }
}

TEST_F(PlacementTest, SendsANewPrefixToOneWorkerBeforeAnyReportOfIt) {
  Start(4);
  const Effects::Submit first = Submit(Prompt(4000, 1, 8));
  SendFirstToken(first);
  EXPECT_EQ(Submit(Prompt(4000, 1, 9)).worker, first.worker);
}

TEST_F(PlacementTest, SpreadsAPrefixThatAllRequestsShare) {
  Start(4);
  Cache(1, Prompt(4096));
  std::map<WorkerId, int> requests;
  for (TokenId tail = 100; tail < 132; ++tail) {
    const Effects::Submit submit = Submit(Prompt(4096, 50, tail));
    SendFirstToken(submit);
    ++requests[submit.worker];
  }
  EXPECT_EQ(requests.size(), 4);
  for (const auto& [worker, count] : requests) EXPECT_LT(count, 16);
}

TEST_F(PlacementTest, TheBaselinesAskForNoCacheAndUseNone) {
  Start(2, 0, {.placement = {.policy = RoutingPolicy::kLeastLoaded}});
  EXPECT_THAT(dispatcher_->TakeEffects().watches, IsEmpty());
  Cache(1, Prompt(640));
  Report(1, {.running_sequences = 1});
  EXPECT_EQ(DecodeWorkerFor(Prompt(640)), 2);
  EXPECT_EQ(DecodeWorkerFor(Prompt(640)), 2);

  Start(2, 0, {.placement = {.policy = RoutingPolicy::kRoundRobin}});
  Report(1, {.running_sequences = 100});
  for (const uint64_t worker : {1, 2, 1, 2}) EXPECT_EQ(DecodeWorkerFor(Prompt(640)), worker);
}

TEST_F(PlacementTest, AsksOnceForTheWholeCacheAfterAGap) {
  Start(1);
  EXPECT_THAT(dispatcher_->TakeEffects().watches, ElementsAre(WorkerId{1}));
  Cache(1, Prompt(160), 1);
  Cache(1, Prompt(320), 3);
  Cache(1, Prompt(480), 4);
  EXPECT_THAT(dispatcher_->TakeEffects().watches, ElementsAre(WorkerId{1}));
  EXPECT_EQ(dispatcher_->indexed_blocks(), 10);
  Cache(1, Prompt(32), 0);
  EXPECT_EQ(dispatcher_->indexed_blocks(), 2);
  Cache(1, Prompt(48), 1);
  EXPECT_EQ(dispatcher_->indexed_blocks(), 3);
}

TEST_F(PlacementTest, ANewWorkerInheritsNothingOfALostOne) {
  Start(1, 1);
  Cache(2, Prompt(160));
  const Effects::Submit submit = Submit(Prompt(640));
  ASSERT_EQ(submit.prefill_address, AddressOf(2));
  Lose(WorkerId{2});
  EXPECT_EQ(dispatcher_->indexed_blocks(), 40) << "only the decode worker's";
  Add(3, WorkerRole::kPrefill);
  dispatcher_->Cancel(submit.id);
  EXPECT_EQ(dispatcher_->indexed_blocks(), 0);
}

TEST_F(PlacementTest, ExpectsNothingOfAWorkerThatTellsOfNoCache) {
  Start(0);
  Add(1, WorkerRole::kDecode);
  Submit(Prompt(640));
  EXPECT_EQ(dispatcher_->indexed_blocks(), 0);
}

TEST_F(PlacementTest, PicksThePrefillWorkerByItsOwnCache) {
  Start(1, 3);
  Cache(3, Prompt(640));
  EXPECT_EQ(Submit(Prompt(1000)).prefill_address, AddressOf(3));
}

TEST_F(PlacementTest, PrefersAPrefillWorkerOnTheDecodeWorkersHostUnlessItIsBusy) {
  Start(1, 2);
  Add(4, WorkerRole::kPrefill, "w1", "10.0.0.1:8200");
  EXPECT_EQ(Submit(Prompt(0, 1000, 8)).prefill_address, "10.0.0.1:8200");
  EXPECT_EQ(Submit(Prompt(0, 1000, 9)).prefill_address, AddressOf(2));
}

TEST_F(PlacementTest, PrefillsOnTheDecodeWorkerWhenLittleIsUncachedThere) {
  Start(1, 1);
  Cache(1, Prompt(4000));
  Cache(2, Prompt(4000));
  EXPECT_EQ(Submit(Prompt(4000, 32, 8)).prefill_address, "");
  EXPECT_EQ(Submit(Prompt(4000, 33, 9)).prefill_address, AddressOf(2));

  Start(1, 1);
  Cache(1, Prompt(4000));
  EXPECT_EQ(Submit(Prompt(4000, 200)).prefill_address, "") << "the prefill worker would compute it all";
}

TEST_F(PlacementTest, PrefillsOnTheDecodeWorkerWhenThePrefillWorkersAreTheQueue) {
  Start(1, 1, {.placement = {.max_prefill_queue_tokens = 1000}});
  Report(2, {.queued_tokens = 1000});
  EXPECT_EQ(Submit(Prompt(0, 100, 8)).prefill_address, AddressOf(2));
  Report(2, {.queued_tokens = 2000});
  EXPECT_EQ(Submit(Prompt(0, 100, 9)).prefill_address, "");
  Report(1, {.queued_tokens = 2000});
  EXPECT_EQ(Submit(Prompt(0, 100, 10)).prefill_address, AddressOf(2)) << "both have a queue";

  Start(1, 1, {.disaggregation = Disaggregation::kAlways});
  Report(2, {.queued_tokens = 1'000'000});
  EXPECT_EQ(Submit(Prompt(100)).prefill_address, AddressOf(2));
}

TEST_F(PlacementTest, AStreamNeverChangesWeights) {
  Start(1);
  const Effects::Submit begun = Submit(Prompt(10));
  const Effects::Submit waiting = Submit(Prompt(10));
  SendFirstToken(begun);
  Add(2, WorkerRole::kDecode, "w2");
  const Effects effects = Lose(begun.worker);
  ASSERT_EQ(effects.submits.size(), 1);
  EXPECT_EQ(effects.submits[0].id, waiting.id);
  ASSERT_EQ(effects.deliveries.size(), 1);
  EXPECT_EQ(effects.deliveries[0].output.id, begun.id);
  EXPECT_THAT(effects.deliveries[0].output.error.message(), HasSubstr("no other with its weights"));
}

}  // namespace
}  // namespace baton::router
