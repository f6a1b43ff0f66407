// A back end's sampler against the reference, on the logits that the back end itself reports.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "tests/support/backend/devices.h"
#include "tests/support/backend/plan_builder.h"
#include "tests/support/status_testing.h"
#include "tests/unit/backend/lookup_model.h"
#include "tests/unit/backend/reference_sampler.h"

namespace baton {
namespace {

// The rows of logits. They pass through bf16, so each has many ties.
enum Row : uint8_t { kNormal, kPeaked, kCrowded, kAllEqual, kTiedAtTheTop, kAllNegative, kNumRows };

constexpr TokenId kTiedTokens[] = {77, 500, 1002};

float MakeLogit(int row, TokenId token, float normal) {
  switch (row) {
    case kNormal:
      return 2 * normal;
    case kPeaked:
      return 9 * normal;
    case kCrowded:
      return normal / 100;
    case kAllEqual:
      return 1.5F;
    case kTiedAtTheTop:
      return std::ranges::count(kTiedTokens, token) > 0 ? 7 : normal;
    default:
      return normal - 60;
  }
}

void ExpectClose(float actual, float expected) {
  if (actual == expected) return;  // Perhaps -infinity.
  EXPECT_NEAR(actual, expected, 2e-5 + 1e-6 * std::abs(expected));
}

void ExpectMatches(const SampledToken& actual, const SampledToken& expected) {
  EXPECT_EQ(actual.token, expected.token);
  if (!actual.logprobs || !expected.logprobs) {
    EXPECT_EQ(actual.logprobs.has_value(), expected.logprobs.has_value());
    return;
  }
  EXPECT_EQ(actual.logprobs->rank, expected.logprobs->rank);
  ExpectClose(actual.logprobs->logprob, expected.logprobs->logprob);
  ASSERT_EQ(actual.logprobs->top.size(), expected.logprobs->top.size());
  for (size_t i = 0; i < expected.logprobs->top.size(); ++i) {
    EXPECT_EQ(actual.logprobs->top[i].token, expected.logprobs->top[i].token) << "place " << i;
    ExpectClose(actual.logprobs->top[i].logprob, expected.logprobs->top[i].logprob);
  }
}

class SamplerTest : public DeviceTest {
 protected:
  // The default is not a multiple of any vector's width. `nan_tokens` have NaN logits in every row.
  void Start(int vocab_size = 1003, const std::vector<TokenId>& nan_tokens = {}) {
    vocab_size_ = vocab_size;
    std::mt19937 random(vocab_size);
    std::normal_distribution<float> normal;
    std::vector<float> head(size_t{kLookupColumns} * vocab_size);
    for (TokenId token = 0; token < vocab_size; ++token) {
      for (int row = 0; row < kNumRows; ++row)
        head[token * kLookupColumns + row] = MakeLogit(row, token, normal(random));
    }
    for (const size_t token : nan_tokens) head[token * kLookupColumns] = NAN;
    backend_ = StartLookupModel(GetParam(), vocab_size, [&](Backend& backend) {
                 return backend.LoadMatrix(std::array{AsTensor(head, vocab_size)});
               }).value();
  }

  // Adds `count` samples to the next step, each with its own noise.
  void Add(Sample sample, int count = 1, const std::vector<LogitEdit>& edits = {}) {
    sample.first_edit = static_cast<int32_t>(plan_.edits.size());
    sample.num_edits = static_cast<int32_t>(edits.size());
    plan_.edits.insert(plan_.edits.end(), edits.begin(), edits.end());
    for (int i = 0; i < count; ++i, ++draws_) {
      sample.seed = (uint64_t{1} << 63) + draws_ / 4;
      sample.choice = draws_ % 2;
      sample.position = 1 + draws_ / 2 % 2;
      plan_.samples.push_back(sample);
    }
  }

  void AddForEveryRow(Sample sample, int count, const std::vector<LogitEdit>& edits = {}) {
    for (sample.logit_row = 0; sample.logit_row < kNumRows; ++sample.logit_row) Add(sample, count, edits);
  }

  std::vector<TokenId> RunUnchecked() {
    last_plan_ = std::exchange(plan_, LookupPlan(kNumRows));
    previous_result_ = std::exchange(last_result_, RunWithMasks());
    logits_ = backend_->ReadLogits().value();
    std::vector<TokenId> tokens(last_result_.tokens.size());
    std::ranges::transform(last_result_.tokens, tokens.begin(), &SampledToken::token);
    return tokens;
  }

  // Runs the step, and expects of each sample what the reference gives.
  std::vector<TokenId> RunAndCheck() {
    std::vector<TokenId> tokens = RunUnchecked();
    EXPECT_EQ(tokens.size(), last_plan_.samples.size());
    for (size_t i = 0; i < tokens.size() && !HasFailure(); ++i) {
      const Sample& sample = last_plan_.samples[i];
      SCOPED_TRACE(testing::Message() << "row " << sample.logit_row << ", temperature " << sample.temperature
                                      << ", top_k " << sample.top_k << ", top_p " << sample.top_p
                                      << ", min_p " << sample.min_p << ", sample " << i);
      ExpectMatches(last_result_.tokens[i],
                    ReferenceSample(LogitsOf(sample), sample, WithMask(sample, CountedEdits(sample))));
    }
    return tokens;
  }

  std::set<TokenId> DistinctDraws(const Sample& sample, const std::vector<LogitEdit>& edits = {}) {
    Add(sample, 128, edits);
    const std::vector<TokenId> tokens = RunAndCheck();
    return {tokens.begin(), tokens.end()};
  }

  std::span<const float> LogitsOf(const Sample& sample) const {
    return std::span(logits_).subspan(vocab_size_ * sample.logit_row, vocab_size_);
  }

  // Returns the index of a mask that allows about this share of the tokens, and at least the last one.
  int32_t AddMask(double share) {
    std::mt19937 random(masks_.size());
    const size_t first = masks_.size();
    masks_.resize(first + MaskWords(static_cast<int>(vocab_size_)));
    for (TokenId token = 0; std::cmp_less(token, vocab_size_); ++token) {
      const bool allowed =
          std::bernoulli_distribution(share)(random) || std::cmp_equal(token + 1, vocab_size_);
      if (allowed) masks_[first + token / 32] |= MaskBit(token);
    }
    return static_cast<int32_t>(first / (masks_.size() - first));
  }

 private:
  StepResult RunWithMasks() {
    if (!last_plan_.needs_masks()) return RunStep(*backend_, last_plan_).value();
    EXPECT_OK(backend_->Launch(last_plan_));
    EXPECT_OK(backend_->SupplyMasks(masks_));
    return backend_->Wait().value();
  }

  // To the reference, a mask is an edit for each token that it forbids.
  std::vector<LogitEdit> WithMask(const Sample& sample, std::vector<LogitEdit> edits) const {
    for (TokenId token = 0; sample.mask >= 0 && std::cmp_less(token, vocab_size_); ++token) {
      if ((masks_[sample.mask * MaskWords(static_cast<int>(vocab_size_)) + token / 32] & MaskBit(token)) != 0)
        continue;
      std::erase_if(edits, [&](const LogitEdit& edit) { return edit.token == token; });
      edits.push_back({.token = token, .bias = -INFINITY});
    }
    return edits;
  }

  std::vector<uint32_t> masks_;

  std::vector<LogitEdit> CountedEdits(const Sample& sample) const {
    const auto first = last_plan_.edits.begin() + sample.first_edit;
    std::vector<LogitEdit> edits(first, first + sample.num_edits);
    if (sample.uncounted_token >= 0) return edits;
    const TokenId token = previous_result_.tokens[PendingSample(sample.uncounted_token)].token;
    if (std::ranges::count(edits, token, &LogitEdit::token) == 0) edits.push_back({.token = token});
    ++std::ranges::find(edits, token, &LogitEdit::token)->times_generated;
    return edits;
  }

  std::unique_ptr<Backend> backend_;
  size_t vocab_size_ = 0;
  int draws_ = 0;
  StepPlan plan_ = LookupPlan(kNumRows);
  StepPlan last_plan_;
  StepResult last_result_;
  StepResult previous_result_;
  std::vector<float> logits_;
};

TEST_P(SamplerTest, GreedyTakesTheLowestOfTiedTokensAndIgnoresFilters) {
  Start();
  AddForEveryRow({}, 1);
  AddForEveryRow({.top_k = 5, .top_p = 0.5F, .min_p = 0.1F}, 1);
  const std::vector<TokenId> tokens = RunAndCheck();
  EXPECT_EQ(tokens[kAllEqual], 0);
  EXPECT_EQ(tokens[kTiedAtTheTop], kTiedTokens[0]);
}

TEST_P(SamplerTest, Temperature) {
  Start();
  for (const float temperature : {0.01F, 0.3F, 1.0F, 2.0F, 100.0F})
    AddForEveryRow({.temperature = temperature}, 8);
  RunAndCheck();
}

TEST_P(SamplerTest, TopK) {
  Start();
  for (const int top_k : {1, 2, 40, 700, 1002, 1003, 1 << 30})
    AddForEveryRow({.temperature = 1.5F, .top_k = top_k}, 6);
  RunAndCheck();
}

TEST_P(SamplerTest, TopP) {
  Start();
  for (const float top_p : {1e-9F, 0.1F, 0.55F, 0.9F, 0.999F})
    AddForEveryRow({.temperature = 0.8F, .top_p = top_p}, 8);
  RunAndCheck();
}

TEST_P(SamplerTest, MinP) {
  Start();
  for (const float min_p : {1e-4F, 0.05F, 0.5F, 1.0F})
    AddForEveryRow({.temperature = 1.7F, .min_p = min_p}, 8);
  RunAndCheck();
}

TEST_P(SamplerTest, FiltersApplyInOrder) {
  Start();
  AddForEveryRow({.temperature = 2, .top_k = 21, .top_p = 0.5F}, 14);
  AddForEveryRow({.temperature = 2, .top_p = 0.6F, .min_p = 0.3F}, 14);
  AddForEveryRow({.temperature = 0.7F, .top_k = 7, .top_p = 0.8F, .min_p = 0.1F}, 14);
  RunAndCheck();
}

TEST_P(SamplerTest, FiltersCutThroughTiesByLowerId) {
  Start();
  using Set = std::set<TokenId>;
  EXPECT_EQ(DistinctDraws({.logit_row = kAllEqual, .temperature = 1, .top_k = 3}), (Set{0, 1, 2}));
  EXPECT_EQ(DistinctDraws({.logit_row = kAllEqual, .temperature = 1, .top_p = 0.0035F}), (Set{0, 1, 2, 3}));
  // Two of four hold exactly half, which is enough.
  EXPECT_EQ(DistinctDraws({.logit_row = kAllEqual, .temperature = 1, .top_k = 4, .top_p = 0.5F}),
            (Set{0, 1}));
  EXPECT_EQ(DistinctDraws({.logit_row = kTiedAtTheTop, .temperature = 1, .top_k = 2}), (Set{77, 500}));
  EXPECT_EQ(DistinctDraws({.logit_row = kTiedAtTheTop, .temperature = 1, .min_p = 1}), (Set{77, 500, 1002}));
}

TEST_P(SamplerTest, PenaltiesAndBias) {
  Start();
  std::vector<LogitEdit> edits;
  for (TokenId token = 1002; token >= 0; token -= token % 3 == 0 ? 2 : 1) {
    edits.push_back({.token = token,
                     .bias = token % 5 == 0 ? static_cast<float>(token % 7 - 3) : 0,
                     .in_prompt = token % 2,
                     .times_generated = token % 11 / 4});
  }
  for (Sample sample :
       {Sample{.repetition_penalty = 1.8F}, Sample{.repetition_penalty = 0.5F},
        Sample{.frequency_penalty = -0.9F}, Sample{.presence_penalty = 2},
        Sample{.repetition_penalty = 1.2F, .frequency_penalty = 0.4F, .presence_penalty = -1}}) {
    AddForEveryRow(sample, 1, edits);
    sample.temperature = 0.9F;
    sample.top_k = 30;
    sample.top_logprobs = 3;
    AddForEveryRow(sample, 4, edits);
    RunAndCheck();
  }
}

TEST_P(SamplerTest, EditsStayWithTheirSampleOnASharedRow) {
  Start();
  Add({.logit_row = kTiedAtTheTop}, 1, {{.token = 77, .bias = -INFINITY}});
  Add({.logit_row = kTiedAtTheTop});
  Add({.logit_row = kTiedAtTheTop, .top_logprobs = 1}, 1, {{.token = 9, .bias = 100}});
  Add({.logit_row = kTiedAtTheTop}, 1, {{.token = 500, .bias = -INFINITY}, {.token = 77, .bias = -INFINITY}});
  EXPECT_EQ(RunAndCheck(), (std::vector<TokenId>{500, 77, 9, 1002}));
}

TEST_P(SamplerTest, ForbiddenTokensAreNeverDrawn) {
  Start();
  std::vector<LogitEdit> edits(1003);
  for (TokenId token = 0; token < 1003; ++token) edits[token] = {.token = token, .bias = -INFINITY};
  Add({.temperature = 0}, 1, edits);
  Add({.temperature = 1, .top_k = 5, .top_p = 0.9F}, 1, edits);
  EXPECT_EQ(RunUnchecked(), (std::vector<TokenId>{0, 0})) << "with every token forbidden, all tie";

  edits[400].bias = edits[1002].bias = 0;
  EXPECT_EQ(DistinctDraws({.logit_row = kAllEqual, .temperature = 1, .top_k = 50}, edits),
            (std::set<TokenId>{400, 1002}));
}

TEST_P(SamplerTest, TheUncountedTokenIsPenalisedOnceMore) {
  Start();
  Add({.forced_token = 500});
  Add({.logit_row = kTiedAtTheTop});
  ASSERT_EQ(RunAndCheck(), (std::vector<TokenId>{500, 77}));

  const Sample sample{.logit_row = kTiedAtTheTop, .frequency_penalty = 1, .uncounted_token = PendingToken(1)};
  Add(sample);
  Add(sample, 1, {{.token = 500, .bias = -0.5F}});
  Add(sample, 1, {{.token = 77, .bias = 2.5F, .times_generated = 1}});
  Add(sample, 1, {{.token = 77, .bias = 1.5F, .times_generated = 1}});
  Add({.logit_row = kTiedAtTheTop, .repetition_penalty = 2, .uncounted_token = PendingToken(0)}, 1,
      {{.token = 77, .in_prompt = 1}});
  // Token 77 is in the prompt and uncounted, but the repetition penalty applies once.
  Add({.logit_row = kTiedAtTheTop, .repetition_penalty = 2, .uncounted_token = PendingToken(1)}, 1,
      {{.token = 77, .bias = 8, .in_prompt = 1}});
  EXPECT_EQ(RunAndCheck(), (std::vector<TokenId>{500, 1002, 77, 500, 1002, 77}));
}

TEST_P(SamplerTest, LogprobsAreOfTheRawLogits) {
  Start();
  for (const int top_logprobs : {-1, 0, 1, 5, kMaxTopLogprobs}) {
    AddForEveryRow({.top_logprobs = top_logprobs, .temperature = 3, .top_k = 200}, 3,
                   {{.token = 77, .bias = -9}});
  }
  RunAndCheck();
}

TEST_P(SamplerTest, ForcedTokensAreScoredAndRanked) {
  Start();
  for (const TokenId token : {0, 77, 500, 501, 1002}) {
    AddForEveryRow({.forced_token = token, .top_logprobs = 2, .temperature = 1}, 1);
  }
  RunAndCheck();
}

TEST_P(SamplerTest, NanCountsAsTheLowestLogit) {
  Start(1003, {0, 77, 640});
  AddForEveryRow({.top_logprobs = 4}, 1);
  AddForEveryRow({.top_logprobs = 0, .temperature = 1, .top_k = 1001, .top_p = 0.9F}, 8);
  AddForEveryRow({.forced_token = 77, .top_logprobs = 0}, 1);
  const std::vector<TokenId> tokens = RunAndCheck();
  EXPECT_EQ(tokens[kAllEqual], 1);
  EXPECT_EQ(tokens[kTiedAtTheTop], 500);
}

TEST_P(SamplerTest, ALargeVocabulary) {
  Start(50257);
  AddForEveryRow({.top_logprobs = kMaxTopLogprobs, .temperature = 1}, 1);
  AddForEveryRow({.temperature = 1, .top_p = 0.7F}, 1);
  AddForEveryRow({.temperature = 4, .top_k = 20000}, 1, {{.token = 50256, .bias = 1}});
  RunAndCheck();
}

TEST_P(SamplerTest, MasksForbidTokensAndLeaveLogprobsAlone) {
  Start(/*vocab_size=*/1100);
  for (const int32_t mask : {AddMask(0.5), -1, AddMask(0.01), AddMask(0)}) {
    AddForEveryRow({.top_logprobs = 2, .mask = mask}, 1, {{.token = 77, .bias = 100}});
    AddForEveryRow({.temperature = 1, .mask = mask}, 2);
    AddForEveryRow({.temperature = 1, .top_k = 40, .top_p = 0.9F, .mask = mask}, 2);
  }
  EXPECT_EQ(RunAndCheck().back(), 1099);
}

// The other cases share their noise with the reference. This one shows that the noise is right.
TEST_P(SamplerTest, DrawsFollowTheDistribution) {
  constexpr int kSteps = 40;
  Start();
  const Sample sample{.logit_row = kNormal, .temperature = 0.8F, .top_k = 16};
  std::map<TokenId, double> counts;
  for (int step = 0; step < kSteps; ++step) {
    Add(sample, kLookupMaxSamples);
    for (const TokenId token : RunUnchecked()) ++counts[token];
  }

  const std::vector<RankedToken> kept = ReferenceKeptTokens(LogitsOf(sample), sample, {});
  double total_mass = 0;
  for (const RankedToken& entry : kept) total_mass += std::exp(entry.logit);
  double chi_square = 0;
  for (const RankedToken& entry : kept) {
    const double expected = kSteps * kLookupMaxSamples * std::exp(entry.logit) / total_mass;
    chi_square += std::pow(counts[entry.token] - expected, 2) / expected;
  }
  EXPECT_EQ(counts.size(), kept.size());
  EXPECT_LT(chi_square, 37.7) << "the 99.9th percentile, for 15 degrees of freedom";
}

INSTANTIATE_TEST_SUITE_P(Backends, SamplerTest, EveryDevice(), DeviceTest::Name);

}  // namespace
}  // namespace baton
