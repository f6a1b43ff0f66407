// The three shapes that logprobs take in replies.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/ids.h"
#include "engine/core/request.h"
#include "engine/text/tokenizer.h"
#include "services/router/generation/sink.h"
#include "services/router/openai/json_writer.h"

namespace baton::router {

// Each method writes one JSON value, with at most `alternatives` of the likeliest tokens at each position.
class LogprobsWriter {
 public:
  // `tokenizer` must outlive this. Tokens are named as "token_id:123" if `name_by_id`, or with no tokenizer.
  LogprobsWriter(const std::optional<Tokenizer>& tokenizer, bool name_by_id);

  // /v1/completions: parallel arrays over `echoed`, if given, and then `tokens`. `text_offset` is the number
  // of characters in the tokens so far, and is advanced.
  void WriteCompletion(const PromptTokens* echoed, std::span<const SampledToken> tokens, int alternatives,
                       int64_t& text_offset, JsonWriter& json) const;
  // /v1/chat/completions.
  void WriteChat(std::span<const SampledToken> tokens, int alternatives, JsonWriter& json) const;
  // vLLM's prompt_logprobs: null for the first token, then an object keyed by token id for each.
  void WritePrompt(const PromptTokens& prompt, int alternatives, JsonWriter& json) const;

 private:
  std::string TokenName(TokenId token) const;
  void WriteByName(TokenId token, const Logprobs& logprobs, int alternatives, JsonWriter& json) const;
  void WriteChatMembers(TokenLogprob entry, JsonWriter& json) const;
  void WriteRanked(TokenLogprob entry, int rank, JsonWriter& json) const;

  const Tokenizer* tokenizer_;
  bool name_by_id_;
};

}  // namespace baton::router
