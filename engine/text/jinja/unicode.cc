#include "engine/text/jinja/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/error.h"

namespace baton::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

Character LastCharacter(std::string_view text) {
  for (size_t size = 1; size <= std::min<size_t>(4, text.size()); ++size) {
    std::string_view tail = text.substr(text.size() - size);
    const Character last = PopCharacter(tail);
    if (last.code >= 0 && tail.empty()) return last;
  }
  return {-1, text.substr(text.size() - 1)};
}

bool IsStripped(const Character& character, std::optional<std::string_view> set) {
  Budget::Spend();
  return set ? Find(*set, character.bytes) != kNotFound : IsSpace(character.code);
}

bool IsLineBreak(int32_t code) {
  return (code >= '\n' && code <= '\r') || (code >= 0x1C && code <= 0x1E) || code == 0x85 || code == 0x2028 ||
         code == 0x2029;
}

std::vector<std::string_view> SplitAtSpaces(std::string_view text, int64_t max_splits) {
  std::vector<std::string_view> pieces;
  for (text = StripLeft(text); !text.empty(); text = StripLeft(text)) {
    if (max_splits >= 0 && pieces.size() == static_cast<size_t>(max_splits)) {
      pieces.push_back(text);
      break;
    }
    pieces.push_back(PopRun(text, IsSpace, false));
    Budget::CheckItems(pieces.size());
  }
  return pieces;
}

}  // namespace

Character PopCharacter(std::string_view& text) {
  int32_t code = static_cast<unsigned char>(text.front());
  size_t size = 1;
  if (code >= 0x80) {
    const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
    size = std::max<utf8proc_ssize_t>(1, utf8proc_iterate(bytes, std::ssize(text), &code));
  }
  const Character character{code, text.substr(0, size)};
  text.remove_prefix(size);
  return character;
}

std::string_view PopRun(std::string_view& text, bool (*test)(int32_t), bool wanted) {
  std::string_view rest = text;
  size_t size = 0;
  while (!rest.empty() && test(PopCharacter(rest).code) == wanted) size = text.size() - rest.size();
  Budget::SpendOnScan(size);
  const std::string_view run = text.substr(0, size);
  text.remove_prefix(size);
  return run;
}

bool AllCharacters(std::string_view text, bool (*test)(int32_t)) {
  PopRun(text, test, true);
  return text.empty();
}

std::string EncodeUtf8(int32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data())};
}

size_t CountCharacters(std::string_view text) {
  Budget::SpendOnScan(text.size());
  size_t count = 0;
  for (; !text.empty(); ++count) PopCharacter(text);
  return count;
}

std::string_view SkipCharacters(std::string_view text, size_t count) {
  Budget::SpendOnScan(std::min(count, text.size()));
  for (; count > 0 && !text.empty(); --count) PopCharacter(text);
  return text;
}

std::string_view FirstCharacters(std::string_view text, size_t count) {
  return text.substr(0, text.size() - SkipCharacters(text, count).size());
}

std::string ReverseCharacters(std::string_view text) {
  Budget::Spend(1 + text.size() / 4);
  std::string result(text.size(), '\0');
  while (!text.empty()) {
    const std::string_view bytes = PopCharacter(text).bytes;
    bytes.copy(&result[text.size()], bytes.size());
  }
  return result;
}

bool IsSpace(int32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  return IsLineBreak(code) || utf8proc_category(code) == UTF8PROC_CATEGORY_ZS;
}

bool IsDigit(int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_ND; }

bool IsLetter(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
}

bool IsNumeric(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO;
}

bool IsAlphanumeric(int32_t code) { return IsLetter(code) || IsNumeric(code); }
bool IsWordCharacter(int32_t code) { return code == '_' || IsAlphanumeric(code); }

bool IsPrintable(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return code == ' ' || (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_SO);
}

std::string_view StripLeft(std::string_view text, std::optional<std::string_view> set) {
  std::string_view rest = text;
  while (!rest.empty() && IsStripped(PopCharacter(rest), set)) text = rest;
  return text;
}

std::string_view StripRight(std::string_view text, std::optional<std::string_view> set) {
  while (!text.empty()) {
    const Character last = LastCharacter(text);
    if (!IsStripped(last, set)) break;
    text.remove_suffix(last.bytes.size());
  }
  return text;
}

size_t Find(std::string_view text, std::string_view needle) {
  if (needle.empty()) return 0;
  if (needle.size() > text.size()) return kNotFound;
  const auto* match =
      static_cast<const char*>(memmem(text.data(), text.size(), needle.data(), needle.size()));
  const size_t offset = match == nullptr ? kNotFound : match - text.data();
  Budget::SpendOnScan(std::min(offset, text.size()) + needle.size());
  return offset;
}

std::vector<std::string_view> Split(std::string_view text, std::optional<std::string_view> separator,
                                    int64_t max_splits) {
  if (!separator) return SplitAtSpaces(text, max_splits);
  if (separator->empty()) Fail("cannot split at an empty separator");
  std::vector<std::string_view> pieces;
  while (max_splits < 0 || pieces.size() < static_cast<size_t>(max_splits)) {
    const size_t offset = Find(text, *separator);
    if (offset == kNotFound) break;
    pieces.push_back(text.substr(0, offset));
    Budget::CheckItems(pieces.size());
    text.remove_prefix(offset + separator->size());
  }
  pieces.push_back(text);
  return pieces;
}

std::vector<std::string_view> SplitLines(std::string_view text, bool keep_ends) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const std::string_view start = text;
    const std::string_view line = PopRun(text, IsLineBreak, false);
    if (text.starts_with("\r\n")) text.remove_prefix(1);
    if (!text.empty()) PopCharacter(text);
    lines.push_back(keep_ends ? start.substr(0, start.size() - text.size()) : line);
    Budget::CheckItems(lines.size());
  }
  return lines;
}

std::string Replace(std::string_view text, std::string_view from, std::string_view to, int64_t max_count) {
  TextBuilder result;
  for (int64_t count = 0; max_count < 0 || count < max_count; ++count) {
    const size_t offset = Find(text, from);
    if (offset == kNotFound) break;
    result << text.substr(0, offset) << to;
    text.remove_prefix(offset + from.size());
    if (text.empty()) break;
    // The empty string matches between characters.
    if (from.empty()) result << PopCharacter(text).bytes;
  }
  result << text;
  return result.Take();
}

std::string Pad(std::string_view text, size_t before, size_t after, std::string_view fill) {
  TextBuilder result;
  result.Repeat(fill, before);
  (result << text).Repeat(fill, after);
  return result.Take();
}

size_t Shortfall(std::string_view text, int64_t width) {
  const auto length = static_cast<int64_t>(CountCharacters(text));
  return width > length ? width - length : 0;
}

}  // namespace baton::jinja
