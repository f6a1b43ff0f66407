#include "services/router/dispatch/dispatcher.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tests/support/status_testing.h"
#include "tests/unit/router/fake_workers.h"

namespace baton::router {
namespace {

using ::testing::HasSubstr;

constexpr RequestId kFirst{1};

class DispatcherTest : public testing::Test {
 protected:
  DispatcherTest() { Restart({}); }

  void Restart(DispatcherOptions options) {
    options.model_names = {kModel};
    dispatcher_ = std::make_unique<Dispatcher>(std::move(options));
  }

  void Add(uint64_t worker, WorkerIdentity identity) {
    dispatcher_->AddWorker(WorkerId{worker}, AddressOf(worker), std::move(identity), now_);
  }
  void AddDecode(uint64_t worker) { Add(worker, MakeIdentity(worker, WorkerRole::kDecode)); }
  void AddPrefill(uint64_t worker) { Add(worker, MakeIdentity(worker, WorkerRole::kPrefill)); }

  Effects::Submit Submit(Request request) {
    dispatcher_->Submit(RequestId{++last_request_}, std::move(request));
    return dispatcher_->TakeEffects().submits.at(0);
  }

  Effects Output(uint64_t worker, RequestOutput output) {
    dispatcher_->OnWorkerMessage(WorkerId{worker}, {}, {std::move(output)}, now_);
    return dispatcher_->TakeEffects();
  }

  void Report(uint64_t worker, WorkerLoad load) {
    dispatcher_->OnWorkerMessage(WorkerId{worker}, std::move(load), {}, now_);
  }

  Effects Lose(uint64_t worker) {
    dispatcher_->RemoveWorker(WorkerId{worker}, "killed", now_);
    return dispatcher_->TakeEffects();
  }

  Effects TickFor(absl::Duration duration) {
    for (const absl::Time end = now_ + duration; now_ < end;)
      dispatcher_->Tick(now_ += absl::Milliseconds(100));
    return dispatcher_->TakeEffects();
  }

  const Worker& WorkerAt(uint64_t worker) const { return dispatcher_->workers().all().at(WorkerId{worker}); }

  std::unique_ptr<Dispatcher> dispatcher_;
  absl::Time now_ = absl::UnixEpoch();
  uint64_t last_request_ = 0;
};

ChoiceOutput Token(int index, TokenId token, std::optional<FinishReason> finish_reason = std::nullopt) {
  return {.index = index, .tokens = {{.token = token}}, .finish_reason = finish_reason};
}

TEST_F(DispatcherTest, IsUnavailableWithoutAReadyDecodeWorker) {
  AddPrefill(1);
  EXPECT_TRUE(absl::IsUnavailable(dispatcher_->Admit(1)));
  AddDecode(2);
  EXPECT_OK(dispatcher_->Admit(1));
  Report(2, {.draining = true});
  EXPECT_TRUE(absl::IsUnavailable(dispatcher_->Admit(1)));
}

TEST_F(DispatcherTest, BoundsOnlyTheRequestsThatWaitForAFirstToken) {
  Restart({.max_queued_requests = 2});
  AddDecode(1);
  Submit(MakeRequest(4));
  EXPECT_TRUE(absl::IsResourceExhausted(dispatcher_->Admit(2)));
  Submit(MakeRequest(4));
  EXPECT_TRUE(absl::IsResourceExhausted(dispatcher_->Admit(1)));
  Output(1, {.id = kFirst, .prompt = PromptReport{}, .choices = {Token(0, 5)}});
  EXPECT_OK(dispatcher_->Admit(1));
  EXPECT_TRUE(absl::IsInvalidArgument(dispatcher_->Admit(3))) << "no retry could ever succeed";
}

TEST_F(DispatcherTest, PicksTheLeastLoadedCountingItsOwnAndOtherRoutersWork) {
  AddDecode(1);
  AddDecode(2);
  Report(1, {.running_sequences = 2, .waiting_sequences = 1});
  EXPECT_EQ(Submit(MakeRequest(4, /*n=*/2)).worker, WorkerId{2});
  EXPECT_EQ(Submit(MakeRequest(4, /*n=*/2)).worker, WorkerId{2});
  EXPECT_EQ(Submit(MakeRequest(4, /*n=*/2)).worker, WorkerId{1});
  Report(2, {.running_sequences = 4});  // All of them this router's, so not counted twice.
  EXPECT_EQ(Submit(MakeRequest(4)).worker, WorkerId{2});
}

TEST_F(DispatcherTest, DisaggregatesAsTheModeSays) {
  const auto sent_away = [&](Disaggregation mode, int prompt_tokens) {
    Restart({.disaggregation = mode, .max_local_prompt_tokens = 8});
    AddPrefill(1);
    AddDecode(2);
    return Submit(MakeRequest(prompt_tokens)).prefill_incarnation == "incarnation-1";
  };
  EXPECT_TRUE(sent_away(Disaggregation::kAlways, 1));
  EXPECT_FALSE(sent_away(Disaggregation::kAuto, 8));
  EXPECT_TRUE(sent_away(Disaggregation::kAuto, 9));
  EXPECT_FALSE(sent_away(Disaggregation::kNever, 400));
}

TEST_F(DispatcherTest, PairsOnlyEqualFingerprints) {
  AddDecode(1);
  WorkerIdentity other_weights = MakeIdentity(2, WorkerRole::kPrefill);
  other_weights.fingerprint["weights"] = "w2";
  Add(2, other_weights);
  EXPECT_EQ(Submit(MakeRequest(100)).prefill_address, "");
  AddPrefill(3);
  EXPECT_EQ(Submit(MakeRequest(100)).prefill_address, AddressOf(3));
}

TEST_F(DispatcherTest, IgnoresAnotherModelButNotAnotherSpelling) {
  uint64_t worker = 0;
  const auto add = [&](const char* model) {
    WorkerIdentity identity = MakeIdentity(++worker, WorkerRole::kDecode);
    identity.model = model;
    Add(worker, identity);
    return WorkerAt(worker).state;
  };
  EXPECT_EQ(add("other/model"), WorkerState::kIgnored);
  EXPECT_THAT(WorkerAt(1).detail, HasSubstr("other/model but this router serves org/model"));
  EXPECT_TRUE(absl::IsUnavailable(dispatcher_->Admit(1)));
  EXPECT_EQ(add("org/model/"), WorkerState::kReady);
  EXPECT_EQ(add("/cache/hub/models--org--model/snapshots/abc"), WorkerState::kReady);
}

TEST_F(DispatcherTest, UsesAWorkerUnderOneAddressAtATime) {
  AddDecode(1);
  Add(2, MakeIdentity(1, WorkerRole::kDecode));
  EXPECT_EQ(WorkerAt(2).state, WorkerState::kIgnored);
  EXPECT_EQ(Lose(1).disconnects, std::vector{WorkerId{2}});
}

TEST_F(DispatcherTest, ResumesUnfinishedChoicesOnAWorkerWithEqualNumerics) {
  AddDecode(1);
  Request request = MakeRequest(4, /*n=*/2);
  request.sampling.prompt_logprobs = 1;
  Submit(request);
  Output(
      1,
      {.id = kFirst, .prompt = PromptReport{}, .choices = {Token(0, 5, FinishReason::kStop), Token(1, 6)}});
  WorkerIdentity idle_gpu = MakeIdentity(2, WorkerRole::kDecode);
  idle_gpu.numerics_id = "gpu";
  Add(2, idle_gpu);
  AddDecode(3);
  Report(3, {.running_sequences = 50});

  const Effects::Submit resumed = Lose(1).submits.at(0);
  EXPECT_EQ(resumed.worker, WorkerId{3});
  ASSERT_EQ(resumed.request.choices.size(), 1);
  EXPECT_EQ(resumed.request.choices[0].index, 1);
  EXPECT_EQ(resumed.request.choices[0].generated, std::vector<TokenId>{6});
  EXPECT_FALSE(resumed.request.sampling.prompt_logprobs.has_value());
  EXPECT_EQ(dispatcher_->migrations(), 1);

  EXPECT_TRUE(Output(1, {.id = kFirst, .choices = {Token(1, 9)}}).deliveries.empty());
  const auto next =
      Output(3, {.id = kFirst, .prompt = PromptReport{}, .choices = {Token(1, 8)}}).deliveries.at(0);
  EXPECT_FALSE(next.output.prompt.has_value());
  EXPECT_EQ(next.placement.value_or(Placement()).decode_worker, AddressOf(3));
}

TEST_F(DispatcherTest, StopsMovingARequestThatKeepsLosingWorkers) {
  Restart({.max_migrations = 2});
  for (uint64_t worker = 1; worker <= 4; ++worker) AddDecode(worker);
  Submit(MakeRequest(4));
  EXPECT_EQ(Lose(1).submits.size(), 1);
  EXPECT_EQ(Lose(2).submits.size(), 1);
  const Effects effects = Lose(3);
  EXPECT_TRUE(effects.submits.empty());
  EXPECT_TRUE(absl::IsUnavailable(effects.deliveries.at(0).output.error));
}

TEST_F(DispatcherTest, DoesNotHoldARollingRestartAgainstARequest) {
  Restart({.max_migrations = 1});
  for (uint64_t worker = 1; worker <= 6; ++worker) AddDecode(worker);
  Submit(MakeRequest(4));
  for (uint64_t worker = 1; worker <= 3; ++worker) {
    Report(worker, {.draining = true});
    EXPECT_EQ(Lose(worker).submits.size(), 1);
  }
  EXPECT_EQ(Lose(4).submits.size(), 1);
  EXPECT_THAT(Lose(5).deliveries.at(0).output.error, FailsWith("--max-migrations"));
}

TEST_F(DispatcherTest, RetriesElsewhereOnlyWhatAWorkerFoundUnavailable) {
  AddDecode(1);
  AddDecode(2);
  Submit(MakeRequest(4));
  const Effects moved =
      Output(1, {.id = kFirst, .finished = true, .error = absl::UnavailableError("leaving")});
  EXPECT_EQ(moved.submits.at(0).worker, WorkerId{2});
  EXPECT_TRUE(moved.deliveries.empty());
  const Effects failed = Output(2, {.id = kFirst, .finished = true, .error = InvalidArgument("no good")});
  EXPECT_THAT(failed.deliveries.at(0).output.error, FailsWith("no good"));
}

TEST_F(DispatcherTest, CancellingTheLastChoiceCancelsTheRequest) {
  AddDecode(1);
  Submit(MakeRequest(4, /*n=*/2));
  dispatcher_->CancelChoice(kFirst, 0);
  EXPECT_EQ(dispatcher_->TakeEffects().cancels.at(0).choice_index, 0);
  const Effects late =
      Output(1, {.id = kFirst, .prompt = PromptReport{}, .choices = {Token(0, 5), Token(1, 6)}});
  EXPECT_EQ(late.deliveries.at(0).output.choices.size(), 1);
  dispatcher_->CancelChoice(kFirst, 1);
  EXPECT_FALSE(dispatcher_->TakeEffects().cancels.at(0).choice_index.has_value());
  EXPECT_EQ(dispatcher_->running_requests(), 0);
}

TEST_F(DispatcherTest, GivesUpOnASilentWorkerAndLaterForgetsIt) {
  AddDecode(1);
  EXPECT_TRUE(TickFor(absl::Seconds(3)).disconnects.empty());
  Report(1, {});
  EXPECT_TRUE(TickFor(absl::Seconds(4)).disconnects.empty());
  EXPECT_EQ(TickFor(absl::Milliseconds(100)).disconnects, std::vector{WorkerId{1}});
  EXPECT_EQ(WorkerAt(1).state, WorkerState::kLost);
  TickFor(absl::Minutes(6));
  EXPECT_TRUE(dispatcher_->workers().all().empty());
}

TEST_F(DispatcherTest, DoesNotBlameWorkersForItsOwnPause) {
  AddDecode(1);
  TickFor(absl::Seconds(1));
  now_ += absl::Minutes(1);
  EXPECT_TRUE(TickFor(absl::Seconds(1)).disconnects.empty());
  // One heard from just after the pause gets no more than the usual time.
  now_ += absl::Minutes(1);
  Report(1, {});
  EXPECT_EQ(TickFor(absl::Seconds(5)).disconnects.size(), 1);
}

}  // namespace
}  // namespace baton::router
