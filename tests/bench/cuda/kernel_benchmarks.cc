#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/numbers.h"
#include "base/status.h"
#include "engine/backend/cuda/gpu.h"
#include "engine/backend/cuda/resources.h"
#include "kernels/cuda/attention.h"
#include "kernels/cuda/attention_plan.h"
#include "kernels/cuda/fill_random.h"
#include "kernels/cuda/sampling.h"
#include "tests/bench/cuda/benchmarks.h"
#include "tests/bench/cuda/read_memory.h"

namespace baton::cuda {
namespace {

constexpr HeadShape kHeads{32, 8, 128};
constexpr int kLayers = 32;
constexpr int kVocabSize = 128'256;
constexpr int kBlockTokens = 64;
constexpr int kPoolBlocks = 4096;  // 32 GiB.
constexpr int kMaxRows = 16384;
constexpr int kRounds = 7;

constexpr int64_t kLayerStride = int64_t{2} * kBlockTokens * kHeads.head_dim;
constexpr int64_t kHeadStride = kLayers * kLayerStride;
constexpr int64_t kBlockStride = kHeads.num_kv_heads * kHeadStride;

absl::Status Check(cudaError_t error) { return CudaStatus(error, "benchmarking"); }

class KernelBench {
 public:
  explicit KernelBench(Stream stream) : stream_(stream), arena_(stream.handle) {}

  absl::Status SetUp() {
    ABSL_ASSIGN_OR_RETURN(pool_, RandomValues(kPoolBlocks, kBlockStride));
    ABSL_ASSIGN_OR_RETURN(attention_.qkv, RandomValues(kMaxRows, kHeads.qkv_width()));
    ABSL_ASSIGN_OR_RETURN(attention_.out, RandomValues(kMaxRows, kHeads.num_heads * kHeads.head_dim));
    std::vector<int32_t> blocks(kPoolBlocks);
    std::iota(blocks.begin(), blocks.end(), 0);
    std::ranges::shuffle(blocks, random_);
    ABSL_ASSIGN_OR_RETURN(attention_.block_tables, UploadList(blocks));
    attention_.heads = kHeads;
    attention_.scale = 1 / std::sqrt(static_cast<float>(kHeads.head_dim));
    return absl::OkStatus();
  }

  // In bytes a second.
  absl::StatusOr<double> ReadCeiling() {
    constexpr int64_t kBytes = int64_t{8} << 30;
    ABSL_ASSIGN_OR_RETURN(uint32_t* checksum, arena_.Allocate<uint32_t>(1, "a checksum"));
    const ReadMemoryParams params{reinterpret_cast<const std::byte*>(pool_), kBytes, checksum};
    ABSL_ASSIGN_OR_RETURN(const double seconds,
                          Time(4, [&](int) { return LaunchReadMemory(params, stream_); }));
    return kBytes / seconds;
  }

  absl::StatusOr<std::string> Decode(int sequences, int context, double ceiling) {
    std::vector<AttentionSpan> spans(sequences);
    for (int i = 0; i < sequences; ++i) spans[i] = {i, 1, context - 1, i * CeilDiv(context, kBlockTokens)};
    DecodeResources resources;
    ABSL_RETURN_IF_ERROR(Check(FindDecodeResources(kHeads, &resources)));
    const DecodePlan plan = PlanDecode(spans, kHeads, kNoWindow, resources);

    DecodeAttentionParams params{.num_queues = resources.num_queues};
    ABSL_ASSIGN_OR_RETURN(params.queue_starts, UploadList(plan.queue_starts));
    ABSL_ASSIGN_OR_RETURN(params.tasks, UploadList(plan.tasks));
    ABSL_ASSIGN_OR_RETURN(params.merges, UploadList(plan.merges));
    ABSL_ASSIGN_OR_RETURN(params.partials, arena_.Allocate<float>(kDecodeWorkspaceFloats, "partials"));
    ABSL_ASSIGN_OR_RETURN(const double seconds, Time(kLayers, [&](int layer) {
                            params.attention = OfLayer(layer);
                            return LaunchDecodeAttention(params, stream_);
                          }));
    const double bytes = 2.0 * sequences * context * kHeads.num_kv_heads * kHeads.head_dim * sizeof(Bf16);
    return absl::StrFormat(
        R"({"sequences": %d, "context": %d, "us": %.1f, "gb_per_s": %.0f, "of_ceiling": %.3f})", sequences,
        context, seconds * 1e6, bytes / seconds / 1e9, bytes / seconds / ceiling);
  }

  absl::StatusOr<std::string> Prefill(int tokens) {
    const std::vector<QueryGroup> groups = PlanPrefill({{{.num_rows = tokens}}}, kHeads, kNoWindow);
    ABSL_ASSIGN_OR_RETURN(const QueryGroup* uploaded, Upload(groups));
    ABSL_ASSIGN_OR_RETURN(const double seconds, Time(8, [&](int layer) {
                            return LaunchPrefillAttention(
                                {OfLayer(layer), uploaded, static_cast<int>(groups.size())}, stream_);
                          }));
    // Two products, over the causal half.
    const double flops = 2.0 * tokens * tokens * kHeads.num_heads * kHeads.head_dim;
    return absl::StrFormat(R"({"tokens": %d, "us": %.1f, "tflops": %.0f})", tokens, seconds * 1e6,
                           flops / seconds / 1e12);
  }

  // One row of normally distributed logits, with fresh noise at every launch.
  absl::StatusOr<std::string> Sample(std::string_view name, const SampleSpec& spec) {
    constexpr int kLaunches = 32;
    std::vector<float> logits(kVocabSize);
    std::normal_distribution<float> normal(0, 3);
    for (float& logit : logits) logit = normal(random_);
    std::vector<SampleSpec> specs(kLaunches, spec);
    for (SampleSpec& each : specs) each.noise_key = random_();

    DrawParams params{.logits = {nullptr, kVocabSize, kVocabSize}, .num_samples = 1};
    ABSL_ASSIGN_OR_RETURN(const SampleSpec* samples, Upload(specs));
    ABSL_ASSIGN_OR_RETURN(params.logits.data, Upload(logits));
    ABSL_ASSIGN_OR_RETURN(params.scaled, arena_.Allocate<float>(kVocabSize, "sampling"));
    ABSL_ASSIGN_OR_RETURN(params.slices, arena_.Allocate<SliceBest>(CountSlices(kVocabSize), "sampling"));
    ABSL_ASSIGN_OR_RETURN(params.tokens, arena_.Allocate<int32_t>(1, "sampling"));
    ABSL_ASSIGN_OR_RETURN(TokenScores * scores, arena_.Allocate<TokenScores>(1, "sampling"));
    params.host_tokens = params.tokens;
    ABSL_ASSIGN_OR_RETURN(const double seconds, Time(kLaunches, [&](int launch) {
                            params.samples = samples + launch;
                            const cudaError_t error = LaunchSampling(params, stream_);
                            if (error != cudaSuccess || spec.top_logprobs < 0) return error;
                            return LaunchLogprobs({params.logits, params.samples, 1, params.tokens, scores},
                                                  stream_);
                          }));
    return absl::StrFormat(R"({"case": "%s", "us": %.1f})", name, seconds * 1e6);
  }

 private:
  // Each launch takes another layer, as a model does, so that nothing is found in the cache.
  AttentionParams OfLayer(int layer) const {
    AttentionParams params = attention_;
    params.cache = {pool_ + layer * kLayerStride, kBlockStride, kHeadStride, kBlockTokens};
    return params;
  }

  // Seconds a launch: the median over rounds of `launches`.
  absl::StatusOr<double> Time(int launches, absl::FunctionRef<cudaError_t(int)> launch) const {
    ABSL_ASSIGN_OR_RETURN(const OwnedEvent start, NewEvent(cudaEventDefault));
    ABSL_ASSIGN_OR_RETURN(const OwnedEvent end, NewEvent(cudaEventDefault));
    std::vector<double> rounds;
    for (int round = 0; round < kRounds; ++round) {
      ABSL_RETURN_IF_ERROR(Check(cudaEventRecord(start.get(), stream_.handle)));
      for (int i = 0; i < launches; ++i) ABSL_RETURN_IF_ERROR(Check(launch(i)));
      ABSL_RETURN_IF_ERROR(Check(cudaEventRecord(end.get(), stream_.handle)));
      ABSL_RETURN_IF_ERROR(Check(cudaEventSynchronize(end.get())));
      float ms = 0;
      ABSL_RETURN_IF_ERROR(Check(cudaEventElapsedTime(&ms, start.get(), end.get())));
      rounds.push_back(ms / 1e3 / launches);
    }
    return Median(std::move(rounds));
  }

  absl::StatusOr<Bf16*> RandomValues(int rows, int columns) {
    ABSL_ASSIGN_OR_RETURN(Bf16 * data,
                          arena_.Allocate<Bf16>(int64_t{rows} * columns, "the benchmark's data"));
    ABSL_RETURN_IF_ERROR(Check(LaunchFillRandom({data, rows, columns, 2, random_()}, stream_)));
    return data;
  }

  template <typename T>
  absl::StatusOr<T*> Upload(const std::vector<T>& values) {
    ABSL_ASSIGN_OR_RETURN(T * data, arena_.Allocate<T>(values.size(), "the benchmark's tables"));
    ABSL_RETURN_IF_ERROR(Check(cudaMemcpyAsync(data, values.data(), values.size() * sizeof(T),
                                               cudaMemcpyHostToDevice, stream_.handle)));
    return data;
  }

  template <typename T>
  absl::StatusOr<DeviceList<T>*> UploadList(const std::vector<T>& values) {
    ABSL_ASSIGN_OR_RETURN(const T* data, Upload(values));
    return Upload(std::vector{DeviceList<T>{data, static_cast<int>(values.size())}});
  }

  Stream stream_;
  DeviceArena arena_;
  std::mt19937 random_{1};
  Bf16* pool_ = nullptr;
  AttentionParams attention_;
};

}  // namespace

absl::StatusOr<std::string> BenchmarkKernels() {
  ABSL_ASSIGN_OR_RETURN(const Gpu gpu, FindGpu(0));
  ABSL_ASSIGN_OR_RETURN(const OwnedStream stream, NewStream());
  KernelBench bench(gpu.Describe(stream.get()));
  ABSL_RETURN_IF_ERROR(bench.SetUp());
  ABSL_ASSIGN_OR_RETURN(const double ceiling, bench.ReadCeiling());

  std::vector<std::string> decode;
  for (const auto& [sequences, context] :
       {std::pair(64, 4096), {256, 1024}, {50, 4096}, {8, 32768}, {1, 32768}, {1, 4096}, {1, 512}}) {
    ABSL_ASSIGN_OR_RETURN(decode.emplace_back(), bench.Decode(sequences, context, ceiling));
  }
  std::vector<std::string> prefill;
  for (const int tokens : {1024, 4096, kMaxRows}) {
    ABSL_ASSIGN_OR_RETURN(prefill.emplace_back(), bench.Prefill(tokens));
  }
  std::vector<std::string> sampling;
  for (const auto& [name, spec] : {std::pair("greedy", SampleSpec{}),
                                   {"temperature", {.temperature = 1}},
                                   {"top_p", {.temperature = 1, .top_p = 0.9F}},
                                   {"top_k and top_p", {.temperature = 1, .top_k = 50, .top_p = 0.9F}},
                                   {"greedy with 20 logprobs", {.top_logprobs = 20}}}) {
    ABSL_ASSIGN_OR_RETURN(sampling.emplace_back(), bench.Sample(name, spec));
  }
  return absl::StrFormat(R"({"gpu": "%s", "read_gb_per_s": %.0f,
 "decode_attention": [
  %s],
 "prefill_attention": [
  %s],
 "sampling": [
  %s]})",
                         gpu.name, ceiling / 1e9, absl::StrJoin(decode, ",\n  "),
                         absl::StrJoin(prefill, ",\n  "), absl::StrJoin(sampling, ",\n  "));
}

}  // namespace baton::cuda
