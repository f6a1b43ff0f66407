// Values as text, as Python writes them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/text/jinja/value.h"

namespace baton::jinja {

// str(value), which is what {{ value }} prints. A string is returned as it is.
Value ToString(const Value& value);
// repr(value).
std::string ToRepr(const Value& value);
// ToString, escaped as HTML unless it is markup already.
Value Escape(const Value& value);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;  // Without one, the text is a single line.
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

// json.dumps.
std::string ToJson(const Value& value, const JsonStyle& style);

// pattern % operand.
std::string FormatPercent(std::string_view pattern, const Value& operand);
// pattern.format(...).
std::string FormatBraces(std::string_view pattern, const Arguments& arguments);

}  // namespace baton::jinja
