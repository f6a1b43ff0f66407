// The arithmetic of sampling that the CPU and CUDA kernels share. For one sample, in this order:
//
//  1. Logprobs are the log-softmax of the raw logits.
//  2. Each edited token's logit goes through EditLogit.
//  3. At temperature 0 the result is the largest logit. Otherwise logits are divided by the temperature, and
//     tokens are ranked by logit.
//  4. min_p drops tokens whose probability is below min_p times the largest. top_k keeps the first k. top_p
//     keeps the shortest prefix of what is left that holds top_p of its mass, summed in integers.
//  5. The result is the kept token with the largest logit + GumbelNoise.
//
// Every tie goes to the lower id, and NaN counts as -infinity, so the result is always a valid id.
#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define BATON_HOST_DEVICE __host__ __device__
#else
#define BATON_HOST_DEVICE
#endif

namespace baton {

struct Penalties {
  float repetition = 1;
  float frequency = 0;
  float presence = 0;
};

// The repetition penalty counts the prompt; the other two count generated tokens alone.
BATON_HOST_DEVICE inline float EditLogit(float logit, float bias, bool in_prompt, int times_generated,
                                         Penalties penalties) {
  logit += bias;
  if (in_prompt || times_generated > 0) {
    logit = logit > 0 ? logit / penalties.repetition : logit * penalties.repetition;
  }
  if (times_generated > 0) {
    logit -= fmaf(penalties.frequency, static_cast<float>(times_generated), penalties.presence);
  }
  return logit;
}

// The SplitMix64 output function: a bijection in which every input bit reaches every output bit.
BATON_HOST_DEVICE constexpr uint64_t MixBits(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// Output number `counter` of the SplitMix64 stream that starts at `key`.
BATON_HOST_DEVICE constexpr uint64_t RandomBits(uint64_t key, uint64_t counter) {
  return MixBits(key + (counter + 1) * 0x9e3779b97f4a7c15);
}

// Noise depends on nothing but these and the token, so any worker draws the same at any time.
BATON_HOST_DEVICE constexpr uint64_t NoiseKey(uint64_t seed, int choice, int position) {
  return RandomBits(RandomBits(MixBits(seed), choice), position);
}

// Standard Gumbel noise, always finite: between -3 and 23.
BATON_HOST_DEVICE inline float GumbelNoise(uint64_t key, int token) {
  // Large noise, which decides the draw, comes from `tail` near 0, where floats are dense.
  const auto bits = static_cast<uint32_t>(RandomBits(key, token) >> 32);
  const float tail = fminf((static_cast<float>(bits) + 0.5F) * 0x1p-32F, 1 - 0x1p-24F);
  return -logf(-log1pf(-tail));
}

}  // namespace baton
