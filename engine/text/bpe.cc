#include "engine/text/bpe.h"

#include <algorithm>
#include <functional>
#include <limits>

#include "absl/strings/str_format.h"
#include "base/numbers.h"
#include "base/status.h"
#include "engine/text/utf8.h"

namespace baton {
namespace {

constexpr int32_t kNone = -1;
constexpr size_t kMaxWordBytes = std::numeric_limits<int32_t>::max();

// A merge is written as "left right" or as ["left", "right"].
absl::StatusOr<std::pair<std::string_view, std::string_view>> ReadPair(JsonView json) {
  if (json.is_string()) {
    const std::string_view line = *json.String();
    const size_t space = line.find(' ');
    if (space != std::string_view::npos && space == line.rfind(' ')) {
      return std::pair(line.substr(0, space), line.substr(space + 1));
    }
  } else if (json.is_array()) {
    const std::vector<JsonView> parts = *json.Elements();
    if (parts.size() == 2 && parts[0].is_string() && parts[1].is_string()) {
      return std::pair(*parts[0].String(), *parts[1].String());
    }
  }
  return json.Mismatch("pairs of tokens");
}

absl::Status CheckIsPlainBpe(JsonView json) {
  if (!json.is_object()) return json.Mismatch("an object");
  // The oldest files do not name their type.
  ABSL_ASSIGN_OR_RETURN(const std::string_view type, json["type"].StringOr("BPE"));
  if (type != "BPE") return Unsupported("type", type, "BPE");
  for (const std::string_view key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    ABSL_ASSIGN_OR_RETURN(const std::string_view affix, json[key].StringOr(""));
    if (!affix.empty()) return Unsupported(key, affix, "only an empty one");
  }
  ABSL_ASSIGN_OR_RETURN(const double dropout, json["dropout"].NumberOr(0));
  return dropout == 0 ? absl::OkStatus() : json["dropout"].Mismatch("null or 0");
}

}  // namespace

absl::StatusOr<Bpe> Bpe::FromJson(JsonView json) {
  ABSL_RETURN_IF_ERROR(CheckIsPlainBpe(json));
  Bpe bpe;
  ABSL_RETURN_IF_ERROR(WithContext(bpe.ReadVocabulary(json["vocab"]), "vocab"));
  ABSL_RETURN_IF_ERROR(bpe.ReadMerges(json["merges"]));
  ABSL_RETURN_IF_ERROR(bpe.ReadOptions(json));
  return bpe;
}

std::optional<TokenId> Bpe::Find(std::string_view spelling) const {
  const auto found = vocabulary_.find(spelling);
  return found == vocabulary_.end() ? std::nullopt : std::optional(found->second);
}

absl::Status Bpe::ReadVocabulary(JsonView json) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<JsonView> tokens, json.Members());
  vocabulary_.reserve(tokens.size());
  std::vector<bool> taken(kMaxTokenId + 1);
  for (const JsonView token : tokens) {
    ABSL_ASSIGN_OR_RETURN(const TokenId id, token.Index(kMaxTokenId));
    if (taken[id]) return InvalidArgument("\"", token.name(), "\" has id ", id, ", which another token has");
    taken[id] = true;
    vocabulary_.emplace(token.name(), id);
  }
  for (char32_t code_point = 0; code_point < low_character_ids_.size(); ++code_point) {
    std::string character;
    AppendUtf8(code_point, character);
    low_character_ids_[code_point] = Find(character);
  }
  return absl::OkStatus();
}

absl::Status Bpe::ReadMerges(JsonView json) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<JsonView> merges, json.Elements());
  merges_.reserve(merges.size());
  int32_t rank = 0;
  for (const JsonView merge : merges) {
    // The header of a merges.txt, which some converters carried over.
    if (merge.is_string() && merge.String()->starts_with("#version")) continue;
    ABSL_RETURN_IF_ERROR(AddMerge(merge, rank++));
  }
  return absl::OkStatus();
}

absl::Status Bpe::AddMerge(JsonView json, int32_t rank) {
  ABSL_ASSIGN_OR_RETURN(const auto pair, ReadPair(json));
  const std::string joined = absl::StrCat(pair.first, pair.second);
  const std::array<std::string_view, 3> spellings = {pair.first, pair.second, joined};
  std::array<TokenId, 3> ids{};
  for (size_t i = 0; i < ids.size(); ++i) {
    const std::optional<TokenId> id = Find(spellings[i]);
    if (!id)
      return InvalidArgument("merge ", rank, " needs \"", spellings[i], "\", which is not in the vocab");
    ids[i] = *id;
  }
  merges_[{ids[0], ids[1]}] = {.rank = rank, .merged = ids[2]};
  return absl::OkStatus();
}

absl::Status Bpe::ReadOptions(JsonView json) {
  ABSL_ASSIGN_OR_RETURN(fuse_unknown_, json["fuse_unk"].BoolOr(false));
  ABSL_ASSIGN_OR_RETURN(ignore_merges_, json["ignore_merges"].BoolOr(false));
  if (!json["unk_token"].is_null()) {
    ABSL_ASSIGN_OR_RETURN(unknown_token_, json["unk_token"].String());
  }
  ABSL_ASSIGN_OR_RETURN(const bool byte_fallback, json["byte_fallback"].BoolOr(false));
  if (byte_fallback) {
    for (int byte = 0; byte < 256; ++byte) fallback_byte_ids_[byte] = Find(absl::StrFormat("<0x%02X>", byte));
  }
  return absl::OkStatus();
}

absl::Status Bpe::Encoder::Append(std::string_view word, std::vector<TokenId>& ids) {
  if (word.size() > kMaxWordBytes) {
    return InvalidArgument("text has a word of ", HumanBytes(word.size()), "; the limit is 2 GiB");
  }
  if (const std::optional<TokenId> whole = bpe_->ignore_merges_ ? bpe_->Find(word) : std::nullopt) {
    ids.push_back(*whole);
    return absl::OkStatus();
  }
  ABSL_RETURN_IF_ERROR(SplitIntoSymbols(word));
  if (symbols_.empty()) return absl::OkStatus();
  symbols_.back().next = kNone;
  MergeSymbols();
  for (int32_t i = 0; i != kNone; i = symbols_[i].next) ids.push_back(symbols_[i].id);
  return absl::OkStatus();
}

absl::Status Bpe::Encoder::SplitIntoSymbols(std::string_view word) {
  symbols_.clear();
  // As in the library, an unknown token waits for the next known character, so fallback bytes can overtake
  // it.
  TokenId waiting = kNone;
  for (const Character character : Characters(word)) {
    const std::optional<TokenId> id = character.code_point < kByteAlphabetEnd
                                          ? bpe_->low_character_ids_[character.code_point]
                                          : bpe_->Find(character.bytes);
    if (id) {
      if (waiting != kNone) AddSymbol(std::exchange(waiting, kNone));
      AddSymbol(*id);
    } else if (!AddByteSymbols(character.bytes) && bpe_->unknown_token_) {
      if (waiting != kNone && !bpe_->fuse_unknown_) AddSymbol(waiting);
      // Not checked at load, because working files name an unknown token that they lack and never need.
      waiting = bpe_->Find(*bpe_->unknown_token_).value_or(kNone);
      if (waiting == kNone) {
        return InvalidArgument("the tokenizer has no token for \"", character.bytes,
                               "\", and its unk_token \"", *bpe_->unknown_token_, "\" is not in its vocab");
      }
    }
  }
  if (waiting != kNone) AddSymbol(waiting);
  return absl::OkStatus();
}

// Adds all of the character's bytes, or none.
bool Bpe::Encoder::AddByteSymbols(std::string_view character) {
  const size_t old_size = symbols_.size();
  for (const char byte : character) {
    const std::optional<TokenId> id = bpe_->fallback_byte_ids_[static_cast<uint8_t>(byte)];
    if (!id) {
      symbols_.resize(old_size);
      return false;
    }
    AddSymbol(*id);
  }
  return true;
}

void Bpe::Encoder::AddSymbol(TokenId id) {
  const auto index = static_cast<int32_t>(symbols_.size());
  symbols_.push_back({.id = id, .previous = index - 1, .next = index + 1});
}

// Always applies the merge of lowest rank, and of those the leftmost.
void Bpe::Encoder::MergeSymbols() {
  for (int32_t i = 0; i < std::ssize(symbols_); ++i) Offer(i);
  while (!heap_.empty()) {
    std::pop_heap(heap_.begin(), heap_.end(), std::greater<>());
    const Candidate best = heap_.back();
    heap_.pop_back();
    // An earlier merge may have taken either symbol.
    const std::optional<Candidate> current = CandidateAt(best.left);
    if (!current || current->merged != best.merged) continue;

    Symbol& left = symbols_[best.left];
    Symbol& right = symbols_[left.next];
    left.id = best.merged;
    left.next = right.next;
    right.id = kNone;
    if (left.next != kNone) symbols_[left.next].previous = best.left;
    Offer(left.previous);
    Offer(best.left);
  }
}

std::optional<Bpe::Encoder::Candidate> Bpe::Encoder::CandidateAt(int32_t left) const {
  if (left == kNone) return std::nullopt;
  const Symbol& symbol = symbols_[left];
  if (symbol.id == kNone || symbol.next == kNone) return std::nullopt;
  const auto merge = bpe_->merges_.find(std::pair(symbol.id, symbols_[symbol.next].id));
  if (merge == bpe_->merges_.end()) return std::nullopt;
  return Candidate{.rank = merge->second.rank, .left = left, .merged = merge->second.merged};
}

void Bpe::Encoder::Offer(int32_t left) {
  if (const std::optional<Candidate> candidate = CandidateAt(left)) {
    heap_.push_back(*candidate);
    std::push_heap(heap_.begin(), heap_.end(), std::greater<>());
  }
}

}  // namespace baton
