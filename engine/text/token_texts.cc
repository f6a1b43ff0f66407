#include "engine/text/token_texts.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <functional>
#include <limits>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "engine/text/byte_alphabet.h"
#include "engine/text/pre_tokenizer.h"
#include "engine/text/regex.h"
#include "engine/text/utf8.h"

namespace baton {
namespace {

// A token with a character outside the alphabet, as an added token may have, stands for itself.
std::string UnspellBytes(const std::string& spelling) {
  std::string bytes;
  for (const Character character : Characters(spelling)) {
    if (character.code_point >= kByteAlphabetEnd || kByteOfCharacter[character.code_point] < 0)
      return spelling;
    bytes += static_cast<char>(kByteOfCharacter[character.code_point]);
  }
  return bytes;
}

// "<0x0A>" is a line feed.
std::optional<char> ReadFallbackByte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return std::nullopt;
  return static_cast<char>(byte);
}

// The decoders that can be streamed, which come in this order: rewrites of each token, then a way to turn
// tokens into bytes, then Fuse, then a Strip of the text's start.
class Decoder {
 public:
  static absl::StatusOr<Decoder> FromJson(JsonView json) {
    Decoder decoder;
    if (json.is_null()) {
      decoder.rewrites_.emplace_back(
          [](std::string_view token, bool is_first) { return absl::StrCat(is_first ? "" : " ", token); });
    }
    ABSL_ASSIGN_OR_RETURN(const std::vector<JsonView> steps, json.Steps("decoders"));
    for (const JsonView step : steps) ABSL_RETURN_IF_ERROR(decoder.AddStep(step));
    return decoder;
  }

  absl::StatusOr<TokenTexts::Entry> Decode(const TokenTexts::Token& token) const {
    TokenTexts::Entry entry{.special = token.special};
    ABSL_ASSIGN_OR_RETURN(entry.bytes, Rewrite(token.spelling, /*is_first=*/false));
    ABSL_ASSIGN_OR_RETURN(entry.bytes_if_first, Rewrite(token.spelling, /*is_first=*/true));
    if (const std::optional<char> byte = byte_fallback_ ? ReadFallbackByte(entry.bytes) : std::nullopt) {
      entry.bytes = entry.bytes_if_first = std::string(1, *byte);
      entry.is_fallback_byte = true;
    }
    return entry;
  }

  const TokenTexts::LeadingStrip& leading_strip() const { return leading_strip_; }
  bool byte_fallback() const { return byte_fallback_; }

 private:
  absl::Status AddStep(JsonView json) {
    ABSL_ASSIGN_OR_RETURN(const std::string_view type, json["type"].String());
    if (type == "Fuse") {
      fused_ = true;
      return absl::OkStatus();
    }
    if (type == "Strip" && fused_ && leading_strip_.count == 0) return AddLeadingStrip(json);
    if (fused_ || byte_fallback_) {
      return Unsupported("after ByteLevel, ByteFallback or Fuse, type", type,
                         "Fuse and then one Strip there");
    }
    if (type == "Replace") return AddReplace(json);
    if (type == "Metaspace") return AddMetaspace(json);
    if (type == "Strip") return AddTokenStrip(json);
    if (type == "ByteFallback") {
      byte_fallback_ = true;
    } else if (type == "ByteLevel") {
      rewrites_.emplace_back([](const std::string& token, bool /*is_first*/) { return UnspellBytes(token); });
      fused_ = true;
    } else {
      return Unsupported("type", type,
                         "ByteLevel, ByteFallback, Metaspace, Replace, Fuse, Strip and Sequence");
    }
    return absl::OkStatus();
  }

  absl::Status AddReplace(JsonView json) {
    ABSL_ASSIGN_OR_RETURN(const Regex pattern, Regex::FromJson(json["pattern"]));
    ABSL_ASSIGN_OR_RETURN(const std::string_view content, json["content"].String());
    rewrites_.emplace_back([pattern, content](std::string_view token, bool /*is_first*/) {
      return pattern.ReplaceAll(token, content);
    });
    return absl::OkStatus();
  }

  absl::Status AddMetaspace(JsonView json) {
    ABSL_ASSIGN_OR_RETURN(const std::string_view mark, json["replacement"].OneCharacter());
    ABSL_ASSIGN_OR_RETURN(const PrependScheme scheme, ReadPrependScheme(json));
    rewrites_.emplace_back([mark, scheme](std::string_view token, bool is_first) {
      return absl::StrReplaceAll(token, {{mark, is_first && scheme != PrependScheme::kNever ? "" : " "}});
    });
    return absl::OkStatus();
  }

  absl::Status AddTokenStrip(JsonView json) {
    ABSL_ASSIGN_OR_RETURN(const std::string_view character, json["content"].OneCharacter());
    ABSL_ASSIGN_OR_RETURN(const int start, json["start"].Index(kMaxCount));
    ABSL_ASSIGN_OR_RETURN(const int stop, json["stop"].Index(kMaxCount));
    rewrites_.emplace_back([character, start, stop](std::string_view token, bool /*is_first*/) {
      for (int i = 0; i < start && token.starts_with(character); ++i) token.remove_prefix(character.size());
      for (int i = 0; i < stop && token.ends_with(character); ++i) token.remove_suffix(character.size());
      return std::string(token);
    });
    return absl::OkStatus();
  }

  absl::Status AddLeadingStrip(JsonView json) {
    ABSL_ASSIGN_OR_RETURN(leading_strip_.character, json["content"].OneCharacter());
    ABSL_ASSIGN_OR_RETURN(leading_strip_.count, json["start"].Index(kMaxCount));
    ABSL_ASSIGN_OR_RETURN(const int stop, json["stop"].Index(kMaxCount));
    return stop == 0 ? absl::OkStatus() : json["stop"].Mismatch("0 in a Strip of the whole text");
  }

  absl::StatusOr<std::string> Rewrite(std::string_view spelling, bool is_first) const {
    std::string token(spelling);
    for (const auto& rewrite : rewrites_) {
      ABSL_ASSIGN_OR_RETURN(token, rewrite(token, is_first));
    }
    return token;
  }

  static constexpr int kMaxCount = std::numeric_limits<int>::max();

  // These point into the JSON.
  std::vector<std::function<absl::StatusOr<std::string>(const std::string& token, bool is_first)>> rewrites_;
  bool byte_fallback_ = false;
  bool fused_ = false;
  TokenTexts::LeadingStrip leading_strip_;
};

}  // namespace

absl::StatusOr<TokenTexts> TokenTexts::FromJson(JsonView decoder_json, std::span<const Token> tokens) {
  ABSL_ASSIGN_OR_RETURN(const Decoder decoder, Decoder::FromJson(decoder_json));
  TokenTexts texts;
  texts.leading_strip_ = decoder.leading_strip();
  texts.has_byte_fallback_ = decoder.byte_fallback();
  if (!tokens.empty()) texts.entries_.resize(std::ranges::max(tokens, {}, &Token::id).id + 1);
  for (const Token& token : tokens) {
    ABSL_ASSIGN_OR_RETURN(texts.entries_[token.id], decoder.Decode(token));
  }
  return texts;
}

const TokenTexts::Entry* TokenTexts::Find(TokenId id) const {
  if (id < 0 || id >= size()) return nullptr;
  const std::optional<Entry>& entry = entries_[id];
  return entry ? &*entry : nullptr;
}

}  // namespace baton
