// The real scheduler keeps two steps with drafts in flight on a real back end, so that the back end judges
// the drafts and moves the next step. Every token and logprob must be that of plain decoding.
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "engine/core/scheduler.h"
#include "engine/model/model.h"
#include "tests/support/backend/devices.h"
#include "tests/support/fake/fake_model.h"
#include "tests/support/fake/knowing_drafter.h"
#include "tests/support/status_testing.h"
#include "tests/unit/model/model_folder.h"

namespace baton {
namespace {

constexpr StepLimits kLimits = {
    .max_rows = 256, .max_spans = 8, .max_samples = kMaxChoices, .max_edits = 1 << 14, .max_positions = 640};
constexpr int kOutputTokens = 90;

struct Outcome {
  std::map<size_t, std::vector<SampledToken>> answers;  // By the prompt's length.
  DraftCounts drafted;
  int rollbacks = 0;
};

// They cross the ends of blocks, tiles, windows and attention's pieces, at 128 and at 512.
std::vector<Request> Requests() {
  std::vector<Request> requests;
  for (const int length : {1, 50, 101, 455, 470, 483}) {
    Request& request = requests.emplace_back(MakeRequest(length, kOutputTokens, /*family=*/length));
    request.sampling.temperature = 1;
    request.sampling.frequency_penalty = length % 2 == 0 ? 0 : 0.3F;
    // The drafter knows only these.
    for (TokenId token = 0; token < FakeModel::kVocabSize; ++token)
      request.sampling.logit_bias.emplace_back(token, 100);
  }
  return requests;
}

Outcome Serve(Backend& backend, const KvLayout& layout, const Speculator::Options& speculation) {
  Scheduler scheduler(layout, {.limits = kLimits, .speculation = speculation});
  for (const Request& request : Requests()) scheduler.Add(RequestId{request.prompt.size()}, request, {}, {});
  Outcome outcome;
  for (int in_flight = 0;; --in_flight) {
    for (;; ++in_flight) {
      std::optional<StepPlan> plan = scheduler.Schedule({});
      if (!plan) break;
      outcome.rollbacks += static_cast<int>(plan->rollbacks.size());
      CHECK_OK(backend.Launch(*std::move(plan)));
    }
    if (in_flight == 0) return outcome;
    scheduler.Commit(backend.Wait().value());
    for (const RequestOutput& output : scheduler.TakeNews().outputs) {
      outcome.drafted += output.drafted;
      std::vector<SampledToken>& answer = outcome.answers[static_cast<size_t>(output.id)];
      for (const ChoiceOutput& choice : output.choices)
        answer.insert(answer.end(), choice.tokens.begin(), choice.tokens.end());
    }
  }
}

using Case = std::pair<std::string, DType>;
using RollbackTest = testing::TestWithParam<std::tuple<Case, std::string>>;

TEST_P(RollbackTest, GivesPlainDecodingsBits) {
  const auto& [model_case, device] = GetParam();
  const auto& [name, kv_type] = model_case;
  if (IsMissing(device)) GTEST_SKIP() << "no GPU";
  // Only a GPU has other kernels for those widths.
  ASSERT_OK_AND_ASSIGN(const ModelConfig config, device == "cuda" ? LoadWithPublishedWidths(name)
                                                                  : LoadModelConfig(RecordedCase(name)));
  ASSERT_OK_AND_ASSIGN(const auto backend, CreateBackend(device, {.limits = kLimits,
                                                                  .vocab_size = config.vocab_size,
                                                                  .num_heads = config.num_heads,
                                                                  .head_dim = config.LargestHeadDim(),
                                                                  .kv_type = kv_type}));
  ASSERT_OK_AND_ASSIGN(const auto model, LoadModel(config, nullptr, kLimits.max_positions, *backend));
  const KvLayout layout = MakeKvLayout(config, 16, kv_type).SizedForTokens(4096, kLimits.max_spans);
  ASSERT_OK(backend->Start(layout, [&](Ops& ops) { model->Forward(ops); }));

  const Outcome plain = Serve(*backend, layout, {});
  const AnswerOf answer_of = [&](const Request& request, int) {
    return plain.answers.at(request.prompt.size());
  };
  for (const int most_drafts : {3, 9}) {
    const Outcome drafted = Serve(*backend, layout,
                                  {.drafter = MakeKnowingDrafter(answer_of, /*miss_one_in=*/6),
                                   .max_tokens = most_drafts,
                                   .adapts = false,
                                   .may_wait = false});
    EXPECT_TRUE(drafted.answers == plain.answers);
    EXPECT_GT(drafted.rollbacks, kOutputTokens);
    EXPECT_GT(drafted.drafted.accepted_tokens, kOutputTokens);
    EXPECT_GT(drafted.drafted.tokens, drafted.drafted.accepted_tokens + kOutputTokens);
  }
}

INSTANTIATE_TEST_SUITE_P(
    Cases, RollbackTest,
    testing::Combine(testing::Values(Case("qwen2_yarn_mixed_windows", DType::kBf16),
                                     Case("gpt_oss", DType::kFp8), Case("gemma4_moe", DType::kNvfp4),
                                     Case("deepseek_v3", DType::kBf16), Case("deepseek_v3", DType::kFp8),
                                     Case("deepseek_v32", DType::kFp8), Case("deepseek_v4", DType::kBf16)),
                     EveryDevice()),
    [](const auto& info) {
      const Case& model_case = std::get<0>(info.param);
      return model_case.first + (model_case.second == DType::kBf16 ? "_" : "_quantised_") +
             std::get<1>(info.param);
    });

}  // namespace
}  // namespace baton
