#include "engine/backend/cpu/step_sampler.h"

#include <algorithm>
#include <cstddef>
#include <limits>

#include "absl/log/check.h"
#include "base/status.h"
#include "engine/core/request.h"
#include "kernels/sampling_math.h"

namespace baton::cpu {
namespace {

Logprobs Score(std::span<const float> logits, TokenId token, size_t top_logprobs) {
  const LogSoftmax log_softmax(logits);
  Logprobs logprobs{.logprob = log_softmax.Of(token), .rank = RankOf(logits, token)};
  std::vector<TokenId> likeliest(std::min(top_logprobs, logits.size()));
  FindLikeliest(logits, likeliest);
  logprobs.top.reserve(likeliest.size());
  for (const TokenId other : likeliest)
    logprobs.top.push_back({.token = other, .logprob = log_softmax.Of(other)});
  return logprobs;
}

}  // namespace

absl::Status StepSampler::AllocateWorkspaces(Arena& arena) {
  workspaces_.resize(threads_.size());
  for (Workspace& workspace : workspaces_) {
    ABSL_ASSIGN_OR_RETURN(workspace.edited_logits, arena.Allocate<float>(vocab_size_, "sampling"));
    ABSL_ASSIGN_OR_RETURN(workspace.candidates, arena.Allocate<Candidate>(vocab_size_, "sampling"));
  }
  return absl::OkStatus();
}

TokenId StepSampler::Resolve(TokenId token) const {
  if (token >= 0) return token;
  CHECK_LT(PendingSample(token), std::ssize(last_tokens_)) << "the previous step had no such sample";
  return last_tokens_[PendingSample(token)];
}

StepResult StepSampler::Run(const StepPlan& plan, Rows logits) {
  StepResult result;
  result.tokens.resize(plan.samples.size());
  threads_.ForEach(static_cast<int>(plan.samples.size()), [&](int index, int thread) {
    const Sample& sample = plan.samples[index];
    const std::span<const float> row(logits[sample.logit_row], vocab_size_);
    const auto edits = std::span(plan.edits).subspan(sample.first_edit, sample.num_edits);
    SampledToken& sampled = result.tokens[index];
    sampled.token =
        sample.forced_token >= 0 ? sample.forced_token : Draw(sample, edits, row, workspaces_[thread]);
    if (sample.top_logprobs >= 0) sampled.logprobs = Score(row, sampled.token, sample.top_logprobs);
  });
  masks_.clear();
  last_tokens_.resize(result.tokens.size());
  std::ranges::transform(result.tokens, last_tokens_.begin(), &SampledToken::token);
  return result;
}

void StepSampler::ApplyEdits(const Sample& sample, std::span<const LogitEdit> edits, float* logits) const {
  const Penalties penalties{.repetition = sample.repetition_penalty,
                            .frequency = sample.frequency_penalty,
                            .presence = sample.presence_penalty};
  const auto apply = [&](const LogitEdit& edit) {
    logits[edit.token] =
        EditLogit(logits[edit.token], edit.bias, edit.in_prompt != 0, edit.times_generated, penalties);
  };
  constexpr TokenId kNone = -1;
  LogitEdit uncounted{.token = sample.uncounted_token < 0 ? Resolve(sample.uncounted_token) : kNone};
  for (const LogitEdit& edit : edits) {
    if (edit.token == uncounted.token) {
      uncounted = edit;
    } else {
      apply(edit);
    }
  }
  ++uncounted.times_generated;
  if (uncounted.token != kNone) apply(uncounted);
}

void StepSampler::ApplyMask(int index, float* logits) const {
  const size_t words = MaskWords(vocab_size_);
  CHECK_LE((index + 1) * words, masks_.size()) << "the step's masks were not supplied";
  const uint32_t* mask = masks_.data() + index * words;
  for (TokenId token = 0; token < vocab_size_; ++token) {
    if ((mask[token / 32] & MaskBit(token)) == 0) logits[token] = -std::numeric_limits<float>::infinity();
  }
}

TokenId StepSampler::Draw(const Sample& sample, std::span<const LogitEdit> edits,
                          std::span<const float> logits, const Workspace& workspace) const {
  if (!edits.empty() || sample.uncounted_token < 0 || sample.mask >= 0) {
    std::ranges::copy(logits, workspace.edited_logits);
    ApplyEdits(sample, edits, workspace.edited_logits);
    if (sample.mask >= 0) ApplyMask(sample.mask, workspace.edited_logits);
    logits = {workspace.edited_logits, logits.size()};
  }
  return DrawToken({.logits = logits,
                    .temperature = sample.temperature,
                    .top_k = sample.top_k,
                    .top_p = sample.top_p,
                    .min_p = sample.min_p,
                    .noise_key = NoiseKey(sample.seed, sample.choice, sample.position),
                    .workspace = workspace.candidates});
}

}  // namespace baton::cpu
