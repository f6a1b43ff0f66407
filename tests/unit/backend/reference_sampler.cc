#include "tests/unit/backend/reference_sampler.h"

#include <algorithm>
#include <cmath>

#include "kernels/sampling_math.h"

namespace baton {
namespace {

std::vector<RankedToken> Rank(std::span<const float> logits) {
  std::vector<RankedToken> ranked(logits.size());
  for (TokenId token = 0; token < std::ssize(logits); ++token) {
    ranked[token] = {token, std::isnan(logits[token]) ? -INFINITY : logits[token]};
  }
  std::stable_sort(ranked.data(), ranked.data() + ranked.size(),
                   [](const RankedToken& a, const RankedToken& b) { return a.logit > b.logit; });
  return ranked;
}

// Relative to the likeliest token's.
double Mass(const std::vector<RankedToken>& ranked, size_t place) {
  return std::exp(static_cast<double>(ranked[place].logit) - ranked[0].logit);
}

double TotalMass(const std::vector<RankedToken>& ranked) {
  double total = 0;
  for (size_t place = 0; place < ranked.size(); ++place) total += Mass(ranked, place);
  return total;
}

TokenId Draw(std::span<const float> logits, const Sample& sample, std::span<const LogitEdit> edits) {
  std::vector<RankedToken> kept = ReferenceKeptTokens(logits, sample, edits);
  const uint64_t key = NoiseKey(sample.seed, sample.choice, sample.position);
  for (RankedToken& entry : kept) entry.logit += GumbelNoise(key, entry.token);
  return std::ranges::min(kept,
                          [](const RankedToken& a, const RankedToken& b) {
                            return a.logit != b.logit ? a.logit > b.logit : a.token < b.token;
                          })
      .token;
}

Logprobs Score(std::span<const float> logits, TokenId token, int top_logprobs) {
  const std::vector<RankedToken> ranked = Rank(logits);
  const double log_total = ranked[0].logit + std::log(TotalMass(ranked));
  Logprobs logprobs;
  for (int place = 0; place < std::ssize(ranked); ++place) {
    const auto logprob = static_cast<float>(ranked[place].logit - log_total);
    if (place < top_logprobs) logprobs.top.push_back({ranked[place].token, logprob});
    if (ranked[place].token == token) {
      logprobs.logprob = logprob;
      logprobs.rank = place + 1;
    }
  }
  return logprobs;
}

}  // namespace

std::vector<RankedToken> ReferenceKeptTokens(std::span<const float> logits, const Sample& sample,
                                             std::span<const LogitEdit> edits) {
  std::vector<float> edited(logits.begin(), logits.end());
  for (const LogitEdit& edit : edits) {
    edited[edit.token] =
        EditLogit(edited[edit.token], edit.bias, edit.in_prompt != 0, edit.times_generated,
                  {sample.repetition_penalty, sample.frequency_penalty, sample.presence_penalty});
  }
  if (sample.temperature == 0) return {Rank(edited).front()};
  for (float& logit : edited) logit /= sample.temperature;

  std::vector<RankedToken> kept = Rank(edited);
  while (Mass(kept, kept.size() - 1) < sample.min_p) kept.pop_back();
  if (sample.top_k > 0 && sample.top_k < std::ssize(kept)) kept.resize(sample.top_k);
  if (sample.top_p < 1) {
    size_t count = 0;
    for (double missing = sample.top_p * TotalMass(kept); missing > 0;) missing -= Mass(kept, count++);
    kept.resize(count);
  }
  return kept;
}

SampledToken ReferenceSample(std::span<const float> logits, const Sample& sample,
                             std::span<const LogitEdit> edits) {
  SampledToken sampled{.token = sample.forced_token >= 0 ? sample.forced_token : Draw(logits, sample, edits)};
  if (sample.top_logprobs >= 0) sampled.logprobs = Score(logits, sampled.token, sample.top_logprobs);
  return sampled;
}

}  // namespace baton
