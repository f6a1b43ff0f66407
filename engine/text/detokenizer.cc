#include "engine/text/detokenizer.h"

#include <utility>

#include "engine/text/token_texts.h"
#include "engine/text/utf8.h"

namespace baton {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, std::span<const TokenId> prompt,
                         bool skip_special_tokens)
    : texts_(&tokenizer.texts()),
      skip_special_tokens_(skip_special_tokens),
      strippable_characters_(texts_->leading_strip().count) {
  for (const TokenId id : prompt) Push(id);
  // Only a character that the prompt leaves unfinished carries over.
  StripStart(TakeWholeCharacters());
}

std::string Detokenizer::Push(TokenId id, bool even_if_special) {
  const TokenTexts::Entry* entry = texts_->Find(id);
  if (entry == nullptr || (entry->special && skip_special_tokens_ && !even_if_special)) return "";
  const std::string& bytes = std::exchange(at_first_token_, false) ? entry->bytes_if_first : entry->bytes;

  if (texts_->has_byte_fallback() && !entry->is_fallback_byte) return StripStart(TakeByteRun() + bytes);
  held_ += bytes;
  return entry->is_fallback_byte ? "" : StripStart(TakeWholeCharacters());
}

std::string Detokenizer::Flush() {
  return StripStart(texts_->has_byte_fallback() ? TakeByteRun() : RepairUtf8(std::exchange(held_, {})));
}

std::string Detokenizer::TakeWholeCharacters() {
  const size_t settled_bytes = held_.size() - UnfinishedUtf8Suffix(held_);
  std::string text = RepairUtf8(std::string_view(held_).substr(0, settled_bytes));
  held_.erase(0, settled_bytes);
  return text;
}

// The library judges a run of fallback bytes as a whole: one bad byte turns every byte into U+FFFD. So no
// part of a run is settled until it ends.
std::string Detokenizer::TakeByteRun() {
  std::string run = std::exchange(held_, {});
  if (ValidUtf8Prefix(run) == run.size()) return run;
  std::string replacements;
  for (size_t i = 0; i < run.size(); ++i) replacements += kReplacementCharacter;
  return replacements;
}

std::string Detokenizer::StripStart(std::string text) {
  const std::string& character = texts_->leading_strip().character;
  while (strippable_characters_ > 0 && text.starts_with(character)) {
    text.erase(0, character.size());
    --strippable_characters_;
  }
  if (!text.empty()) strippable_characters_ = 0;
  return text;
}

}  // namespace baton
