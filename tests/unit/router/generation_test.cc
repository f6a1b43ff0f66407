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
    generation_ = std::make_unique<Generation>(PlanGeneration(request, model_, kTinyLimits).value(), model_,
                                               sink_, metrics_, absl::UnixEpoch());
  }
  std::vector<int> Deliver(int prompt, RequestOutput output,
                           std::optional<Placement> placement = std::nullopt) {
    return generation_->OnDelivery(prompt, {std::move(output), std::move(placement)}, absl::UnixEpoch());
  }

  const ServedModel model_ = TinyModel();
  prometheus::Registry registry_;
  RouterMetrics metrics_{registry_, "tiny"};
  std::shared_ptr<RecordingSink> sink_ = std::make_shared<RecordingSink>();
  std::unique_ptr<Generation> generation_;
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

}  // namespace
}  // namespace baton::router
