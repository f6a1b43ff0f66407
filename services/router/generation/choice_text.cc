#include "services/router/generation/choice_text.h"

#include <algorithm>
#include <string>
#include <utility>

namespace baton::router {

ChoiceText::ChoiceText(const std::optional<Tokenizer>& tokenizer, std::span<const TokenId> prompt,
                       const TextOptions& options, int min_tokens)
    : options_(&options),
      min_tokens_(min_tokens),
      matcher_(options.stop, options.include_stop_str_in_output) {
  if (tokenizer) detokenizer_.emplace(*tokenizer, prompt, options.skip_special_tokens);
}

ChoiceDelta ChoiceText::Advance(ChoiceOutput output) {
  ChoiceDelta delta{.tokens = std::move(output.tokens), .finish_reason = output.finish_reason};
  for (size_t i = 0; i < delta.tokens.size(); ++i) {
    const TokenId token = delta.tokens[i].token;
    ++num_tokens_;
    if (delta.finish_reason == FinishReason::kStop && i + 1 == delta.tokens.size()) {
      if (std::ranges::count(options_->stop_token_ids, token) > 0) delta.stop_reason = token;
      if (!options_->include_stop_str_in_output) break;
    }
    const bool is_kept = std::ranges::count(options_->kept_special_tokens, token) > 0;
    if (detokenizer_ && Append(detokenizer_->Push(token, is_kept), delta)) {
      delta.tokens.resize(i + 1);
      return delta;
    }
  }
  if (delta.finish_reason) Finish(delta);
  return delta;
}

// Whether `text` completed a stop string.
bool ChoiceText::Append(std::string_view text, ChoiceDelta& delta) {
  delta.text += matcher_.Push(text, /*may_stop=*/num_tokens_ > min_tokens_);
  const std::optional<std::string_view> matched = matcher_.matched();
  if (!matched) return false;
  delta.finish_reason = FinishReason::kStop;
  delta.stop_reason = std::string(*matched);
  return true;
}

void ChoiceText::Finish(ChoiceDelta& delta) {
  if (detokenizer_ && !Append(detokenizer_->Flush(), delta)) delta.text += matcher_.Flush();
}

}  // namespace baton::router
