#include "engine/core/logit_edits.h"

#include <limits>

namespace baton {

LogitEdits::LogitEdits(const SamplingParams& params, std::span<const TokenId> prompt)
    : penalises_(params.repetition_penalty != 1 || params.frequency_penalty != 0 ||
                 params.presence_penalty != 0) {
  if (params.min_tokens > 0) {
    for (const TokenId token : params.stop_token_ids) EditFor(token);
    stop_edits_ = size();
  }
  for (const auto& [token, bias] : params.logit_bias) EditFor(token).bias = bias;
  if (params.repetition_penalty != 1) {
    for (const TokenId token : prompt) EditFor(token).in_prompt = 1;
  }
}

void LogitEdits::CountGenerated(TokenId token) {
  if (penalises_) ++EditFor(token).times_generated;
}

void LogitEdits::AppendTo(std::vector<LogitEdit>& out, bool forbid_stop_tokens) const {
  const auto first = out.insert(out.end(), edits_.begin(), edits_.end());
  if (!forbid_stop_tokens) return;
  for (LogitEdit& edit : std::span(first, stop_edits_)) edit.bias = -std::numeric_limits<float>::infinity();
}

LogitEdit& LogitEdits::EditFor(TokenId token) {
  const auto [entry, is_new] = index_of_.try_emplace(token, size());
  if (is_new) edits_.push_back({.token = token});
  return edits_[entry->second];
}

}  // namespace baton
