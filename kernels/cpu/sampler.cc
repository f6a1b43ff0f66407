#include "kernels/cpu/sampler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <limits>

#include "kernels/sampling_math.h"

namespace baton::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The likeliest token's mass, in the integers that top_p sums.
constexpr float kMassUnit = 0x1p40F;
// A token this far below the likeliest has no mass in those integers, and no noise can make up the gap.
constexpr float kMaxGap = 28;

float NanAsLowest(float logit) { return std::isnan(logit) ? -kInfinity : logit; }

// logit - max_logit, and 0 if they are the same infinity.
float RelativeLogit(float logit, float max_logit) {
  logit = NanAsLowest(logit);
  return logit == max_logit ? 0 : logit - max_logit;
}

int ArgMax(std::span<const float> logits) {
  int32_t token = 0;
  FindLikeliest(logits, {&token, 1});
  return token;
}

bool RanksBefore(const Candidate& a, const Candidate& b) {
  return a.logit != b.logit ? a.logit > b.logit : a.token < b.token;
}

// Divides by the temperature, and applies min_p.
std::span<Candidate> GatherCandidates(const DrawParams& params, float max_logit) {
  const float lowest = std::max(-kMaxGap, std::log(params.min_p));
  size_t count = 0;
  for (int token = 0; token < std::ssize(params.logits); ++token) {
    const float logit = params.logits[token] / params.temperature;
    params.workspace[count] = {.logit = logit, .token = token, .weight = 1};
    count += logit - max_logit >= lowest ? 1 : 0;
  }
  return {params.workspace, count};
}

// Keeps the shortest prefix of the ranking whose weight reaches `target`, in no particular order. A histogram
// finds the bin in which that prefix ends, and only that bin is sorted.
std::span<Candidate> KeepPrefix(std::span<Candidate> candidates, float max_logit, int64_t target) {
  constexpr int kBinsPerUnit = 32;
  const auto bin_of = [&](const Candidate& c) {
    return static_cast<int>((max_logit - c.logit) * kBinsPerUnit);
  };
  std::array<int64_t, static_cast<int>(kMaxGap) * kBinsPerUnit + 1> histogram{};
  for (const Candidate& candidate : candidates) {
    histogram[bin_of(candidate)] += static_cast<int64_t>(candidate.weight);
  }
  int last_bin = 0;
  while (histogram[last_bin] < target) target -= histogram[last_bin++];

  // Without a branch, which would be hard to predict.
  auto bin_end = candidates.begin();
  for (const Candidate candidate : candidates) {
    *bin_end = candidate;
    bin_end += bin_of(candidate) <= last_bin ? 1 : 0;
  }
  auto end = std::partition(candidates.begin(), bin_end, [&](const auto& c) { return bin_of(c) < last_bin; });
  std::sort(end, bin_end, RanksBefore);
  for (; target > 0; ++end) target -= static_cast<int64_t>(end->weight);
  return {candidates.begin(), end};
}

std::span<Candidate> KeepTopP(std::span<Candidate> candidates, float max_logit, float top_p) {
  int64_t total = 0;
  for (Candidate& candidate : candidates) {
    candidate.weight = std::exp(candidate.logit - max_logit) * kMassUnit;
    total += static_cast<int64_t>(candidate.weight);
  }
  const auto target = static_cast<int64_t>(std::ceil(static_cast<double>(total) * top_p));
  return KeepPrefix(candidates, max_logit, std::clamp<int64_t>(target, 1, total));
}

// At least GumbelNoise(key, token), without its two logarithms: noise is below -ln(tail), and each leading
// zero of the random bits halves the least that `tail` can be.
float NoiseBound(uint64_t key, int token) {
  constexpr float kAboveLn2 = 0.7F;
  return static_cast<float>(std::countl_zero(RandomBits(key, token)) + 1) * kAboveLn2;
}

int LargestWithNoise(std::span<const Candidate> candidates, uint64_t key) {
  Candidate best{.logit = -kInfinity};
  for (Candidate candidate : candidates) {
    if (candidate.logit + NoiseBound(key, candidate.token) < best.logit) continue;
    candidate.logit += GumbelNoise(key, candidate.token);
    if (RanksBefore(candidate, best)) best = candidate;
  }
  return best.token;
}

}  // namespace

int DrawToken(const DrawParams& params) {
  const int likeliest = ArgMax(params.logits);
  if (params.temperature == 0) return likeliest;
  const float max_logit = params.logits[likeliest] / params.temperature;
  if (!std::isfinite(max_logit)) return likeliest;

  std::span<Candidate> kept = GatherCandidates(params, max_logit);
  if (params.top_k > 0 && params.top_k < std::ssize(kept)) kept = KeepPrefix(kept, max_logit, params.top_k);
  if (params.top_p < 1) kept = KeepTopP(kept, max_logit, params.top_p);
  return LargestWithNoise(kept, params.noise_key);
}

LogSoftmax::LogSoftmax(std::span<const float> logits)
    : logits_(logits), max_logit_(NanAsLowest(logits[ArgMax(logits)])) {
  double sum = 0;
  for (const float logit : logits) sum += std::exp(RelativeLogit(logit, max_logit_));
  log_sum_ = static_cast<float>(std::log(sum));
}

float LogSoftmax::Of(int token) const { return RelativeLogit(logits_[token], max_logit_) - log_sum_; }

int RankOf(std::span<const float> logits, int token) {
  const float own = NanAsLowest(logits[token]);
  const auto earlier =
      std::ranges::count_if(logits.first(token), [&](float x) { return NanAsLowest(x) >= own; });
  const auto later = std::ranges::count_if(logits.subspan(token), [&](float x) { return x > own; });
  return static_cast<int>(1 + earlier + later);
}

void FindLikeliest(std::span<const float> logits, std::span<int32_t> tokens) {
  if (tokens.empty()) return;
  const auto insert = [&](int token, size_t place) {
    for (; place > 0 && logits[token] > NanAsLowest(logits[tokens[place - 1]]); --place) {
      tokens[place] = tokens[place - 1];
    }
    tokens[place] = token;
  };
  int token = 0;
  for (; token < std::ssize(tokens); ++token) insert(token, token);
  for (float lowest = NanAsLowest(logits[tokens.back()]); token < std::ssize(logits); ++token) {
    if (logits[token] > lowest) [[unlikely]] {
      insert(token, tokens.size() - 1);
      lowest = NanAsLowest(logits[tokens.back()]);
    }
  }
}

}  // namespace baton::cpu
