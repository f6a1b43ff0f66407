// Text to token ids and back, as the Hugging Face tokenizers library does it for a BPE tokenizer.json.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/ids.h"
#include "base/json.h"

namespace baton {

class TokenTexts;

// Immutable, so any number of threads may use one. Copies are cheap and share their tables.
class Tokenizer {
 public:
  // Reads the folder's tokenizer.json, and the added tokens of its tokenizer_config.json if it has one.
  // NotFound if there is no tokenizer.json. A part that is malformed or unsupported is an error that names
  // it.
  static absl::StatusOr<Tokenizer> Load(const std::filesystem::path& folder);

  // From the text of a tokenizer.json alone.
  static absl::StatusOr<Tokenizer> FromJson(std::string_view tokenizer_json);

  // `add_special_tokens` adds what the model puts around a text, such as a BOS. Special tokens that are
  // spelled out in the text are recognised either way. InvalidArgument if the text is not UTF-8.
  absl::StatusOr<std::vector<TokenId>> Encode(std::string_view text, bool add_special_tokens) const;

  // Always valid UTF-8. Ids that the tokenizer lacks decode to nothing.
  std::string Decode(std::span<const TokenId> ids, bool skip_special_tokens) const;

  // What the token adds in the middle of a text, which may be part of a character. Empty for an unknown id.
  std::string_view TokenBytes(TokenId id) const;

  // TokenBytes as valid UTF-8, with U+FFFD for the parts of characters.
  std::string TokenDisplay(TokenId id) const;

  // The id of a token as tokenizer.json spells it, such as "<|im_end|>".
  std::optional<TokenId> FindToken(std::string_view spelling) const;

  bool IsSpecial(TokenId id) const;

  // One more than the highest id. A model's vocabulary is often padded beyond this.
  int32_t vocab_size() const;

  // A text of more than N times this many bytes has more than N tokens, so a server can refuse it without
  // encoding it. The exception is text that the tokenizer throws away, such as spaces that it strips.
  int64_t max_bytes_per_token() const;

 private:
  friend class Detokenizer;
  struct Parts;

  explicit Tokenizer(std::shared_ptr<const Parts> parts);
  static absl::StatusOr<Tokenizer> Build(const Json& file, const Json& config);
  const TokenTexts& texts() const;

  std::shared_ptr<const Parts> parts_;
};

}  // namespace baton
