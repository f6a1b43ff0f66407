// Draws tokens from logits, and scores them, as kernels/sampling_math.h defines. The logits are left as they
// are.
#pragma once

#include <cstdint>

#include "kernels/cuda/types.h"
#include "kernels/sampling_math.h"

namespace baton::cuda {

inline constexpr int kMaxTopTokens = 20;

struct TokenEdit {
  int32_t token = 0;
  float bias = 0;
  int32_t in_prompt = 0;
  int32_t times_generated = 0;
};

struct SampleSpec {
  uint64_t noise_key = 0;
  int32_t logit_row = 0;
  int32_t forced_token = -1;  // If not negative, the result.
  int32_t top_logprobs = -1;  // Up to kMaxTopTokens; -1 for no logprobs at all.

  float temperature = 0;
  int32_t top_k = 0;
  float top_p = 1;
  float min_p = 0;

  Penalties penalties;
  int32_t first_edit = 0;
  int32_t num_edits = 0;
  // If not negative, the previous launch's sample whose token counts as generated once more than the edits
  // say.
  int32_t uncounted_sample = -1;
  int32_t mask = -1;  // If not negative, only the tokens whose bits that mask has set are drawn.
};

struct Logits {
  const float* data = nullptr;
  int vocab_size = 0;
  int stride = 0;  // Between rows; a multiple of 4.
};

// A row is first read in slices, a thread block each, so that even one row occupies much of the GPU.
inline constexpr int kSliceTokens = 1024;
BATON_HOST_DEVICE constexpr int CountSlices(int vocab_size) {
  return (vocab_size + kSliceTokens - 1) / kSliceTokens;
}

// A slice's best tokens, as the keys of ranking.cuh.
struct SliceBest {
  uint64_t edited = 0;
  uint64_t scaled = 0;
  uint64_t noisy = 0;
};

struct DrawParams {
  Logits logits;
  const SampleSpec* samples = nullptr;
  int num_samples = 0;
  const TokenEdit* edits = nullptr;
  // [mask][vocab_size / 32, rounded up]. Each word is read once, so they may be in pinned host memory.
  const uint32_t* masks = nullptr;

  float* scaled = nullptr;      // Workspace, [sample][logits.stride].
  SliceBest* slices = nullptr;  // Workspace, [sample][CountSlices].

  int32_t* tokens = nullptr;       // The previous launch's results, which this one's replace.
  int32_t* host_tokens = nullptr;  // Gets the results too. May be pinned host memory.
};

cudaError_t LaunchSampling(const DrawParams& params, Stream stream);

struct TokenScores {
  float logprob = 0;
  int32_t rank = 0;
  int32_t top_tokens[kMaxTopTokens] = {};  // min(top_logprobs, vocab_size) of them, likeliest first.
  float top_logprobs[kMaxTopTokens] = {};
};

struct LogprobsParams {
  Logits logits;
  const SampleSpec* samples = nullptr;
  int num_samples = 0;
  const int32_t* tokens = nullptr;
  TokenScores* scores = nullptr;  // Written for the samples that ask. May be pinned host memory.
};

cudaError_t LaunchLogprobs(const LogprobsParams& params, Stream stream);

}  // namespace baton::cuda
