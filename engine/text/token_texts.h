// A tokenizer's decoder, run once over the vocabulary, so that decoding a token is a table lookup.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/ids.h"
#include "engine/text/json_view.h"

namespace baton {

class TokenTexts {
 public:
  struct Token {
    TokenId id;
    std::string_view spelling;
    bool special;
  };

  struct Entry {
    std::string bytes;
    std::string bytes_if_first;  // Some decoders drop the spaces of a text's first token.
    bool special = false;
    bool is_fallback_byte = false;
  };

  // What is dropped from the start of the whole text: `character`, at most `count` times.
  struct LeadingStrip {
    std::string character;
    int count = 0;
  };

  // From the "decoder" of a tokenizer.json, which may be null. Of two tokens with one id, the later wins.
  static absl::StatusOr<TokenTexts> FromJson(JsonView decoder_json, std::span<const Token> tokens);

  // Null for an id that the tokenizer lacks.
  const Entry* Find(TokenId id) const;

  // One more than the highest id.
  TokenId size() const { return static_cast<TokenId>(entries_.size()); }

  const LeadingStrip& leading_strip() const { return leading_strip_; }
  bool has_byte_fallback() const { return has_byte_fallback_; }

 private:
  std::vector<std::optional<Entry>> entries_;
  LeadingStrip leading_strip_;
  bool has_byte_fallback_ = false;
};

}  // namespace baton
