#include "engine/text/added_tokens.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "engine/text/regex.h"
#include "engine/text/utf8.h"

namespace baton {
namespace {

// A token is an object, or only its content.
absl::StatusOr<AddedToken> ReadToken(JsonView json, bool special_by_default) {
  AddedToken token;
  ABSL_ASSIGN_OR_RETURN(token.content, (json.is_object() ? json["content"] : json).String());
  ABSL_ASSIGN_OR_RETURN(token.special, json["special"].BoolOr(special_by_default));
  ABSL_ASSIGN_OR_RETURN(token.normalized, json["normalized"].BoolOr(!token.special));
  ABSL_ASSIGN_OR_RETURN(token.single_word, json["single_word"].BoolOr(false));
  ABSL_ASSIGN_OR_RETURN(token.lstrip, json["lstrip"].BoolOr(false));
  ABSL_ASSIGN_OR_RETURN(token.rstrip, json["rstrip"].BoolOr(false));
  return token;
}

bool IsWordCharacter(Character character) {
  static const Regex* const word = new Regex(Regex::BuiltIn(absl::StrCat("[", kWordCharacters, "]")));
  return word->Find(character.bytes).value_or(std::nullopt).has_value();
}

bool TouchesWord(std::string_view text, size_t start, size_t end) {
  return (start > 0 && IsWordCharacter(LastCharacter(text.substr(0, start)))) ||
         (end < text.size() && IsWordCharacter(FirstCharacter(text.substr(end))));
}

}  // namespace

AddedTokenList::AddedTokenList(const Bpe& bpe)
    : bpe_(&bpe), next_id_(static_cast<TokenId>(bpe.vocabulary().size())) {}

absl::Status AddedTokenList::ReadTokenizerFile(JsonView added_tokens) {
  if (added_tokens.is_null()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const std::vector<JsonView> entries, added_tokens.Elements());
  for (const JsonView entry : entries) {
    ABSL_ASSIGN_OR_RETURN(AddedToken token, ReadToken(entry, /*special_by_default=*/false));
    Add(std::move(token));
  }
  return absl::OkStatus();
}

absl::Status AddedTokenList::ReadConfig(JsonView config) {
  if (config.is_null()) return absl::OkStatus();
  if (!config.is_object()) return config.Mismatch("an object");
  ABSL_RETURN_IF_ERROR(WithContext(ReadTokensById(config["added_tokens_decoder"]), "added_tokens_decoder"));
  for (const std::string_view key :
       {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token",
        "extra_special_tokens", "additional_special_tokens"}) {
    ABSL_RETURN_IF_ERROR(ReadSpecialTokens(config[key]));
  }
  return absl::OkStatus();
}

absl::Status AddedTokenList::ReadTokensById(JsonView added_tokens_decoder) {
  if (added_tokens_decoder.is_null()) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const std::vector<JsonView> entries, added_tokens_decoder.Members());
  std::map<TokenId, AddedToken> tokens_by_id;
  for (const JsonView entry : entries) {
    TokenId id = 0;
    if (!absl::SimpleAtoi(entry.name(), &id))
      return InvalidArgument("\"", entry.name(), "\" is not a token id");
    ABSL_ASSIGN_OR_RETURN(tokens_by_id[id], ReadToken(entry, /*special_by_default=*/false));
  }
  for (auto& [id, token] : tokens_by_id) Add(std::move(token));
  return absl::OkStatus();
}

// Reads one token, a list of them, or an object that gives them names.
absl::Status AddedTokenList::ReadSpecialTokens(JsonView json) {
  if (json.is_null()) return absl::OkStatus();
  if (json.is_array() || (json.is_object() && json["content"].is_null())) {
    ABSL_ASSIGN_OR_RETURN(const std::vector<JsonView> entries,
                          json.is_array() ? json.Elements() : json.Members());
    for (const JsonView entry : entries) ABSL_RETURN_IF_ERROR(ReadSpecialTokens(entry));
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(AddedToken token, ReadToken(json, /*special_by_default=*/true));
  token.special = true;
  if (!positions_.contains(token.content)) Add(std::move(token));
  return absl::OkStatus();
}

void AddedTokenList::Add(AddedToken token) {
  if (token.content.empty()) return;
  const auto [position, is_new] = positions_.try_emplace(token.content, tokens_.size());
  if (!is_new) {
    token.id = tokens_[position->second].id;
    tokens_[position->second] = std::move(token);
    return;
  }
  token.id = bpe_->Find(token.content).value_or(next_id_);
  next_id_ = std::max(next_id_, token.id + 1);
  tokens_.push_back(std::move(token));
}

void AddedTokenMatcher::Add(const AddedToken& token) {
  if (token.content.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(token.content[0]));
  size_t node = 0;
  for (const char byte : token.content)
    node = children_.try_emplace({node, byte}, children_.size() + 1).first->second;
  token_at_node_.try_emplace(node, token);
}

absl::Status AddedTokenMatcher::Split(std::string_view text, std::vector<TokenId>& ids,
                                      absl::FunctionRef<absl::Status(std::string_view)> encode) const {
  size_t done = 0;  // Beyond `next` after a token has swallowed spaces, which can still match a token.
  for (size_t next = 0; next < text.size();) {
    const size_t start = next;
    const auto [token, end] = LongestAt(text, start);
    next = token == nullptr ? start + 1 : end;
    if (token == nullptr || (token->single_word && TouchesWord(text, start, end))) continue;

    std::string_view before = done < start ? text.substr(done, start - done) : std::string_view();
    if (token->lstrip) before = TrimEnd(before);
    if (!before.empty()) {
      ABSL_RETURN_IF_ERROR(encode(before));
    }
    ids.push_back(token->id);
    done = token->rstrip ? text.size() - TrimStart(text.substr(std::max(done, end))).size() : end;
  }
  return done < text.size() ? encode(text.substr(done)) : absl::OkStatus();
}

AddedTokenMatcher::Match AddedTokenMatcher::LongestAt(std::string_view text, size_t start) const {
  Match longest;
  if (!first_bytes_[static_cast<uint8_t>(text[start])]) return longest;
  size_t node = 0;
  for (size_t i = start; i < text.size(); ++i) {
    const auto child = children_.find(std::pair(node, text[i]));
    if (child == children_.end()) break;
    node = child->second;
    const auto token = token_at_node_.find(node);
    if (token != token_at_node_.end()) longest = {.token = &token->second, .end = i + 1};
  }
  return longest;
}

}  // namespace baton
