#include "services/cli/bench_serve/json_skim.h"

#include <charconv>

namespace baton::bench {
namespace {

bool IsSpace(char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; }

void SkipSpaces(std::string_view& text) {
  while (!text.empty() && IsSpace(text.front())) text.remove_prefix(1);
}

// Each of these gives the length of the value with which `text` starts, or 0 if that does not end.

size_t StringLength(std::string_view text) {
  for (size_t quote = 0; (quote = text.find('"', quote + 1)) != std::string_view::npos;) {
    size_t backslashes = 0;
    while (text[quote - 1 - backslashes] == '\\') ++backslashes;
    if (backslashes % 2 == 0) return quote + 1;
  }
  return 0;
}

size_t ContainerLength(std::string_view text) {
  size_t depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      const size_t length = StringLength(text.substr(i));
      if (length == 0) return 0;
      i += length - 1;
    } else if (c == '{' || c == '[') {
      ++depth;
    } else if ((c == '}' || c == ']') && --depth == 0) {
      return i + 1;
    }
  }
  return 0;
}

size_t ValueLength(std::string_view text) {
  if (text.starts_with('"')) return StringLength(text);
  if (text.starts_with('{') || text.starts_with('[')) return ContainerLength(text);
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == ',' || text[i] == '}' || text[i] == ']' || IsSpace(text[i])) return i;
  }
  return 0;
}

}  // namespace

JsonItems::JsonItems(std::string_view json) : rest_(json) {
  if (Consume('{')) {
    closer_ = '}';
  } else if (Consume('[')) {
    closer_ = ']';
  }
}

bool JsonItems::Next() {
  if (closer_ == 0 || complete_) return false;
  complete_ = Consume(closer_);
  if (complete_ || (!value_.empty() && !Consume(','))) return false;
  if (closer_ == '}') {
    const std::string_view quoted = TakeValue();
    if (!quoted.starts_with('"') || !Consume(':')) return false;
    key_ = quoted.substr(1, quoted.size() - 2);
  }
  value_ = TakeValue();
  return !value_.empty();
}

bool JsonItems::Consume(char expected) {
  SkipSpaces(rest_);
  if (!rest_.starts_with(expected)) return false;
  rest_.remove_prefix(1);
  return true;
}

std::string_view JsonItems::TakeValue() {
  SkipSpaces(rest_);
  const std::string_view value = rest_.substr(0, ValueLength(rest_));
  rest_.remove_prefix(value.size());
  return value;
}

std::string_view JsonMember(std::string_view object, std::string_view key) {
  for (JsonItems members(object); members.Next();) {
    if (members.key() == key) return members.value();
  }
  return {};
}

std::optional<int> JsonCount(std::string_view value) {
  int count = 0;
  const std::from_chars_result result = std::from_chars(value.data(), value.data() + value.size(), count);
  if (result.ec != std::errc() || result.ptr != value.data() + value.size() || count < 0) return std::nullopt;
  return count;
}

}  // namespace baton::bench
