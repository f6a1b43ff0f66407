#include "engine/text/jinja/numerals.h"

#include <charconv>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/unicode.h"

namespace baton::jinja {
namespace {

// Nothing if an underscore is not between two digits.
std::optional<std::string> WithoutUnderscores(std::string_view text, bool (*is_digit)(unsigned char)) {
  Budget::Spend(1 + text.size() / 4);
  std::string digits;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '_') {
      digits += text[i];
    } else if (i == 0 || i + 1 == text.size() || !is_digit(text[i - 1]) || !is_digit(text[i + 1])) {
      return std::nullopt;
    }
  }
  return digits;
}

// The base that the text's prefix names, or 0.
int PrefixedBase(std::string_view text) {
  if (text.size() < 2 || text[0] != '0') return 0;
  const char letter = absl::ascii_tolower(text[1]);
  return letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 0;
}

}  // namespace

bool ParseInteger(std::string_view text, int64_t base, int64_t& result) {
  text = StripRight(StripLeft(text));
  const bool negative = absl::ConsumePrefix(&text, "-");
  if (!negative) absl::ConsumePrefix(&text, "+");
  if (const int prefixed = PrefixedBase(text); prefixed != 0 && (base == 0 || base == prefixed)) {
    base = prefixed;
    text.remove_prefix(2);
    absl::ConsumePrefix(&text, "_");
  }
  if (base == 0) base = 10;
  std::optional<std::string> digits = WithoutUnderscores(text, absl::ascii_isalnum);
  if (base < 2 || base > 36 || !digits || digits->starts_with('-')) return false;
  if (negative) digits->insert(0, 1, '-');
  const char* end = digits->data() + digits->size();
  const auto [stop, error] = std::from_chars(digits->data(), end, result, static_cast<int>(base));
  return error == std::errc() && stop == end;
}

bool ParseFloat(std::string_view text, double& result) {
  const std::optional<std::string> digits =
      WithoutUnderscores(StripRight(StripLeft(text)), absl::ascii_isdigit);
  // Abseil also reads hexadecimal and "nan(...)".
  return digits && digits->find_first_of("xX(") == std::string::npos && absl::SimpleAtod(*digits, &result);
}

}  // namespace baton::jinja
