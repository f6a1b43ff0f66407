// Breaks text into lines where Python's textwrap does.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace baton::jinja {

struct WrapStyle {
  int64_t width;  // In characters.
  bool break_long_words;
  bool break_on_hyphens;
  std::string_view newline;
};

// Each line of `text` is wrapped by itself.
std::string WrapWords(std::string_view text, const WrapStyle& style);

}  // namespace baton::jinja
