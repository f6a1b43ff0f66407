// URLs in text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace baton::jinja {

// Percent-encodes UTF-8. In a query a space is "+", and "/" is encoded too.
std::string QuoteUrl(std::string_view text, bool in_query);

struct LinkStyle {
  std::string attributes;            // Of each link that is not to an e-mail address.
  std::optional<int64_t> max_label;  // In characters.
  std::vector<std::string_view> extra_schemes;
};

// Makes links of the words in `html` that Jinja takes for URLs or e-mail addresses.
std::string LinkUrls(std::string_view html, const LinkStyle& style);

}  // namespace baton::jinja
