// A position's logits depend on its own prefix and on nothing else, to the last bit.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "tests/support/backend/devices.h"
#include "tests/support/backend/fp8_support.h"
#include "tests/support/backend/plan_builder.h"
#include "tests/support/status_testing.h"
#include "tests/unit/backend/tiny_model.h"

namespace baton {
namespace {

constexpr int kMaxRows = TinyModel::kLimits.max_rows;
constexpr size_t kVocabSize = TinyModel::kVocabSize;

using Logits = std::vector<float>;  // [row][vocabulary]

std::span<const float> RowsOf(const Logits& logits, size_t first, size_t count = 1) {
  return std::span(logits).subspan(first * kVocabSize, count * kVocabSize);
}

testing::AssertionResult SameBits(std::span<const float> actual, std::span<const float> expected) {
  if (actual.size() != expected.size() || expected.empty()) {
    return testing::AssertionFailure() << actual.size() << " logits against " << expected.size();
  }
  const float* a = actual.data();
  const float* e = expected.data();
  if (std::memcmp(a, e, expected.size_bytes()) == 0 && std::isfinite(expected.back())) {
    return testing::AssertionSuccess();
  }
  const size_t i = std::min<size_t>(std::mismatch(a, a + actual.size(), e).first - a, actual.size() - 1);
  return testing::AssertionFailure() << "row " << i / kVocabSize << ", token " << i % kVocabSize << ": "
                                     << a[i] << " against " << e[i];
}

// A sequence's tokens. The generated ones are fixed, so that every run computes the same positions.
struct Script {
  Script(int prompt_length, int generated_length, uint32_t seed = 1)
      : prompt(RandomTokens(prompt_length, seed)), generated(RandomTokens(generated_length, ~seed)) {}

  std::vector<TokenId> prompt;
  std::vector<TokenId> generated;
};

// A model, and the sequences in its pool.
class Runner {
 public:
  Runner(const std::string& device, const TinyShape& shape, uint32_t shuffle_seed = 1)
      : model_(TinyModel::Create(device, shape).value()), plans_(model_->layout(), shuffle_seed) {}

  Backend& backend() { return model_->backend(); }
  const KvLayout& layout() const { return model_->layout(); }
  PlanBuilder& plans() { return plans_; }

  Logits Step() {
    CHECK_OK(RunStep(backend(), plans_.TakePlan()));
    return backend().ReadLogits().value();
  }

  // Returns the logits of every position.
  Logits Feed(int sequence, std::span<const TokenId> tokens, SpanKind kind, size_t chunk = kMaxRows) {
    Logits logits;
    for (size_t done = 0; done < tokens.size(); done += chunk) {
      plans_.AddSpan(sequence, tokens.subspan(done, std::min(chunk, tokens.size() - done)), kind,
                     LogitsFor::kEveryRow);
      Append(Step(), logits);
    }
    return logits;
  }

  Logits RunAlone(const Script& script, int prompt_chunk = kMaxRows, int generated_chunk = 1) {
    const int sequence = plans_.NewSequence();
    Logits logits = Feed(sequence, script.prompt, SpanKind::kPrompt, prompt_chunk);
    Append(Feed(sequence, script.generated, SpanKind::kGenerated, generated_chunk), logits);
    plans_.FreeSequence(sequence);
    return logits;
  }

 private:
  static void Append(const Logits& more, Logits& logits) {
    logits.insert(logits.end(), more.begin(), more.end());
  }

  std::unique_ptr<TinyModel> model_;
  PlanBuilder plans_;
};

struct NamedShape {
  std::string name;
  TinyShape shape;

  friend void PrintTo(const NamedShape& named, std::ostream* out) { *out << named.name; }
};

const NamedShape kShapes[] = {
    {"head64", {}},
    {"head128", {.num_heads = 4, .num_kv_heads = 1, .head_dim = 128, .has_bias_and_head_norms = true}},
    {"windows", {.num_heads = 2, .num_kv_heads = 2, .tokens_per_block = 16, .windows = {45, 0, 300}}},
    {"fp8_rows",
     {.mlp_size = 848,
      .num_heads = 2,
      .num_kv_heads = 1,
      .has_bias_and_head_norms = true,
      .format = MatrixFormat::kFp8Rows}},
    {"fp8_blocks_and_kv",
     {.hidden_size = 256,
      .mlp_size = 384,
      .num_heads = 2,
      .num_kv_heads = 1,
      .head_dim = 128,
      .has_bias_and_head_norms = true,
      .format = MatrixFormat::kFp8Blocks,
      .kv_type = DType::kFp8}},
    {"fp8_kv_windows",
     {.mlp_size = 128,
      .num_heads = 4,
      .tokens_per_block = 16,
      .windows = {45, 0, 300},
      .kv_type = DType::kFp8}},
};

class SameAnswerTest : public testing::TestWithParam<std::tuple<std::string, NamedShape>> {
 protected:
  void SetUp() override {
    if (IsMissing(device())) GTEST_SKIP() << "no GPU";
    if (shape().format != MatrixFormat::kBf16 && !HasFp8Matrices(device())) GTEST_SKIP() << "no FP8 matrices";
  }

  static const std::string& device() { return std::get<0>(GetParam()); }
  static TinyShape shape() { return std::get<1>(GetParam()).shape; }
};

// From the blocks of the plan's first span to those of the host tier that start at `first_host_block`, or
// back.
HostCopies CopiesOf(const StepPlan& plan, HostCopies::Direction direction, const KvLayout& pool,
                    const KvLayout& host, int first_host_block) {
  HostCopies copies = {direction};
  for (int group = 0; group < std::ssize(plan.tables); ++group) {
    int host_block = first_host_block;
    for (const int32_t block : plan.tables[group].Of(0)) {
      ByteRange& range =
          copies.ranges.emplace_back(pool.BlockOffset(group, block), host.BlockOffset(group, host_block++),
                                     pool.groups[group].bytes_per_block);
      if (direction == HostCopies::Direction::kRestore)
        std::swap(range.source_offset, range.destination_offset);
    }
  }
  return copies;
}

TEST_P(SameAnswerTest, AfterTwoSequencesSwapBlocksThroughHostMemoryBesideSteps) {
  // Within every window, so that no block is given up. They take up to three blocks of a group.
  const std::array scripts = {Script(40, 3, 1), Script(40, 3, 2)};
  const Script bystander(100, 8, 3);
  TinyShape with_host = shape();
  with_host.host_tokens = 6 * with_host.tokens_per_block;
  Runner runner(device(), with_host);
  const KvLayout host = runner.layout().ForHostTier(with_host.host_tokens);
  const Logits expected_of_bystander = runner.RunAlone(bystander);

  std::array<int, 2> sequences{};
  std::array<StepPlan, 2> plans;
  for (const int i : {0, 1}) {
    sequences[i] = runner.plans().NewSequence();
    runner.plans().AddSpan(sequences[i], scripts[i].prompt, SpanKind::kPrompt, LogitsFor::kNoRow);
    plans[i] = runner.plans().TakePlan();
    ASSERT_OK(RunStep(runner.backend(), plans[i]));
  }
  {
    const std::jthread copier([&] {
      using enum HostCopies::Direction;
      for (const int i : {0, 1}) {
        EXPECT_OK(
            runner.backend().CopyHostBlocks(CopiesOf(plans[i], kOffload, runner.layout(), host, 3 * i)));
      }
      for (const int i : {0, 1}) {
        EXPECT_OK(
            runner.backend().CopyHostBlocks(CopiesOf(plans[1 - i], kRestore, runner.layout(), host, 3 * i)));
      }
    });
    EXPECT_TRUE(SameBits(runner.RunAlone(bystander), expected_of_bystander));
  }
  for (const int i : {0, 1}) {
    const Logits swapped = runner.Feed(sequences[1 - i], scripts[i].generated, SpanKind::kGenerated, 1);
    EXPECT_TRUE(SameBits(swapped, RowsOf(runner.RunAlone(scripts[i]), 40, 3)));
  }
}

TEST_P(SameAnswerTest, AtEveryChunkSize) {
  Runner runner(device(), shape());
  const Script script(300, 4);
  const Logits expected = runner.RunAlone(script);
  for (const int chunk : {1, 2, 7, 16, 63, 64, 65, 129, 299}) {
    EXPECT_TRUE(SameBits(runner.RunAlone(script, chunk), expected)) << "chunks of " << chunk;
  }
}

TEST_P(SameAnswerTest, WhenGeneratedTokensAreReplayed) {
  Runner runner(device(), shape());
  const Script script(37, 270);
  const Logits expected = runner.RunAlone(script);
  for (const int chunk : {2, 5, 16, 100, 270}) {
    EXPECT_TRUE(SameBits(runner.RunAlone(script, kMaxRows, chunk), expected)) << "replays of " << chunk;
  }
}

TEST_P(SameAnswerTest, AtLongContexts) {
  Runner runner(device(), shape());
  const Script script(2020, 60);
  const Logits expected = runner.RunAlone(script);
  EXPECT_TRUE(SameBits(runner.RunAlone(script, 333, 60), expected));
  EXPECT_TRUE(SameBits(runner.RunAlone(script, 101, 7), expected));
}

TEST_P(SameAnswerTest, AsPromptAndAsGeneratedIfTheBackendSaysSo) {
  Runner runner(device(), shape());
  if (!runner.backend().Info().decode_matches_prefill) GTEST_SKIP() << "it does not";
  const std::vector<TokenId> tokens = RandomTokens(200, 1);
  EXPECT_TRUE(SameBits(runner.Feed(runner.plans().NewSequence(), tokens, SpanKind::kGenerated, 1),
                       runner.Feed(runner.plans().NewSequence(), tokens, SpanKind::kPrompt)));
}

// Sequence i takes part in every step whose batch is larger than i. The first has a long context, which a
// back end might split differently when it has company.
TEST_P(SameAnswerTest, InDecodeBatchesOfEverySize) {
  const std::vector<int> batch_sizes = {100, 65, 64, 33, 17, 16, 13, 9, 8, 7, 6, 5, 4, 3, 2, 1};
  Runner runner(device(), shape());
  std::vector<Script> scripts;
  std::vector<Logits> alone;
  std::vector<int> sequences;
  for (int i = 0; i < batch_sizes.front(); ++i) {
    const auto steps = std::ranges::count_if(batch_sizes, [&](int size) { return size > i; });
    const Script& script = scripts.emplace_back(i == 0 ? 1100 : 1 + i * 37 % 70, steps, i);
    alone.push_back(runner.RunAlone(script));
    sequences.push_back(runner.plans().NewSequence());
    runner.Feed(sequences.back(), script.prompt, SpanKind::kPrompt);
  }

  for (size_t step = 0; step < batch_sizes.size(); ++step) {
    const int size = batch_sizes[step];
    // In falling order, so that each sequence's row moves from step to step.
    for (int i = size - 1; i >= 0; --i) {
      runner.plans().AddSpan(sequences[i], {&scripts[i].generated[step], 1}, SpanKind::kGenerated,
                             LogitsFor::kLastRow);
    }
    const Logits batch = runner.Step();
    for (int i = 0; i < size; ++i) {
      ASSERT_TRUE(SameBits(RowsOf(batch, size - 1 - i), RowsOf(alone[i], scripts[i].prompt.size() + step)))
          << "sequence " << i << " of " << size;
    }
  }
}

TEST_P(SameAnswerTest, InAStepThatMixesEveryKindOfSpan) {
  Runner runner(device(), shape());
  PlanBuilder& plans = runner.plans();
  const Script decoding(150, 1, 1);
  const Script replaying(70, 40, 2);
  const Script continuing(260, 0, 3);
  const Script starting(1, 0, 4);
  const int sequences[] = {plans.NewSequence(), plans.NewSequence(), plans.NewSequence(),
                           plans.NewSequence()};
  runner.Feed(sequences[0], decoding.prompt, SpanKind::kPrompt);
  runner.Feed(sequences[1], replaying.prompt, SpanKind::kPrompt);
  plans.AddSpan(sequences[2], std::span(continuing.prompt).first(90), SpanKind::kPrompt, LogitsFor::kNoRow);
  EXPECT_TRUE(runner.Step().empty());

  plans.AddSpan(sequences[0], decoding.generated, SpanKind::kGenerated, LogitsFor::kLastRow);
  plans.AddSpan(sequences[1], replaying.generated, SpanKind::kGenerated, LogitsFor::kEveryRow);
  plans.AddSpan(plans.NewSequence(), std::vector(33, TinyModel::kPoisonToken), SpanKind::kPrompt,
                LogitsFor::kNoRow);
  plans.AddSpan(sequences[2], std::span(continuing.prompt).subspan(90), SpanKind::kPrompt,
                LogitsFor::kLastRow);
  plans.AddSpan(sequences[3], starting.prompt, SpanKind::kPrompt, LogitsFor::kLastRow);
  const Logits mixed = runner.Step();

  ASSERT_EQ(mixed.size(), 43 * kVocabSize);
  EXPECT_TRUE(SameBits(RowsOf(mixed, 0), RowsOf(runner.RunAlone(decoding), 150)));
  EXPECT_TRUE(SameBits(RowsOf(mixed, 1, 40), RowsOf(runner.RunAlone(replaying), 70, 40)));
  EXPECT_TRUE(SameBits(RowsOf(mixed, 41), RowsOf(runner.RunAlone(continuing), 259)));
  EXPECT_TRUE(SameBits(RowsOf(mixed, 42), runner.RunAlone(starting)));
}

TEST_P(SameAnswerTest, InOtherBlocksThatAreFullOfNan) {
  TinyShape small_pool = shape();
  small_pool.pool_tokens = kMaxRows;
  const Script script(333, 20);
  const Logits expected = Runner(device(), small_pool, 1).RunAlone(script);

  Runner runner(device(), small_pool, 2);
  for (const int chunk : {kMaxRows, 50}) {
    const int poisoned = runner.plans().NewSequence();
    const Logits nan =
        runner.Feed(poisoned, std::vector(kMaxRows, TinyModel::kPoisonToken), SpanKind::kPrompt);
    ASSERT_TRUE(std::isnan(nan.back()));
    runner.plans().FreeSequence(poisoned);
    EXPECT_TRUE(SameBits(runner.RunAlone(script, chunk, chunk == 50 ? 3 : 1), expected))
        << "chunks of " << chunk;
  }
}

TEST_P(SameAnswerTest, AtEveryThreadCount) {
  const Script script(250, 10);
  const Logits expected = Runner(device(), shape()).RunAlone(script);
  for (const int threads : {1, 3, 7}) {
    TinyShape threaded = shape();
    threaded.threads = threads;
    EXPECT_TRUE(SameBits(Runner(device(), threaded).RunAlone(script), expected)) << threads << " threads";
  }
}

// The copies and the original go on in the very step that copies, each with other tokens.
TEST_P(SameAnswerTest, InCopiedBlocks) {
  Runner runner(device(), shape());
  PlanBuilder& plans = runner.plans();
  Script script(150, 0);
  const int original = plans.NewSequence();
  runner.Feed(original, script.prompt, SpanKind::kPrompt);
  const int sequences[] = {original, plans.CopySequence(original), plans.CopySequence(original)};
  for (const int sequence : sequences) {
    plans.AddSpan(sequence, RandomTokens(1, sequence), SpanKind::kGenerated, LogitsFor::kLastRow);
  }
  const Logits forked = runner.Step();

  for (size_t i = 0; i < std::size(sequences); ++i) {
    script.generated = RandomTokens(1, sequences[i]);
    EXPECT_TRUE(SameBits(RowsOf(forked, i), RowsOf(runner.RunAlone(script), 150))) << "sequence " << i;
  }
}

constexpr int kStreams = 5;

// Step `step` of kStreams sequences, which change places every step. Sample i of a step is of its span i.
StepPlan PlanStreams(PlanBuilder& plans, int step, const StepResult* previous) {
  for (int place = 0; place < kStreams; ++place) {
    const int sequence = (place + step) % kStreams;
    if (step == 0) {
      plans.AddSpan(plans.NewSequence(), RandomTokens(20 + place, place), SpanKind::kPrompt,
                    LogitsFor::kLastRow);
    } else {
      const int sample = (place + 1) % kStreams;
      const TokenId token = previous != nullptr ? previous->tokens[sample].token : PendingToken(sample);
      plans.AddSpan(sequence, {&token, 1}, SpanKind::kGenerated, LogitsFor::kLastRow);
    }
  }
  StepPlan plan = plans.TakePlan();
  plan.edits = {{.token = TinyModel::kPoisonToken, .bias = -INFINITY}};
  for (Sample& sample : plan.samples) {
    sample.temperature = 1;
    sample.top_logprobs = 2;
    sample.num_edits = 1;
  }
  return plan;
}

TEST_P(SameAnswerTest, WithTwoStepsInFlightAndPendingTokens) {
  constexpr int kSteps = 30;
  Runner serial(device(), shape());
  std::vector<StepResult> expected;
  for (int step = 0; step < kSteps; ++step) {
    StepPlan plan = PlanStreams(serial.plans(), step, step > 0 ? &expected.back() : nullptr);
    expected.push_back(RunStep(serial.backend(), std::move(plan)).value());
  }

  Runner overlapped(device(), shape());
  Backend& backend = overlapped.backend();
  ASSERT_OK(backend.Launch(PlanStreams(overlapped.plans(), 0, nullptr)));
  for (int step = 0; step < kSteps; ++step) {
    const auto wait = [&] {
      EXPECT_TRUE(backend.Wait().value().tokens == expected[step].tokens) << "step " << step;
    };
    // On odd steps another thread waits, during the next launch.
    std::thread waiter = step % 2 == 1 ? std::thread(wait) : std::thread();
    if (step + 1 < kSteps) {
      EXPECT_OK(backend.Launch(PlanStreams(overlapped.plans(), step + 1, nullptr)));
    }
    waiter.joinable() ? waiter.join() : wait();
  }
}

// The cases above would all pass if attention ignored the prefix.
TEST_P(SameAnswerTest, ButNotAfterAnotherPrefix) {
  Runner runner(device(), shape());
  Script script(20, 1);
  const Logits before = runner.RunAlone(script);
  script.prompt[10] = (script.prompt[10] + 1) % TinyModel::kPoisonToken;
  const Logits after = runner.RunAlone(script);
  EXPECT_TRUE(SameBits(RowsOf(after, 0, 10), RowsOf(before, 0, 10)));
  for (int row = 10; row <= 20; ++row) EXPECT_FALSE(SameBits(RowsOf(after, row), RowsOf(before, row))) << row;
}

TEST_P(SameAnswerTest, OnceAChangedTokenHasLeftTheWindow) {
  constexpr int kWindow = 21;
  constexpr int kChanged = 50;
  TinyShape one_layer = shape();
  one_layer.windows = {kWindow};
  Runner runner(device(), one_layer);
  for (const SpanKind kind : {SpanKind::kPrompt, SpanKind::kGenerated}) {
    std::vector<TokenId> tokens = RandomTokens(100, 1);
    const Logits before = runner.Feed(runner.plans().NewSequence(), tokens, kind);
    tokens[kChanged] = (tokens[kChanged] + 1) % TinyModel::kPoisonToken;
    const Logits after = runner.Feed(runner.plans().NewSequence(), tokens, kind);
    for (int row = 0; row < std::ssize(tokens); ++row) {
      const bool sees_it = row >= kChanged && row < kChanged + kWindow;
      EXPECT_NE(static_cast<bool>(SameBits(RowsOf(after, row), RowsOf(before, row))), sees_it)
          << "row " << row;
    }
  }
}

double LargestDifference(const Logits& a, const Logits& b) {
  double largest = 0;
  for (size_t i = 0; i < a.size(); ++i) largest = std::max<double>(largest, std::abs(a[i] - b[i]));
  return largest;
}

// Logits have a variance near 1, and bf16 activations put errors of about 0.01 on them. Those errors also
// send values to a neighbouring FP8 value, which costs as much again as FP8 itself does.
TEST_P(SameAnswerTest, AsTheCpuUpToRounding) {
  if (device() == "cpu") GTEST_SKIP() << "this is the CPU";
  const Script script(1100, 30);
  const Logits expected = Runner("cpu", shape()).RunAlone(script);
  const Logits actual = Runner(device(), shape()).RunAlone(script);
  ASSERT_EQ(actual.size(), expected.size());
  TinyShape plain = shape();
  plain.format = MatrixFormat::kBf16;
  plain.kv_type = DType::kBf16;
  const double tolerance = 0.12 + LargestDifference(expected, Runner("cpu", plain).RunAlone(script));
  for (size_t i = 0; i < expected.size(); ++i)
    ASSERT_NEAR(actual[i], expected[i], tolerance) << "row " << i / kVocabSize;
}

std::string CaseName(const testing::TestParamInfo<SameAnswerTest::ParamType>& info) {
  return absl::StrCat(std::get<0>(info.param), "_", std::get<1>(info.param).name);
}

INSTANTIATE_TEST_SUITE_P(Backends, SameAnswerTest,
                         testing::Combine(EveryDevice(), testing::ValuesIn(kShapes)), CaseName);

// The CPU also takes sizes that fill no vector.
const NamedShape kRaggedShape = {"ragged",
                                 {.hidden_size = 101,
                                  .mlp_size = 77,
                                  .num_heads = 7,
                                  .num_kv_heads = 1,
                                  .head_dim = 48,
                                  .has_bias_and_head_norms = true,
                                  .tokens_per_block = 48}};

INSTANTIATE_TEST_SUITE_P(Cpu, SameAnswerTest, testing::Values(SameAnswerTest::ParamType("cpu", kRaggedShape)),
                         CaseName);

}  // namespace
}  // namespace baton
