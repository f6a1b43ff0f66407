// The last stage of encoding: byte-pair merges turn a word into tokens.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "base/ids.h"
#include "engine/text/byte_alphabet.h"
#include "engine/text/json_view.h"

namespace baton {

// Tables are indexed by id, so a file may not ask for a huge one.
inline constexpr TokenId kMaxTokenId = (1 << 22) - 1;

class Bpe {
 public:
  using Vocabulary = absl::flat_hash_map<std::string, TokenId>;

  // Encodes the words of one text, and reuses its memory between them.
  class Encoder {
   public:
    explicit Encoder(const Bpe& bpe) : bpe_(&bpe) {}

    // O(n log n) in the length of `word`, which must be valid UTF-8.
    absl::Status Append(std::string_view word, std::vector<TokenId>& ids);

   private:
    // A linked list, in which a merge leaves its right-hand symbol behind with no id.
    struct Symbol {
      TokenId id;
      int32_t previous;
      int32_t next;
    };
    struct Candidate {
      int32_t rank;
      int32_t left;
      TokenId merged;

      bool operator>(const Candidate& other) const {
        return rank != other.rank ? rank > other.rank : left > other.left;
      }
    };

    absl::Status SplitIntoSymbols(std::string_view word);
    bool AddByteSymbols(std::string_view character);
    void AddSymbol(TokenId id);
    void MergeSymbols();
    std::optional<Candidate> CandidateAt(int32_t left) const;
    void Offer(int32_t left);

    const Bpe* bpe_;
    std::vector<Symbol> symbols_;
    std::vector<Candidate> heap_;
  };

  // From the "model" of a tokenizer.json.
  static absl::StatusOr<Bpe> FromJson(JsonView json);

  std::optional<TokenId> Find(std::string_view spelling) const;
  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  struct Merge {
    int32_t rank;
    TokenId merged;
  };

  absl::Status ReadOptions(JsonView json);
  absl::Status ReadVocabulary(JsonView json);
  absl::Status ReadMerges(JsonView json);
  absl::Status AddMerge(JsonView json, int32_t rank);

  Vocabulary vocabulary_;
  absl::flat_hash_map<std::pair<TokenId, TokenId>, Merge> merges_;
  // Spares byte-level and Latin text a hash lookup for each character.
  std::array<std::optional<TokenId>, kByteAlphabetEnd> low_character_ids_;
  std::array<std::optional<TokenId>, 256> fallback_byte_ids_;  // All empty without byte_fallback.
  std::optional<std::string> unknown_token_;
  bool fuse_unknown_ = false;
  bool ignore_merges_ = false;
};

}  // namespace baton
