#include "engine/text/parsers/python_literal.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "engine/text/parsers/json_text.h"
#include "engine/text/utf8.h"

namespace baton::parsers {
namespace {

constexpr auto kQuotes = std::to_array<std::string_view>({R"(""")", "'''", "\"", "'"});

std::string_view EatByte(Cursor& cursor) {
  const size_t start = cursor.position();
  if (cursor.Peek()) cursor.MoveTo(start + 1);
  return cursor.Since(start);
}

std::optional<uint32_t> EatHex(Cursor& cursor, size_t digits) {
  const size_t start = cursor.position();
  while (cursor.position() < start + digits && absl::ascii_isxdigit(cursor.Peek().value_or(' '))) {
    EatByte(cursor);
  }
  uint32_t value = 0;
  if (cursor.position() < start + digits || !absl::SimpleHexAtoi(cursor.Since(start), &value)) {
    return std::nullopt;
  }
  return value;
}

// The cursor is after the backslash. As in Python, one that starts no escape is an ordinary character.
std::string EatEscape(Cursor& cursor) {
  const size_t start = cursor.position();
  const std::string_view letter = EatByte(cursor);
  if (letter == "'") return "'";
  if (letter == "\n") return "";
  if (letter == "a") return "\\u0007";
  if (letter == "v") return "\\u000b";
  if (!letter.empty() && absl::StrContains("\"\\/bfnrt", letter)) return absl::StrCat("\\", letter);
  if (letter == "x" || letter == "u" || letter == "U") {
    const std::optional<uint32_t> code = EatHex(cursor, letter == "x" ? 2 : letter == "u" ? 4 : 8);
    // Halves of a surrogate pair stay as they are, for whoever parses the JSON to join.
    if (code && *code <= 0xFFFF) return absl::StrCat("\\u", absl::Hex(*code, absl::kZeroPad4));
    if (code && *code <= 0x10FFFF) {
      std::string character;
      AppendUtf8(*code, character);
      return character;
    }
  }
  cursor.MoveTo(start);
  return "\\\\";
}

}  // namespace

std::optional<std::string> ScalarAsJson(std::string_view word) {
  if (word == "None") return "null";
  for (const std::string_view constant : {"true", "false", "null"}) {
    if (absl::EqualsIgnoreCase(word, constant)) return std::string(constant);
  }
  if (word.find_first_not_of("0123456789+-._eE") != std::string_view::npos ||
      std::ranges::none_of(word, absl::ascii_isdigit)) {
    return std::nullopt;
  }
  // Python also writes 1_000, +1, .5 and 5.
  std::string number = absl::StrReplaceAll(word.substr(word.starts_with('+') ? 1 : 0), {{"_", ""}});
  if (const size_t point = number.find('.'); point != std::string::npos) {
    if (!absl::ascii_isdigit(number[point + 1])) number.insert(point + 1, "0");
    if (point == 0 || number[point - 1] == '-') number.insert(point, "0");
  }
  if (!IsJson(number)) return std::nullopt;
  return number;
}

Progress PythonLiteral::Step(Input& input, EventWriter& out) {
  if (input.rest().empty()) return Progress::kWaiting;
  if (!quote_.empty()) return StepInString(input, out);
  const Input::Match stop = input.MatchAt(0, stops_);
  if (stop != Input::Match::kNo) return stop == Input::Match::kYes ? Progress::kDone : Progress::kWaiting;

  const char next = input.rest().front();
  if (absl::ascii_isspace(next)) {
    input.Take(1);
    return Progress::kMoved;
  }
  if (absl::StrContains(",:)]}", next)) {
    input.Take(1);
    space_due_ = false;
    comma_due_ = next == ',';
    if (next == ',') return Progress::kMoved;
    out.Arguments(next == ':' ? ": " : Nest(next));
    return closers_.empty() ? Progress::kDone : Progress::kMoved;
  }

  Cursor cursor = input.Look();
  std::string_view quote;
  const bool opens = absl::StrContains("([{", next);
  const std::string json = opens ? Nest(EatByte(cursor).front()) : EatToken(cursor, quote);
  if (cursor.undecided()) return Progress::kWaiting;
  input.Take(cursor);
  out.Arguments(std::exchange(comma_due_, false) ? ", " : space_due_ ? " " : "");
  out.Arguments(json);
  quote_ = quote;
  space_due_ = !opens && quote.empty() && !json.ends_with(' ');
  return Progress::kMoved;
}

Progress PythonLiteral::StepInString(Input& input, EventWriter& out) {
  const std::array<std::string_view, 2> markers = {quote_, "\\"};
  const Input::Run run = input.TakeUntil(markers);
  out.Arguments(EscapeJson(run.text));
  if (!run.at_marker) return Progress::kWaiting;

  Cursor cursor = input.Look();
  const bool escapes = cursor.Eat("\\");
  const std::string json = escapes ? EatEscape(cursor) : "\"";
  if (cursor.undecided()) return Progress::kWaiting;
  input.Take(escapes ? cursor.position() : std::exchange(quote_, {}).size());
  out.Arguments(json);
  return Progress::kMoved;
}

// A string's opening quote, an argument's name with its `=`, a scalar, or a stray character.
std::string PythonLiteral::EatToken(Cursor& cursor, std::string_view& quote) const {
  for (const std::string_view candidate : kQuotes) {
    if (!cursor.Eat(candidate)) continue;
    quote = candidate;
    return "\"";
  }
  const std::string_view word = cursor.EatUntil(" \t\r\"'<[]{}(),:=");
  if (word.empty()) return std::string(EatByte(cursor));
  const bool is_key = closers_.ends_with('}') && (cursor.EatAfterSpace("=") || cursor.Eat(":"));
  if (is_key) return absl::StrCat("\"", EscapeJson(word), "\": ");
  return ScalarAsJson(word).value_or(std::string(word));
}

// The outermost parentheses hold named arguments, and inner ones a tuple.
std::string PythonLiteral::Nest(char bracket) {
  if (absl::StrContains(")]}", bracket)) {
    const char closer = closers_.back();
    closers_.pop_back();
    return {closer};
  }
  const bool is_object = bracket == '{' || (bracket == '(' && closers_.empty());
  closers_ += is_object ? '}' : ']';
  return is_object ? "{" : "[";
}

}  // namespace baton::parsers
