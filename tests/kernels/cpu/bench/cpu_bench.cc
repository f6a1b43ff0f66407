// Times whole steps of a model on the CPU back end, sampling included:
//
//   cpu_bench MODEL_FOLDER THREADS [PART_OF_A_CASE_NAME [fp8-weights] [fp8-kv]]
//
// A folder with only a config.json gets random weights.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <numeric>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "engine/backend/cpu/arena.h"
#include "engine/backend/cpu/cpu_backend.h"
#include "engine/backend/cpu/thread_pool.h"
#include "engine/model/checkpoint.h"
#include "engine/model/config.h"
#include "engine/model/model.h"
#include "tests/support/backend/plan_builder.h"

namespace baton {
namespace {

constexpr int kBlockSize = 64;
constexpr int kPoolTokens = 32768;
constexpr StepLimits kLimits{.max_rows = 512, .max_spans = 64, .max_samples = 64, .max_positions = 4096};

struct Case {
  std::string_view name;
  int streams = 1;
  int context = 0;  // Positions that each stream has before the step.
  int rows = 1;     // For each stream.
  int repeats = 0;
  Sample sampling;
};

constexpr Case kCases[] = {
    {.name = "prefill 512", .rows = 512, .repeats = 5},
    {.name = "prefill 512 after 2048", .context = 2048, .rows = 512, .repeats = 3},
    {.name = "decode 1 x 128", .context = 128, .repeats = 61},
    {.name = "decode 1 x 2048", .context = 2048, .repeats = 41},
    {.name = "decode 4 x 128", .streams = 4, .context = 128, .repeats = 41},
    {.name = "decode 16 x 128", .streams = 16, .context = 128, .repeats = 21},
    {.name = "decode 16 x 128, top-p",
     .streams = 16,
     .context = 128,
     .repeats = 21,
     .sampling = {.temperature = 1, .top_p = 0.9F}},
    {.name = "decode 16 x 1024", .streams = 16, .context = 1024, .repeats = 21},
};

double SecondsSince(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::vector<TokenId> SomeTokens(int count) {
  std::vector<TokenId> tokens(count);
  std::iota(tokens.begin(), tokens.end(), 100);
  return tokens;
}

// Computes the streams' context, and returns the step to time. It writes the same KV each time that it runs.
absl::StatusOr<StepPlan> Prepare(const Case& test, const KvLayout& layout, Backend& backend) {
  PlanBuilder plans(layout);
  std::vector<int> sequences = {plans.NewSequence()};
  for (int left = test.context; left > 0; left -= kLimits.max_rows) {
    plans.AddSpan(sequences[0], SomeTokens(std::min(left, kLimits.max_rows)), SpanKind::kPrompt,
                  LogitsFor::kNoRow);
    ABSL_RETURN_IF_ERROR(RunStep(backend, plans.TakePlan()).status());
  }
  while (std::ssize(sequences) < test.streams) sequences.push_back(plans.CopySequence(sequences[0]));
  for (const int sequence : sequences) {
    plans.AddSpan(sequence, SomeTokens(test.rows), test.rows > 1 ? SpanKind::kPrompt : SpanKind::kGenerated,
                  LogitsFor::kLastRow);
  }
  StepPlan plan = plans.TakePlan();
  for (Sample& sample : plan.samples) {
    sample.temperature = test.sampling.temperature;
    sample.top_p = test.sampling.top_p;
  }
  ABSL_RETURN_IF_ERROR(RunStep(backend, plan).status());
  plan.copies.clear();
  return plan;
}

absl::Status Report(std::string_view name, int tokens, int repeats, absl::FunctionRef<absl::Status()> step) {
  std::vector<double> seconds(repeats);
  for (double& step_seconds : seconds) {
    const auto start = std::chrono::steady_clock::now();
    ABSL_RETURN_IF_ERROR(step());
    step_seconds = SecondsSince(start);
  }
  std::ranges::sort(seconds);
  const double median = seconds[seconds.size() / 2];
  absl::PrintF("%-24s %8.2f ms a step %8.1f tokens/s (best %.1f)\n", name, 1e3 * median, tokens / median,
               tokens / seconds.front());
  return absl::OkStatus();
}

absl::Status Measure(const Case& test, const KvLayout& layout, Backend& backend) {
  ABSL_ASSIGN_OR_RETURN(const StepPlan plan, Prepare(test, layout, backend));
  return Report(test.name, test.streams * test.rows, test.repeats,
                [&] { return RunStep(backend, plan).status(); });
}

// The ceiling for one stream: touching each cache line of as many bytes as the weights have, and nothing
// else.
absl::Status MeasureWeightReadLimit(uint64_t bytes, int threads) {
  constexpr size_t kItemWords = 8192;
  constexpr size_t kLineWords = 8;
  const int items = static_cast<int>(bytes / sizeof(uint64_t) / kItemWords);
  cpu::Arena arena;
  ABSL_ASSIGN_OR_RETURN(uint64_t* words, arena.Allocate<uint64_t>(items * kItemWords, "the read test"));
  std::iota(words, words + items * kItemWords, 0);
  ABSL_ASSIGN_OR_RETURN(const auto pool, cpu::ThreadPool::Create(threads));
  std::atomic<uint64_t> total = 0;
  return Report("weight-read limit", 1, 41, [&] {
    pool->ForRanges(items, [&](int begin, int end) {
      uint64_t sum = 0;
      for (size_t i = begin * kItemWords; i < end * kItemWords; i += kLineWords) sum += words[i];
      total += sum;
    });
    return absl::OkStatus();
  });
}

absl::Status Run(const std::filesystem::path& folder, int threads, std::string_view filter, bool fp8_weights,
                 DType kv_type) {
  const auto start = std::chrono::steady_clock::now();
  ABSL_ASSIGN_OR_RETURN(ModelConfig config, LoadModelConfig(folder));
  config.quantization.at_load = fp8_weights;
  const absl::StatusOr<Checkpoint> checkpoint = Checkpoint::Open(folder);
  ABSL_ASSIGN_OR_RETURN(const auto backend, CreateCpuBackend({.limits = kLimits,
                                                              .vocab_size = config.vocab_size,
                                                              .num_heads = config.num_heads,
                                                              .head_dim = config.head_dim,
                                                              .threads = threads,
                                                              .kv_type = kv_type}));
  ABSL_ASSIGN_OR_RETURN(const auto model, LoadModel(config, checkpoint.ok() ? &*checkpoint : nullptr,
                                                    kLimits.max_positions, *backend));
  const KvLayout layout =
      MakeKvLayout(config, kBlockSize, kv_type).SizedForTokens(kPoolTokens, kLimits.max_spans);
  ABSL_RETURN_IF_ERROR(backend->Start(layout, [&](Ops& ops) { model->Forward(ops); }));
  absl::PrintF("%s: %.0f MB of %s weights, ready in %.2f s\n", backend->Info().device,
               static_cast<double>(WeightBytes(config)) / 1e6, checkpoint.ok() ? "real" : "random",
               SecondsSince(start));

  for (const Case& test : kCases) {
    if (!absl::StrContains(test.name, filter)) continue;
    ABSL_RETURN_IF_ERROR(Measure(test, layout, *backend));
  }
  return MeasureWeightReadLimit(WeightBytes(config), threads);
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  int threads = 0;
  const auto has = [&](std::string_view word) { return std::find(argv, argv + argc, word) != argv + argc; };
  const absl::Status status =
      argc < 3 || !absl::SimpleAtoi(argv[2], &threads)
          ? baton::InvalidArgument(
                "usage: cpu_bench MODEL_FOLDER THREADS [PART_OF_A_CASE_NAME [fp8-weights] [fp8-kv]]")
          : baton::Run(argv[1], threads, argc > 3 ? argv[3] : "", has("fp8-weights"),
                       has("fp8-kv") ? baton::DType::kFp8 : baton::DType::kBf16);
  if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.message());
  return status.ok() ? 0 : 1;
}
