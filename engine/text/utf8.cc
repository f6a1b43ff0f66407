#include "engine/text/utf8.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace baton {
namespace {

bool IsContinuation(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

struct Sequence {
  enum Kind : uint8_t { kValid, kInvalid, kUnfinished } kind;
  size_t bytes;
};

// Reads as much of one character as is well formed, and at least a byte.
Sequence ReadSequence(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {Sequence::kValid, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Sequence::kInvalid, 1};

  // The second byte's range rules out overlong forms, surrogates and values beyond U+10FFFF.
  uint8_t low = 0x80;
  uint8_t high = 0xBF;
  if (lead == 0xE0) low = 0xA0;
  if (lead == 0xED) high = 0x9F;
  if (lead == 0xF0) low = 0x90;
  if (lead == 0xF4) high = 0x8F;

  const size_t length = std::countl_one(lead);
  for (size_t i = 1; i < length; ++i) {
    if (i == bytes.size()) return {Sequence::kUnfinished, i};
    const auto byte = static_cast<uint8_t>(bytes[i]);
    if (byte < low || byte > high) return {Sequence::kInvalid, i};
    low = 0x80;
    high = 0xBF;
  }
  return {Sequence::kValid, length};
}

bool IsWhiteSpace(char32_t c) {
  return (c >= 0x9 && c <= 0xD) || c == 0x20 || c == 0x85 || c == 0xA0 || c == 0x1680 ||
         (c >= 0x2000 && c <= 0x200A) || c == 0x2028 || c == 0x2029 || c == 0x202F || c == 0x205F ||
         c == 0x3000;
}

}  // namespace

size_t ValidUtf8Prefix(std::string_view bytes) {
  size_t valid = 0;
  while (valid < bytes.size()) {
    const Sequence sequence = ReadSequence(bytes.substr(valid));
    if (sequence.kind != Sequence::kValid) break;
    valid += sequence.bytes;
  }
  return valid;
}

size_t UnfinishedUtf8Suffix(std::string_view bytes) {
  for (size_t length = 1; length <= std::min<size_t>(3, bytes.size()); ++length) {
    if (ReadSequence(bytes.substr(bytes.size() - length)).kind == Sequence::kUnfinished) return length;
  }
  return 0;
}

std::string RepairUtf8(std::string_view bytes) {
  std::string text;
  while (true) {
    const size_t valid = ValidUtf8Prefix(bytes);
    text += bytes.substr(0, valid);
    bytes.remove_prefix(valid);
    if (bytes.empty()) return text;
    text += kReplacementCharacter;
    bytes.remove_prefix(ReadSequence(bytes).bytes);
  }
}

void AppendUtf8(char32_t code_point, std::string& text) {
  constexpr std::array<char32_t, 4> kLeads = {0, 0xC0, 0xE0, 0xF0};
  int continuations = (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000);
  text += static_cast<char>(kLeads[continuations] | code_point >> (6 * continuations));
  while (continuations-- > 0) text += static_cast<char>(0x80 | ((code_point >> (6 * continuations)) & 0x3F));
}

Character FirstCharacter(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, text.substr(0, 1)};
  const int length = std::countl_one(lead);
  char32_t code_point = lead & (0x7F >> length);
  for (int i = 1; i < length; ++i) code_point = code_point << 6 | (text[i] & 0x3F);
  return {code_point, text.substr(0, length)};
}

Character LastCharacter(std::string_view text) {
  size_t start = text.size() - 1;
  while (IsContinuation(text[start])) --start;
  return FirstCharacter(text.substr(start));
}

size_t CountCharacters(std::string_view text) {
  return text.size() - std::ranges::count_if(text, IsContinuation);
}

std::string_view TrimStart(std::string_view text) {
  while (!text.empty() && IsWhiteSpace(FirstCharacter(text).code_point)) {
    text.remove_prefix(FirstCharacter(text).bytes.size());
  }
  return text;
}

std::string_view TrimEnd(std::string_view text) {
  while (!text.empty() && IsWhiteSpace(LastCharacter(text).code_point)) {
    text.remove_suffix(LastCharacter(text).bytes.size());
  }
  return text;
}

}  // namespace baton
