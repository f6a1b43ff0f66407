// Writes JSON straight into a string. A stream has a chunk per token, so it cannot afford to build trees.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/ids.h"

namespace baton::router {

// Keeps no state: the last byte written tells whether a comma is due. So a writer can go on from a prefix
// that another one wrote.
class JsonWriter {
 public:
  explicit JsonWriter(std::string& out) : out_(out) {}

  JsonWriter& BeginObject() { return Literal("{"); }
  JsonWriter& EndObject() { return Append('}'); }
  JsonWriter& BeginArray() { return Literal("["); }
  JsonWriter& EndArray() { return Append(']'); }
  JsonWriter& Key(std::string_view name) { return String(name).Append(':'); }

  JsonWriter& Null() { return Literal("null"); }
  JsonWriter& Bool(bool value) { return Literal(value ? "true" : "false"); }
  JsonWriter& Int(int64_t value);
  JsonWriter& IntOrNull(std::optional<int> value) { return value ? Int(*value) : Null(); }
  JsonWriter& Ints(std::span<const TokenId> values);
  // Reads back as exactly `value`, which must be finite.
  JsonWriter& Double(double value);
  // Bytes that are not UTF-8 become U+FFFD.
  JsonWriter& String(std::string_view text);
  JsonWriter& StringOrNull(std::string_view text) { return text.empty() ? Null() : String(text); }
  // `json` is a value, or members with commas between them.
  JsonWriter& Raw(std::string_view json) { return Literal(json); }

 private:
  JsonWriter& Literal(std::string_view text) {
    if (!out_.empty() && out_.back() != '{' && out_.back() != '[' && out_.back() != ':') out_ += ',';
    out_ += text;
    return *this;
  }
  JsonWriter& Append(char byte) {
    out_ += byte;
    return *this;
  }
  size_t AppendSpecial(std::string_view text);

  std::string& out_;
};

}  // namespace baton::router
