#include "engine/backend/cuda/sampler.h"

#include <algorithm>
#include <cstddef>

#include "base/numbers.h"
#include "base/status.h"
#include "engine/backend/cuda/products.h"

namespace baton::cuda {

absl::StatusOr<SamplerOutput> SamplerOutput::Create(int max_samples) {
  SamplerOutput output;
  ABSL_ASSIGN_OR_RETURN(output.tokens, AllocatePinned(max_samples * sizeof(int32_t), "sampled tokens"));
  ABSL_ASSIGN_OR_RETURN(output.scores, AllocatePinned(max_samples * sizeof(TokenScores), "logprobs"));
  return output;
}

StepResult SamplerOutput::Read() const {
  StepResult result;
  result.tokens.resize(top_counts.size());
  for (size_t sample = 0; sample < top_counts.size(); ++sample) {
    result.tokens[sample].token = reinterpret_cast<const int32_t*>(tokens.get())[sample];
    if (top_counts[sample] < 0) continue;
    const TokenScores& scored = reinterpret_cast<const TokenScores*>(scores.get())[sample];
    Logprobs& logprobs = result.tokens[sample].logprobs.emplace(Logprobs{scored.logprob, scored.rank});
    for (int i = 0; i < top_counts[sample]; ++i)
      logprobs.top.push_back({scored.top_tokens[i], scored.top_logprobs[i]});
  }
  return result;
}

int64_t Sampler::WorkspaceFloats(const BackendOptions& options) {
  return int64_t{options.limits.max_samples} * RoundUp(options.vocab_size, kChunkValues);
}

absl::StatusOr<Sampler> Sampler::Create(const BackendOptions& options, float* workspace, DeviceArena& arena,
                                        Stream stream) {
  Sampler sampler;
  sampler.stream_ = stream;
  sampler.scaled_ = workspace;
  sampler.vocab_size_ = options.vocab_size;
  sampler.stride_ = RoundUp(options.vocab_size, kChunkValues);
  const int64_t samples = options.limits.max_samples;
  const int64_t rows = PaddedRows(options.limits.max_samples);
  ABSL_ASSIGN_OR_RETURN(sampler.logits_, arena.Allocate<float>(rows * sampler.stride_, "logits"));
  ABSL_ASSIGN_OR_RETURN(sampler.slices_,
                        arena.Allocate<SliceBest>(samples * CountSlices(options.vocab_size), "sampling"));
  ABSL_ASSIGN_OR_RETURN(sampler.tokens_, arena.Allocate<int32_t>(samples, "sampled tokens"));
  return sampler;
}

absl::Status Sampler::Enqueue(std::span<const Sample> samples, const PackedStep& step, const uint32_t* masks,
                              SamplerOutput& output) const {
  output.top_counts.resize(samples.size());
  std::ranges::transform(samples, output.top_counts.begin(), [&](const Sample& sample) {
    return std::min({sample.top_logprobs, kMaxTopLogprobs, vocab_size_});
  });

  const Logits logits{logits_, vocab_size_, stride_};
  const DrawParams draw{.logits = logits,
                        .samples = step.samples.data,
                        .num_samples = step.samples.size,
                        .edits = step.edits.data,
                        .masks = masks,
                        .scaled = scaled_,
                        .slices = slices_,
                        .tokens = tokens_,
                        .host_tokens = reinterpret_cast<int32_t*>(output.tokens.get())};
  ABSL_RETURN_IF_ERROR(CudaStatus(LaunchSampling(draw, stream_), "launching sampling"));

  if (std::ranges::all_of(output.top_counts, [](int count) { return count < 0; })) return absl::OkStatus();
  const LogprobsParams logprobs{logits, step.samples.data, step.samples.size, tokens_,
                                reinterpret_cast<TokenScores*>(output.scores.get())};
  return CudaStatus(LaunchLogprobs(logprobs, stream_), "launching logprobs");
}

absl::StatusOr<std::vector<float>> Sampler::ReadLogits(int rows) const {
  std::vector<float> logits(static_cast<size_t>(rows) * vocab_size_);
  if (logits.empty()) return logits;
  const size_t row_bytes = vocab_size_ * sizeof(float);
  ABSL_RETURN_IF_ERROR(
      CudaStatus(cudaMemcpy2DAsync(logits.data(), row_bytes, logits_, stride_ * sizeof(float), row_bytes,
                                   rows, cudaMemcpyDeviceToHost, stream_.handle),
                 "reading logits"));
  ABSL_RETURN_IF_ERROR(CudaStatus(cudaStreamSynchronize(stream_.handle), "reading logits"));
  return logits;
}

}  // namespace baton::cuda
