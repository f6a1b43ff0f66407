// Python's string operations on UTF-8. A "character" is a code point; a byte that is not valid UTF-8 counts
// as one character and passes through unchanged. Each function charges the Budget for its work.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton::jinja {

struct Character {
  int32_t code;  // Negative for an invalid byte.
  std::string_view bytes;
};

// Removes the first character of a non-empty text. This alone is free of charge.
Character PopCharacter(std::string_view& text);
// Removes the longest prefix whose characters all give `wanted`.
std::string_view PopRun(std::string_view& text, bool (*test)(int32_t), bool wanted);
bool AllCharacters(std::string_view text, bool (*test)(int32_t));
std::string EncodeUtf8(int32_t code);

size_t CountCharacters(std::string_view text);
// `text` less its first `count` characters.
std::string_view SkipCharacters(std::string_view text, size_t count);
// At most `count` characters from the start.
std::string_view FirstCharacters(std::string_view text, size_t count);
std::string ReverseCharacters(std::string_view text);

bool IsSpace(int32_t code);
bool IsDigit(int32_t code);
bool IsLetter(int32_t code);
bool IsNumeric(int32_t code);
bool IsAlphanumeric(int32_t code);
bool IsWordCharacter(int32_t code);  // What \w matches.
bool IsPrintable(int32_t code);

// These strip any of the characters in `set`, or white space.
std::string_view StripLeft(std::string_view text, std::optional<std::string_view> set = std::nullopt);
std::string_view StripRight(std::string_view text, std::optional<std::string_view> set = std::nullopt);

// The byte offset of the first match, or npos. Takes linear time, which string_view::find does not.
size_t Find(std::string_view text, std::string_view needle);

// Splits at `separator`, or at runs of white space. A negative limit is no limit.
std::vector<std::string_view> Split(std::string_view text, std::optional<std::string_view> separator,
                                    int64_t max_splits);
std::vector<std::string_view> SplitLines(std::string_view text, bool keep_ends);
std::string Replace(std::string_view text, std::string_view from, std::string_view to, int64_t max_count);

// How many characters `text` lacks of `width`.
size_t Shortfall(std::string_view text, int64_t width);
// `text` between so many copies of `fill`.
std::string Pad(std::string_view text, size_t before, size_t after, std::string_view fill);

}  // namespace baton::jinja
