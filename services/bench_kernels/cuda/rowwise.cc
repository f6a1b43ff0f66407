#include <cstdint>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/rms_norm.h"
#include "kernels/cuda/sampling.h"
#include "kernels/cuda/silu_multiply.h"
#include "services/bench_kernels/cuda/suites.h"

namespace baton::cuda {
namespace {

// One row of normally distributed logits, with fresh noise at every launch. In a step, too, they are in the
// cache.
absl::StatusOr<double> TimeSampling(Device& device, const SampleSpec& spec) {
  constexpr int kLaunches = 32;
  std::vector<float> logits(kVocabSize);
  std::normal_distribution<float> normal(0, 3);
  for (float& logit : logits) logit = normal(device.random());
  std::vector<SampleSpec> specs(kLaunches, spec);
  for (SampleSpec& each : specs) each.noise_key = device.random()();

  DrawParams params{.logits = {nullptr, kVocabSize, kVocabSize}, .num_samples = 1};
  ABSL_ASSIGN_OR_RETURN(const SampleSpec* samples, device.Upload(specs));
  ABSL_ASSIGN_OR_RETURN(params.logits.data, device.Upload(logits));
  ABSL_ASSIGN_OR_RETURN(params.scaled, device.Allocate<float>(kVocabSize));
  ABSL_ASSIGN_OR_RETURN(params.slices, device.Allocate<SliceBest>(CountSlices(kVocabSize)));
  ABSL_ASSIGN_OR_RETURN(params.tokens, device.Allocate<int32_t>(1));
  ABSL_ASSIGN_OR_RETURN(TokenScores * scores, device.Allocate<TokenScores>(1));
  params.host_tokens = params.tokens;
  return device.Time(kLaunches, [&](int launch) {
    params.samples = samples + launch;
    const cudaError_t error = LaunchSampling(params, device.stream());
    if (error != cudaSuccess || spec.top_logprobs < 0) return Launched(error);
    return Launched(
        LaunchLogprobs({params.logits, params.samples, 1, params.tokens, scores}, device.stream()));
  });
}

}  // namespace

absl::Status MeasureRowwise(Device& device, Report report) {
  constexpr int kAllRows = 16384;
  ABSL_ASSIGN_OR_RETURN(const Bf16* in, device.RandomValues(kAllRows, 2 * kIntermediate));
  ABSL_ASSIGN_OR_RETURN(Bf16 * residual, device.RandomValues(kAllRows, kHidden));
  ABSL_ASSIGN_OR_RETURN(Bf16 * out, device.RandomValues(kAllRows, kIntermediate));
  Fp8Rows fp8;
  ABSL_ASSIGN_OR_RETURN(fp8.values, device.Allocate<Fp8>(int64_t{kAllRows} * kIntermediate));
  ABSL_ASSIGN_OR_RETURN(fp8.scales, device.Allocate<float>(kAllRows));

  for (const int rows : {256, 8192}) {
    // launch(first row) reads and writes `bytes_each` for each of a row's `width` values.
    const auto measure = [&](std::string name, int width, int bytes_each, auto launch) -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(const double seconds, device.Time(kAllRows / rows, [&](int i) {
        return Launched(launch(int64_t{i} * rows));
      }));
      report({std::move(name), absl::StrCat(rows), seconds, 1.0 * rows * width * bytes_each});
      return absl::OkStatus();
    };
    for (const bool quantizes : {false, true}) {
      const Fp8Rows quantized = quantizes ? fp8 : Fp8Rows{};
      const std::string suffix = quantizes ? ", quantising" : "";
      ABSL_RETURN_IF_ERROR(measure("add and norm" + suffix, kHidden, 8 + quantizes, [&](int64_t row) {
        const int64_t at = row * kHidden;
        return LaunchRmsNorm({in + at, residual + at, in, out + at, rows, kHidden, 1e-5F, quantized},
                             device.stream());
      }));
      ABSL_RETURN_IF_ERROR(measure("SwiGLU" + suffix, kIntermediate, 6 + quantizes, [&](int64_t row) {
        const int64_t at = row * kIntermediate;
        return LaunchSiluMultiply({in + 2 * at, out + at, rows, kIntermediate, quantized}, device.stream());
      }));
    }
  }
  return absl::OkStatus();
}

absl::Status MeasureSampling(Device& device, Report report) {
  for (const auto& [name, spec] : {std::pair("greedy", SampleSpec{}),
                                   {"temperature", {.temperature = 1}},
                                   {"top-p", {.temperature = 1, .top_p = 0.9F}},
                                   {"top-k and top-p", {.temperature = 1, .top_k = 50, .top_p = 0.9F}},
                                   {"greedy, 20 logprobs", {.top_logprobs = 20}}}) {
    ABSL_ASSIGN_OR_RETURN(const double seconds, TimeSampling(device, spec));
    report({"sampling one row", name, seconds, kVocabSize * sizeof(float)});
  }
  return absl::OkStatus();
}

}  // namespace baton::cuda
