// Tokens that are matched whole in the text and never pass through the merges, such as "<|im_end|>".
#pragma once

#include <bitset>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/ids.h"
#include "engine/text/bpe.h"
#include "engine/text/json_view.h"

namespace baton {

struct AddedToken {
  std::string content;
  TokenId id = 0;
  bool special = false;
  bool normalized = false;   // Matched after normalisation, in its own normalised form.
  bool single_word = false;  // Not matched next to a letter or a digit.
  bool lstrip = false;       // Swallows the spaces before it.
  bool rstrip = false;       // Swallows the spaces after it.
};

// Collects a model's added tokens and numbers them. Like the library, it disregards the ids that files state:
// a token has its id in the vocabulary, or else the next free one.
class AddedTokenList {
 public:
  explicit AddedTokenList(const Bpe& bpe);

  // The "added_tokens" of a tokenizer.json.
  absl::Status ReadTokenizerFile(JsonView added_tokens);

  // A tokenizer_config.json, whose "added_tokens_decoder" overrides what was read before, and whose special
  // tokens are added if they are new.
  absl::Status ReadConfig(JsonView config);

  const std::vector<AddedToken>& tokens() const { return tokens_; }

 private:
  absl::Status ReadTokensById(JsonView added_tokens_decoder);
  absl::Status ReadSpecialTokens(JsonView json);
  void Add(AddedToken token);

  const Bpe* bpe_;
  TokenId next_id_;
  std::vector<AddedToken> tokens_;
  absl::flat_hash_map<std::string, size_t> positions_;
};

// Finds added tokens in text: the leftmost first, and of those the longest.
class AddedTokenMatcher {
 public:
  void Add(const AddedToken& token);

  // Appends the id of each token in `text`, having first called `encode` on any text before it.
  absl::Status Split(std::string_view text, std::vector<TokenId>& ids,
                     absl::FunctionRef<absl::Status(std::string_view)> encode) const;

 private:
  struct Match {
    const AddedToken* token = nullptr;
    size_t end = 0;
  };

  Match LongestAt(std::string_view text, size_t start) const;

  // A trie over bytes. Node 0 is the root.
  absl::flat_hash_map<std::pair<size_t, char>, size_t> children_;
  absl::flat_hash_map<size_t, AddedToken> token_at_node_;
  std::bitset<256> first_bytes_;
};

}  // namespace baton
