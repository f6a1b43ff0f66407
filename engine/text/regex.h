// The patterns in a tokenizer, run by PCRE2.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/text/json_view.h"

struct pcre2_real_code_8;

namespace baton {

// The inside of a character class that holds what Rust's regex crate calls \w.
inline constexpr std::string_view kWordCharacters = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D})";

// Immutable and cheap to copy. Every text must be valid UTF-8.
class Regex {
 public:
  // A tokenizer's {"String": ...} or {"Regex": ...}. The second is in Oniguruma's syntax: what PCRE2 would
  // read differently is translated, or else refused by name.
  static absl::StatusOr<Regex> FromJson(JsonView pattern);
  static absl::StatusOr<Regex> Literal(std::string_view text);

  // One of our own patterns, in PCRE2's syntax.
  static Regex BuiltIn(std::string_view pattern);

  // Cuts `text` into its matches and the gaps between them, and visits these in order. Only a match can be
  // empty.
  absl::Status ForEachSegment(
      std::string_view text,
      absl::FunctionRef<absl::Status(std::string_view segment, bool is_match)> visit) const;

  absl::StatusOr<std::string> ReplaceAll(std::string_view text, std::string_view replacement) const;

  // The first match that starts at or after `from`, as a part of `text`.
  absl::StatusOr<std::optional<std::string_view>> Find(std::string_view text, size_t from = 0) const;

 private:
  static absl::StatusOr<Regex> Compile(std::string_view pattern, bool literal);

  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace baton
