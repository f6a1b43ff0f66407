#include "engine/text/tokenizer.h"

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "base/numbers.h"
#include "base/status.h"
#include "engine/text/added_tokens.h"
#include "engine/text/bpe.h"
#include "engine/text/detokenizer.h"
#include "engine/text/json_view.h"
#include "engine/text/normalizer.h"
#include "engine/text/pre_tokenizer.h"
#include "engine/text/token_texts.h"
#include "engine/text/utf8.h"

namespace baton {
namespace {

// The special tokens that a post-processor puts around a text.
struct Frame {
  std::vector<TokenId> before;
  std::vector<TokenId> after;

  static absl::StatusOr<Frame> FromJson(JsonView json) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<JsonView> steps, json.Steps("processors"));
    std::optional<Frame> frame;
    for (const JsonView step : steps) {
      ABSL_ASSIGN_OR_RETURN(const std::string_view type, step["type"].String());
      if (type == "ByteLevel") continue;  // It changes only offsets.
      if (type != "TemplateProcessing" || frame) {
        return Unsupported("type", type, "ByteLevel, Sequence and one TemplateProcessing");
      }
      ABSL_ASSIGN_OR_RETURN(frame, FromTemplate(step));
    }
    return frame.value_or(Frame());
  }

  static absl::StatusOr<Frame> FromTemplate(JsonView json) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<JsonView> items, json["single"].Elements());
    Frame frame;
    int texts = 0;
    for (const JsonView item : items) {
      if (!item["Sequence"].is_null()) {
        ++texts;
        continue;
      }
      ABSL_ASSIGN_OR_RETURN(const std::string_view name, item["SpecialToken"]["id"].String());
      const JsonView token = json["special_tokens"][name];
      if (token.is_null())
        return InvalidArgument("the template's \"", name, "\" is not in its special_tokens");
      ABSL_ASSIGN_OR_RETURN(const std::vector<JsonView> ids, token["ids"].Elements());
      for (const JsonView id : ids) {
        ABSL_ASSIGN_OR_RETURN(const TokenId value, id.Index(kMaxTokenId));
        (texts == 0 ? frame.before : frame.after).push_back(value);
      }
    }
    if (texts != 1)
      return InvalidArgument("the \"single\" template must hold the text once, not ", texts, " times");
    return frame;
  }
};

// Reads one stage of the pipeline. An error starts with the stage's key.
template <typename Stage, typename... Arguments>
absl::Status ReadStage(Stage& stage, JsonView json, const Arguments&... arguments) {
  absl::StatusOr<Stage> result = Stage::FromJson(json, arguments...);
  if (!result.ok()) return WithContext(result.status(), json.name());
  stage = *std::move(result);
  return absl::OkStatus();
}

}  // namespace

struct Tokenizer::Parts {
  absl::Status Read(JsonView file, JsonView config);
  absl::Status IndexTokens(std::vector<AddedToken> added, JsonView decoder);
  absl::Status Encode(std::string_view text, std::vector<TokenId>& ids) const;

  AddedTokenMatcher raw_tokens;
  Normalizer normalizer;
  AddedTokenMatcher normalized_tokens;
  PreTokenizer pre_tokenizer;
  Bpe bpe;
  Frame frame;
  TokenTexts texts;
  absl::flat_hash_map<std::string, TokenId> added_ids;
  int64_t max_bytes_per_token = 0;
};

absl::Status Tokenizer::Parts::Read(JsonView file, JsonView config) {
  if (!file.is_object()) return file.Mismatch("an object");
  ABSL_RETURN_IF_ERROR(ReadStage(bpe, file["model"]));
  ABSL_RETURN_IF_ERROR(ReadStage(normalizer, file["normalizer"]));
  ABSL_RETURN_IF_ERROR(ReadStage(pre_tokenizer, file["pre_tokenizer"]));
  ABSL_RETURN_IF_ERROR(ReadStage(frame, file["post_processor"]));

  AddedTokenList added(bpe);
  ABSL_RETURN_IF_ERROR(WithContext(added.ReadTokenizerFile(file["added_tokens"]), "added_tokens"));
  ABSL_RETURN_IF_ERROR(WithContext(added.ReadConfig(config), config.name()));
  return IndexTokens(added.tokens(), file["decoder"]);
}

absl::Status Tokenizer::Parts::IndexTokens(std::vector<AddedToken> added, JsonView decoder) {
  std::vector<TokenTexts::Token> tokens;
  size_t longest = 4;  // An unknown token stands for a whole character.
  for (const auto& [spelling, id] : bpe.vocabulary()) {
    tokens.push_back({.id = id, .spelling = spelling, .special = false});
    longest = std::max(longest, pre_tokenizer.is_byte_level() ? CountCharacters(spelling) : spelling.size());
  }
  for (AddedToken& token : added) {
    added_ids[token.content] = token.id;
    if (token.normalized) {
      ABSL_ASSIGN_OR_RETURN(Normalizer::Text normalized, normalizer.Normalize(token.content));
      token.content = std::move(normalized.bytes);
    }
    (token.normalized ? normalized_tokens : raw_tokens).Add(token);
    tokens.push_back({.id = token.id, .spelling = token.content, .special = token.special});
    longest = std::max(longest, token.content.size());
  }
  // Capped so that a caller can multiply it by any token count.
  max_bytes_per_token = std::min<int64_t>(static_cast<int64_t>(longest) * normalizer.max_shrinkage(),
                                          std::numeric_limits<int32_t>::max());
  return ReadStage(texts, decoder, tokens);
}

absl::Status Tokenizer::Parts::Encode(std::string_view text, std::vector<TokenId>& ids) const {
  Bpe::Encoder encoder(bpe);
  const auto encode_word = [&](PreTokenizer::Piece word) { return encoder.Append(word.text, ids); };
  return raw_tokens.Split(text, ids, [&](std::string_view raw) -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const Normalizer::Text normalized, normalizer.Normalize(raw));
    const bool starts_input = raw.data() == text.data() && normalized.keeps_start;
    return normalized_tokens.Split(normalized.bytes, ids, [&](std::string_view piece) {
      return pre_tokenizer.Split({piece, starts_input && piece.data() == normalized.bytes.data()},
                                 encode_word);
    });
  });
}

Tokenizer::Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

absl::StatusOr<Tokenizer> Tokenizer::Load(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "tokenizer.json";
  ABSL_ASSIGN_OR_RETURN(const Json file, ReadJsonFile(path));
  absl::StatusOr<Json> config = ReadJsonFile(folder / "tokenizer_config.json");
  if (absl::IsNotFound(config.status())) config = Json();
  ABSL_RETURN_IF_ERROR(config.status());

  absl::StatusOr<Tokenizer> tokenizer = Build(file, *config);
  if (!tokenizer.ok()) return WithContext(tokenizer.status(), path.string());
  return tokenizer;
}

absl::StatusOr<Tokenizer> Tokenizer::FromJson(std::string_view tokenizer_json) {
  ABSL_ASSIGN_OR_RETURN(const Json file, ParseJson(tokenizer_json));
  return Build(file, Json());
}

absl::StatusOr<Tokenizer> Tokenizer::Build(const Json& file, const Json& config) {
  auto parts = std::make_shared<Parts>();
  ABSL_RETURN_IF_ERROR(parts->Read({&file, "tokenizer.json"}, {&config, "tokenizer_config.json"}));
  return Tokenizer(std::move(parts));
}

absl::StatusOr<std::vector<TokenId>> Tokenizer::Encode(std::string_view text, bool add_special_tokens) const {
  if (const size_t valid_bytes = ValidUtf8Prefix(text); valid_bytes < text.size()) {
    return InvalidArgument("text is not valid UTF-8 at byte ", WithCommas(static_cast<int64_t>(valid_bytes)));
  }
  const Frame& frame = parts_->frame;
  std::vector<TokenId> ids;
  if (add_special_tokens) ids = frame.before;
  ABSL_RETURN_IF_ERROR(parts_->Encode(text, ids));
  if (add_special_tokens) ids.insert(ids.end(), frame.after.begin(), frame.after.end());
  return ids;
}

std::string Tokenizer::Decode(std::span<const TokenId> ids, bool skip_special_tokens) const {
  Detokenizer stream(*this, {}, skip_special_tokens);
  std::string text;
  for (const TokenId id : ids) text += stream.Push(id);
  text += stream.Flush();
  return text;
}

std::string_view Tokenizer::TokenBytes(TokenId id) const {
  const TokenTexts::Entry* entry = texts().Find(id);
  return entry == nullptr ? std::string_view() : entry->bytes;
}

std::string Tokenizer::TokenDisplay(TokenId id) const { return RepairUtf8(TokenBytes(id)); }

std::optional<TokenId> Tokenizer::FindToken(std::string_view spelling) const {
  const auto added = parts_->added_ids.find(spelling);
  return added == parts_->added_ids.end() ? parts_->bpe.Find(spelling) : added->second;
}

bool Tokenizer::IsSpecial(TokenId id) const {
  const TokenTexts::Entry* entry = texts().Find(id);
  return entry != nullptr && entry->special;
}

int32_t Tokenizer::vocab_size() const { return texts().size(); }

int64_t Tokenizer::max_bytes_per_token() const { return parts_->max_bytes_per_token; }

const TokenTexts& Tokenizer::texts() const { return parts_->texts; }

}  // namespace baton
