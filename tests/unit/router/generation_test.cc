#include "services/router/generation/generation.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <prometheus/registry.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "services/router/generation/choice_text.h"
#include "services/router/generation/plan.h"
#include "services/router/openai/reply_writer.h"
#include "tests/support/status_testing.h"
#include "tests/unit/router/tiny_model.h"

namespace baton::router {
namespace {

using Tokens = std::vector<TokenId>;

ChoiceOutput Sampled(const Tokens& tokens, std::optional<FinishReason> finish_reason = std::nullopt,
                     int index = 0) {
  ChoiceOutput output{.index = index, .finish_reason = finish_reason};
  for (const TokenId token : tokens) output.tokens.push_back({.token = token});
  return output;
}

TEST(PlanTest, TheClientsValuesBeatTheModelsDefaults) {
  ServedModel model = TinyModel();
  model.defaults.temperature = 0.5F;
  model.defaults.top_k = 3;
  ASSERT_OK_AND_ASSIGN(const auto plan,
                       PlanGeneration({.prompts = {"abc"}, .n = 2, .top_k = -1}, model, kTinyLimits));
  const Request& request = plan.requests.at(0);
  EXPECT_EQ(request.prompt, (Tokens{kAb, kC}));
  EXPECT_EQ(request.choices.size(), 2);
  EXPECT_EQ(request.sampling.temperature, 0.5F);
  EXPECT_EQ(request.sampling.top_k, 0);
  EXPECT_EQ(request.sampling.max_tokens, 30);
}

TEST(PlanTest, EosIsAStopTokenUnlessIgnored) {
  GenerationRequest request{.prompts = {"a"}, .text = {.stop_token_ids = {kC, kC}}};
  EXPECT_EQ(PlanGeneration(request, TinyModel(), kTinyLimits)->requests[0].sampling.stop_token_ids,
            (Tokens{kC, kEos}));
  request.ignore_eos = true;
  EXPECT_EQ(PlanGeneration(request, TinyModel(), kTinyLimits)->requests[0].sampling.stop_token_ids,
            Tokens{kC});
}

TEST(PlanTest, EachPromptGetsItsOwnSeedUnlessOneIsGiven) {
  GenerationRequest request{.prompts = {"a", "a"}};
  ASSERT_OK_AND_ASSIGN(const auto unseeded, PlanGeneration(request, TinyModel(), kTinyLimits));
  EXPECT_NE(unseeded.requests[0].sampling.seed, unseeded.requests[1].sampling.seed);
  request.seed = 5;
  EXPECT_EQ(PlanGeneration(request, TinyModel(), kTinyLimits)->requests[1].sampling.seed, 5);
}

TEST(PlanTest, RefusesWhatCannotRun) {
  ServedModel model = TinyModel();
  const auto plan = [&](const GenerationRequest& request) {
    return PlanGeneration(request, model, kTinyLimits);
  };
  EXPECT_THAT(plan({.prompts = {"a"}, .n = 0}), FailsWith("n is 0"));
  EXPECT_THAT(plan({.prompts = {"a"}, .max_tokens = 0}), FailsWith("max_tokens is 0"));
  EXPECT_THAT(plan({.prompts = {"a", Tokens{8}}}), FailsWith("prompt[1]: prompt holds token id 8"));
  EXPECT_THAT(plan({.prompts = {std::string(32, 'c')}}), FailsWith("32 tokens but --max-model-len is 32"));
  EXPECT_THAT(plan({.prompts = {std::string(1 << 20, 'c')}}), FailsWith("MiB of text"));
  EXPECT_THAT(plan({.prompts = {"a"}, .text = {.stop = {std::string(9000, 'a')}}}), FailsWith("9,000 bytes"));
  ASSERT_OK_AND_ASSIGN(const auto chat,
                       Conversation::FromJsonText(R"({"messages": [{"role": "assistant"}]})"));
  EXPECT_THAT(plan({.prompts = {chat}}), FailsWith("no chat template"));
  model.tokenizer.reset();
  EXPECT_THAT(plan({.prompts = {"a"}}), FailsWith("no tokenizer.json"));
  EXPECT_OK(plan({.prompts = {Tokens{kA}}}));
}

// The merged deltas of `tokens`, given `step` at a time.
ChoiceDelta Decode(const Tokens& tokens, FinishReason reason, const TextOptions& options, int min_tokens = 0,
                   size_t step = 1) {
  const ServedModel model = TinyModel();
  ChoiceText text(model.tokenizer, Tokens{kA}, options, min_tokens);
  ChoiceDelta whole;
  for (size_t begin = 0; !whole.finish_reason; begin += step) {
    const bool is_last = begin + step >= tokens.size();
    const Tokens piece(tokens.data() + begin, tokens.data() + (is_last ? tokens.size() : begin + step));
    Merge(text.Advance(Sampled(piece, is_last ? std::optional(reason) : std::nullopt)), whole);
  }
  return whole;
}

TEST(ChoiceTextTest, AStopStringCutsTheSameHoweverTokensAreGrouped) {
  for (size_t step = 1; step <= 6; ++step) {
    const ChoiceDelta whole =
        Decode({kC, kAb, kHalf1, kHalf2, kC, kC}, FinishReason::kLength, {.stop = {"bé"}}, 0, step);
    EXPECT_EQ(whole.text, "ca");
    EXPECT_EQ(whole.tokens.size(), 4);
    EXPECT_EQ(whole.finish_reason, FinishReason::kStop);
    EXPECT_EQ(whole.stop_reason, StopReason("bé"));
  }
}

TEST(ChoiceTextTest, NoStopStringCountsWithinMinTokens) {
  EXPECT_EQ(Decode({kA, kC, kB, kC, kA}, FinishReason::kLength, {.stop = {"c"}}, /*min_tokens=*/2).text,
            "acb");
}

TEST(ChoiceTextTest, TheEndReleasesWhatWasHeldBack) {
  EXPECT_EQ(Decode({kC, kA}, FinishReason::kLength, {.stop = {"ab"}}).text, "ca");
  EXPECT_EQ(Decode({kC, kHalf1}, FinishReason::kLength, {}).text, "c\uFFFD");
}

TEST(ChoiceTextTest, AStopTokenCountsButItsTextIsLeftOut) {
  const ChoiceDelta whole = Decode({kA, kC}, FinishReason::kStop, {.stop_token_ids = {kC}});
  EXPECT_EQ(whole.text, "a");
  EXPECT_EQ(whole.tokens.size(), 2);
  EXPECT_EQ(whole.stop_reason, StopReason(TokenId{kC}));
  const TextOptions keep_all{.include_stop_str_in_output = true, .skip_special_tokens = false};
  EXPECT_EQ(Decode({kA, kEos}, FinishReason::kStop, keep_all).text, "a<eos>");
}

struct RecordingSink final : GenerationSink {
  void OnDelta(ChoiceDelta delta, const Progress& now) override {
    deltas.push_back(std::move(delta));
    progress = now;
  }
  void OnError(const absl::Status& status) override { error = status; }

  std::vector<ChoiceDelta> deltas;
  Progress progress;
  absl::Status error;
};

class GenerationTest : public testing::Test {
 protected:
  void Start(const GenerationRequest& request) {
    generation_ = std::make_unique<Generation>(
        PlanGeneration(request, model_, kTinyLimits).value(), model_, sink_, metrics_, absl::UnixEpoch(),
        [this](Outcome outcome) { outcomes_.push_back(std::move(outcome)); });
  }
  std::vector<int> Deliver(int prompt, RequestOutput output,
                           std::optional<Placement> placement = std::nullopt) {
    return generation_->OnDelivery(prompt, {std::move(output), std::move(placement)}, now_);
  }
  void DeliverAt(int second, RequestOutput output, std::optional<Placement> placement = std::nullopt) {
    now_ = absl::FromUnixSeconds(second);
    Deliver(0, std::move(output), std::move(placement));
  }
  // Of the last generation to end.
  std::vector<int64_t> StageSeconds(int end) const {
    const Stages stages = SplitTime(outcomes_.back(), absl::FromUnixSeconds(end));
    return {absl::ToInt64Seconds(stages.queue), absl::ToInt64Seconds(stages.prefill),
            absl::ToInt64Seconds(stages.transfer), absl::ToInt64Seconds(stages.decode)};
  }

  const ServedModel model_ = TinyModel();
  prometheus::Registry registry_;
  RouterMetrics metrics_{registry_, "tiny"};
  std::shared_ptr<RecordingSink> sink_ = std::make_shared<RecordingSink>();
  std::unique_ptr<Generation> generation_;
  absl::Time now_ = absl::UnixEpoch();
  std::vector<Outcome> outcomes_;
};

TEST_F(GenerationTest, TellsWhichChoiceToCancelAndDropsItsLateTokens) {
  Start({.prompts = {"ab"}, .n = 2, .text = {.stop = {"c"}}});
  EXPECT_EQ(
      Deliver(0, {.prompt = PromptReport{}, .choices = {Sampled({kA}), Sampled({kC}, std::nullopt, 1)}}),
      std::vector{1});
  EXPECT_FALSE(sink_->progress.finished);
  Deliver(0, {.choices = {Sampled({kB}, std::nullopt, 1), Sampled({kB}, FinishReason::kLength)}});
  EXPECT_TRUE(generation_->ended());
  EXPECT_EQ(sink_->deltas.size(), 3);
  EXPECT_EQ(sink_->progress.usage.completion_tokens, 3);
}

TEST_F(GenerationTest, ScoresAListOfPromptsWithoutGenerating) {
  Start({.prompts = {"abc", Tokens{kC}}, .max_tokens = 0, .echo = true});
  for (const int prompt : {1, 0}) {
    Deliver(prompt,
            {.prompt = PromptReport{.cached_tokens = 1}, .choices = {Sampled({kA}, FinishReason::kLength)}});
  }
  ASSERT_TRUE(sink_->progress.finished);
  EXPECT_EQ(sink_->deltas.at(0).index, 1);
  EXPECT_EQ(sink_->deltas.at(0).text, "c");
  EXPECT_EQ(sink_->deltas.at(1).text, "abc");
  EXPECT_EQ(sink_->progress.usage.prompt_tokens, 3);
  EXPECT_EQ(sink_->progress.usage.completion_tokens, 0);
  EXPECT_EQ(sink_->progress.usage.cached_tokens, 2);
}

TEST_F(GenerationTest, TheTraceNamesWhoComputedThePromptAndWhoFinished) {
  Start({.prompts = {"a"}});
  Deliver(0, {.prompt = PromptReport{.remote = true}, .choices = {Sampled({kA})}}, Placement{"d1", "p1"});
  Deliver(0, {.choices = {Sampled({kA}, FinishReason::kLength)}}, Placement{"d2", "p2", 1});
  EXPECT_EQ(sink_->progress.trace.placement.prefill_worker, "p1");
  EXPECT_EQ(sink_->progress.trace.placement.decode_worker, "d2");

  Start({.prompts = {"a"}});
  Deliver(0, {.prompt = PromptReport{.remote = false}, .choices = {Sampled({kA})}}, Placement{"d1", "p1"});
  EXPECT_EQ(sink_->progress.trace.placement.prefill_worker, "");
}

RequestOutput FirstToken(bool remote, std::optional<FinishReason> finish_reason = std::nullopt) {
  return {.prompt = PromptReport{.queue_seconds = 1, .remote = remote},
          .choices = {Sampled({kA}, finish_reason)}};
}

TEST_F(GenerationTest, TransferIsTheWaitForTheFirstHandOffsKv) {
  Start({.prompts = {"a"}});
  DeliverAt(3, FirstToken(/*remote=*/true), Placement{"d1", "p1"});
  DeliverAt(7, {.transfer = TransferReport{100, "cma", 5}});
  DeliverAt(9, {.transfer = TransferReport{50, "tcp", 1}, .choices = {Sampled({kA})}, .preemptions = 2});
  DeliverAt(15, {.choices = {Sampled({kA}, FinishReason::kLength)}, .preemptions = 1},
            Placement{"d2", "", 1});
  ASSERT_EQ(outcomes_.size(), 1);
  EXPECT_THAT(StageSeconds(15), testing::ElementsAre(1, 2, 4, 8));
  const Outcome& outcome = outcomes_.back();
  EXPECT_EQ(outcome.kv_path, "cma");
  EXPECT_EQ(outcome.kv_bytes, 150);
  EXPECT_EQ(outcome.preemptions, 3);
  EXPECT_EQ(outcome.migrations, 1);
}

TEST_F(GenerationTest, TheStagesAddUpHoweverItEnds) {
  Start({.prompts = {"a"}});
  generation_->Fail(absl::UnavailableError("lost"));
  EXPECT_THAT(StageSeconds(9), testing::ElementsAre(9, 0, 0, 0));

  for (const bool remote : {false, true}) {
    Start({.prompts = {"a"}});
    DeliverAt(3, FirstToken(remote));
    generation_->Abandon();
    EXPECT_THAT(StageSeconds(9), testing::ElementsAre(1, 2, remote ? 6 : 0, remote ? 0 : 6));
  }

  Start({.prompts = {"a"}});
  DeliverAt(3, FirstToken(/*remote=*/true, FinishReason::kStop));
  EXPECT_THAT(StageSeconds(4), testing::ElementsAre(1, 2, 0, 1));

  // The hand-off fails after its first token, and the decode worker computes the prompt again.
  Start({.prompts = {"a"}});
  DeliverAt(3, FirstToken(/*remote=*/true));
  DeliverAt(8, {.choices = {Sampled({kA}, FinishReason::kLength)}});
  EXPECT_THAT(StageSeconds(8), testing::ElementsAre(1, 2, 5, 0));
  EXPECT_EQ(outcomes_.size(), 5);
}

TEST_F(GenerationTest, TheOutcomeSumsOverPrompts) {
  Start({.prompts = {"ab", "c"}});
  Deliver(1,
          {.prompt = PromptReport{.cached_tokens = 1, .restored_tokens = 1},
           .choices = {Sampled({kEos}, FinishReason::kStop)}},
          Placement{"d2", "", 2});
  Deliver(0, {.prompt = PromptReport{.cached_tokens = 1}, .choices = {Sampled({kA}, FinishReason::kLength)}},
          Placement{"d1", "", 1});
  const Outcome& outcome = outcomes_.at(0);
  EXPECT_EQ(DescribeFinish(outcome), "stop,length");
  EXPECT_EQ(outcome.decode_worker, "d1");
  EXPECT_EQ(outcome.usage.cached_tokens, 2);
  EXPECT_EQ(outcome.restored_tokens, 1);
  EXPECT_EQ(outcome.migrations, 3);
}

}  // namespace
}  // namespace baton::router
