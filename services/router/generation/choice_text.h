// One choice's text: its tokens decoded as they come, and cut at a stop.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "base/ids.h"
#include "engine/core/request.h"
#include "engine/text/detokenizer.h"
#include "engine/text/stop_strings.h"
#include "engine/text/tokenizer.h"
#include "services/router/generation/generation_request.h"
#include "services/router/generation/sink.h"

namespace baton::router {

class ChoiceText {
 public:
  // Both `tokenizer` and `options` must outlive this. With no tokenizer the text is empty.
  ChoiceText(const std::optional<Tokenizer>& tokenizer, std::span<const TokenId> prompt,
             const TextOptions& options, int min_tokens);

  // Tokens after the one that completes a stop string are dropped, so the deltas join to the same choice
  // however the tokens were grouped. Must not be called once a delta has had a finish reason.
  ChoiceDelta Advance(ChoiceOutput output);

  int num_tokens() const { return num_tokens_; }

 private:
  bool Append(std::string_view text, ChoiceDelta& delta);
  void Finish(ChoiceDelta& delta);

  const TextOptions* options_;
  int min_tokens_;
  int num_tokens_ = 0;
  std::optional<Detokenizer> detokenizer_;
  StopStringMatcher matcher_;
};

}  // namespace baton::router
