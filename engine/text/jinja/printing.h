// Values as text, as Python writes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "engine/text/jinja/value.h"

namespace baton::jinja {

// str(value), which is what {{ value }} prints. A string is returned as it is.
Value ToString(const Value& value);
// repr(value).
std::string ToRepr(const Value& value);
// A character as a literal spells it by number: \xe9, \u4e16 or \U0001f642.
std::string HexEscape(int32_t code);
// ToString, escaped as HTML unless it is markup already.
Value Escape(const Value& value);
// `piece`, ready to be put into `text`: escaped if that is markup.
Value EscapeFor(const Value& text, const Value& piece);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;  // Without one, the text is a single line.
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

// json.dumps.
std::string ToJson(const Value& value, const JsonStyle& style);

}  // namespace baton::jinja
