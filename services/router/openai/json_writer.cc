#include "services/router/openai/json_writer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "absl/strings/str_format.h"

namespace baton::router {
namespace {

bool IsPlain(char byte) { return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\'; }

// Besides control characters, those that some clients take for the end of an event's line.
bool NeedsEscape(int32_t code_point) {
  return code_point < 0x20 || code_point == 0x85 || code_point == 0x2028 || code_point == 0x2029;
}

}  // namespace

JsonWriter& JsonWriter::Int(int64_t value) {
  std::array<char, 24> digits;
  return Literal({digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr});
}

JsonWriter& JsonWriter::Ints(std::span<const TokenId> values) {
  BeginArray();
  for (const TokenId value : values) Int(value);
  return EndArray();
}

JsonWriter& JsonWriter::Double(double value) {
  std::array<char, 32> digits;
  const std::string_view text(digits.data(),
                              std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
  Literal(text);
  // Otherwise clients would read an integer, and -0 would lose its sign.
  if (text.find_first_of(".e") == std::string_view::npos) out_ += ".0";
  return *this;
}

JsonWriter& JsonWriter::String(std::string_view text) {
  Literal("\"");
  while (!text.empty()) {
    const auto plain_bytes = static_cast<size_t>(std::ranges::find_if_not(text, IsPlain) - text.begin());
    out_ += text.substr(0, plain_bytes);
    text.remove_prefix(plain_bytes);
    if (!text.empty()) text.remove_prefix(AppendSpecial(text));
  }
  return Append('"');
}

// Appends the first character of `text`, and returns its length there.
size_t JsonWriter::AppendSpecial(std::string_view text) {
  int32_t code_point = 0;
  const auto bytes =
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code_point);
  if (bytes < 0) {
    out_ += "\\ufffd";
    return 1;
  }
  if (code_point == '"' || code_point == '\\') {
    Append('\\').Append(text.front());
  } else if (code_point == '\n') {
    out_ += "\\n";
  } else if (NeedsEscape(code_point)) {
    absl::StrAppendFormat(&out_, "\\u%04x", code_point);
  } else {
    out_ += text.substr(0, bytes);
  }
  return bytes;
}

}  // namespace baton::router
