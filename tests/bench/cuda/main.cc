// Times whole steps through the Backend at the shape of Llama-3.1-8B, on GPU 0, and prints them as JSON.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "engine/backend/backend.h"
#include "engine/backend/cuda/cuda_backend.h"
#include "engine/model/config.h"
#include "engine/model/model.h"
#include "tests/support/backend/plan_builder.h"

namespace baton::cuda {
namespace {

using Clock = std::chrono::steady_clock;

constexpr StepLimits kLimits{
    .max_rows = 8192, .max_spans = 256, .max_samples = 256, .max_edits = 1 << 17, .max_positions = 131'072};
constexpr int kPoolTokens = 320'000;

ModelConfig Llama8B() {
  return {.architecture = "LlamaForCausalLM",
          .vocab_size = 128'256,
          .hidden_size = 4096,
          .intermediate_size = 14336,
          .num_heads = 32,
          .num_kv_heads = 8,
          .head_dim = 128,
          .layers = std::vector(32, LayerKind::kFull),
          .max_position_embeddings = kLimits.max_positions,
          .max_model_len = kLimits.max_positions,
          .rms_norm_eps = 1e-5F};
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

double MillisecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

class StepBench {
 public:
  StepBench(Backend& backend, const KvLayout& layout) : backend_(backend), builder_(layout) {}

  absl::StatusOr<std::string> Prefill(int tokens) {
    std::vector<double> times;
    for (int round = 0; round < 5; ++round) {
      const int sequence = AddPrompt(tokens);
      const Clock::time_point start = Clock::now();
      ABSL_RETURN_IF_ERROR(RunStep(backend_, builder_.TakePlan()).status());
      times.push_back(MillisecondsSince(start));
      builder_.FreeSequence(sequence);
    }
    return absl::StrFormat(R"({"tokens": %d, "ms": %.2f})", tokens, Median(std::move(times)));
  }

  // As the engine does, keeps two steps in flight and leaves the tokens on the device.
  absl::StatusOr<std::string> Decode(int count, int context, int drafts = 0) {
    std::vector<int> sequences = {AddPrompt(context)};
    ABSL_RETURN_IF_ERROR(RunStep(backend_, builder_.TakePlan()).status());
    while (std::ssize(sequences) < count) sequences.push_back(builder_.CopySequence(sequences[0]));
    for (const int sequence : sequences) AddGenerated(sequence, RandomToken(), drafts);
    ABSL_RETURN_IF_ERROR(backend_.Launch(builder_.TakePlan()));

    std::vector<double> times;
    for (int step = 0; step < 40; ++step) {
      const Clock::time_point start = Clock::now();
      for (int i = 0; i < count; ++i) AddGenerated(sequences[i], PendingToken(i), drafts);
      ABSL_RETURN_IF_ERROR(backend_.Launch(builder_.TakePlan()));
      ABSL_RETURN_IF_ERROR(backend_.Wait().status());
      times.push_back(MillisecondsSince(start));
    }
    ABSL_RETURN_IF_ERROR(backend_.Wait().status());
    for (const int sequence : sequences) builder_.FreeSequence(sequence);
    return absl::StrFormat(R"({"sequences": %d, "context": %d, "drafts": %d, "ms": %.3f})", count, context,
                           drafts, Median(std::move(times)));
  }

 private:
  TokenId RandomToken() { return static_cast<TokenId>(random_() % 100'000); }

  int AddPrompt(int length) {
    std::vector<TokenId> tokens(length);
    for (TokenId& token : tokens) token = RandomToken();
    const int sequence = builder_.NewSequence();
    builder_.AddSpan(sequence, tokens, SpanKind::kPrompt, LogitsFor::kLastRow);
    return sequence;
  }

  void AddGenerated(int sequence, TokenId token, int drafts) {
    std::vector<TokenId> tokens = {token};
    while (std::ssize(tokens) <= drafts) tokens.push_back(RandomToken());
    builder_.AddSpan(sequence, tokens, SpanKind::kGenerated, LogitsFor::kEveryRow);
  }

  Backend& backend_;
  PlanBuilder builder_;
  std::mt19937 random_{1};
};

absl::StatusOr<std::string> BenchmarkSteps(bool fp8) {
  ModelConfig config = Llama8B();
  config.quantization.at_load = fp8;
  const DType kv_type = fp8 ? DType::kFp8 : DType::kBf16;
  const KvLayout layout = MakeKvLayout(config, 64, kv_type).SizedForTokens(kPoolTokens, kLimits.max_spans);
  const Clock::time_point created = Clock::now();
  ABSL_ASSIGN_OR_RETURN(const auto backend, CreateCudaBackend({.limits = kLimits,
                                                               .vocab_size = config.vocab_size,
                                                               .num_heads = config.num_heads,
                                                               .head_dim = config.head_dim,
                                                               .kv_type = kv_type}));
  ABSL_ASSIGN_OR_RETURN(const auto model, LoadModel(config, nullptr, kLimits.max_positions, *backend));
  const double load_ms = MillisecondsSince(created);
  ABSL_RETURN_IF_ERROR(backend->Start(layout, [&](Ops& ops) { model->Forward(ops); }));
  const double start_ms = MillisecondsSince(created) - load_ms;

  StepBench bench(*backend, layout);
  std::vector<std::string> decode;
  for (const auto& [count, context] :
       {std::pair(1, 64), {1, 512}, {1, 4096}, {16, 1024}, {64, 256}, {64, 4096}, {192, 1500}, {256, 512}}) {
    ABSL_ASSIGN_OR_RETURN(decode.emplace_back(), bench.Decode(count, context));
  }
  for (const auto& [count, drafts] : {std::pair(1, 4), {8, 0}, {8, 4}}) {
    ABSL_ASSIGN_OR_RETURN(decode.emplace_back(), bench.Decode(count, 4096, drafts));
  }
  std::vector<std::string> prefill;
  for (const int tokens : {128, 1024, 4096, 8192}) {
    ABSL_ASSIGN_OR_RETURN(prefill.emplace_back(), bench.Prefill(tokens));
  }
  return absl::StrFormat(R"({"device": "%s", "load_ms": %.0f, "start_ms": %.0f,
 "decode": [
  %s],
 "prefill": [
  %s]})",
                         backend->Info().device, load_ms, start_ms, absl::StrJoin(decode, ",\n  "),
                         absl::StrJoin(prefill, ",\n  "));
}

}  // namespace
}  // namespace baton::cuda

int main(int argc, char** argv) {
  const bool fp8 = argc == 2 && std::string_view(argv[1]) == "--fp8";
  if (argc > 1 && !fp8) {
    std::cerr << "usage: cuda_steps [--fp8], which has FP8 weights and KV\n";
    return 2;
  }
  const absl::StatusOr<std::string> report = baton::cuda::BenchmarkSteps(fp8);
  if (!report.ok()) {
    std::cerr << "cuda_steps: " << report.status().message() << '\n';
    return 1;
  }
  std::cout << *report << '\n';
  return 0;
}
