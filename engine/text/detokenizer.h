// Token ids to text, one token at a time.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/ids.h"
#include "engine/text/tokenizer.h"

namespace baton {

// Every piece returned is whole, valid UTF-8, and a token costs the same however many came before. With an
// empty prompt, the pieces and the flush join to exactly Tokenizer::Decode of the same ids.
class Detokenizer {
 public:
  // The stream continues `prompt`, whose own text is not returned. Some tokenizers drop the space that a text
  // starts with, and the prompt decides whether this is the start. `tokenizer` must outlive this.
  Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> prompt, bool skip_special_tokens);

  // The text that `id` settles. It is empty while a character is unfinished, and during a run of fallback
  // bytes such as <0x0A>, whose text comes with the next other token.
  std::string Push(TokenId id, bool even_if_special = false);

  // Ends the stream and returns what was held back, with U+FFFD for an unfinished character.
  std::string Flush();

 private:
  std::string TakeWholeCharacters();
  std::string TakeByteRun();
  std::string StripStart(std::string text);

  const TokenTexts* texts_;
  bool skip_special_tokens_;
  bool at_first_token_ = true;
  int strippable_characters_;  // How many more may be dropped from the start of the text.
  std::string held_;           // Bytes whose meaning depends on tokens to come.
};

}  // namespace baton
