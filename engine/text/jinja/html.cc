#include "engine/text/jinja/html.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/unicode.h"

namespace baton::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

// Names of consecutive characters. "-" skips one.
struct NameRun {
  int32_t first;
  std::string_view names;
};

// clang-format off
constexpr auto kNameRuns = std::to_array<NameRun>({
    {0x22, "quot - - - amp apos"}, {0x3C, "lt - gt"},
    {0xA0, "nbsp iexcl cent pound curren yen brvbar sect uml copy ordf laquo not shy reg macr deg plusmn "
           "sup2 sup3 acute micro para middot cedil sup1 ordm raquo frac14 frac12 frac34 iquest Agrave "
           "Aacute Acirc Atilde Auml Aring AElig Ccedil Egrave Eacute Ecirc Euml Igrave Iacute Icirc Iuml "
           "ETH Ntilde Ograve Oacute Ocirc Otilde Ouml times Oslash Ugrave Uacute Ucirc Uuml Yacute THORN "
           "szlig agrave aacute acirc atilde auml aring aelig ccedil egrave eacute ecirc euml igrave iacute "
           "icirc iuml eth ntilde ograve oacute ocirc otilde ouml divide oslash ugrave uacute ucirc uuml "
           "yacute thorn yuml"},
    {0x152, "OElig oelig"}, {0x160, "Scaron scaron"}, {0x178, "Yuml"}, {0x192, "fnof"}, {0x2C6, "circ"},
    {0x2DC, "tilde"},
    {0x391, "Alpha Beta Gamma Delta Epsilon Zeta Eta Theta Iota Kappa Lambda Mu Nu Xi Omicron Pi Rho - "
            "Sigma Tau Upsilon Phi Chi Psi Omega"},
    {0x3B1, "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho sigmaf "
            "sigma tau upsilon phi chi psi omega"},
    {0x3D1, "thetasym upsih - - - piv"}, {0x2002, "ensp emsp"}, {0x2009, "thinsp - - zwnj zwj lrm rlm"},
    {0x2013, "ndash mdash - - - lsquo rsquo sbquo - ldquo rdquo bdquo - dagger Dagger bull - - - hellip"},
    {0x2030, "permil - prime Prime"}, {0x2039, "lsaquo rsaquo - - - oline"}, {0x2044, "frasl"},
    {0x20AC, "euro"}, {0x2111, "image"}, {0x2118, "weierp - - - real"}, {0x2122, "trade"},
    {0x2135, "alefsym"}, {0x2190, "larr uarr rarr darr harr"}, {0x21B5, "crarr"},
    {0x21D0, "lArr uArr rArr dArr hArr"}, {0x2200, "forall - part exist - empty - nabla isin notin - ni"},
    {0x220F, "prod - sum minus"}, {0x2217, "lowast - - radic - - prop infin - ang"},
    {0x2227, "and or cap cup int"}, {0x2234, "there4"}, {0x223C, "sim"}, {0x2245, "cong - - asymp"},
    {0x2260, "ne equiv - - le ge"}, {0x2282, "sub sup nsub - sube supe"}, {0x2295, "oplus - otimes"},
    {0x22A5, "perp"}, {0x22C5, "sdot"}, {0x2308, "lceil rceil lfloor rfloor"}, {0x25CA, "loz"},
    {0x2660, "spades - - clubs - hearts diams"}, {0x27E8, "lang rang"},
});
// clang-format on

// A name with its semicolon. Those of Latin-1 are also known without.
const std::map<std::string, int32_t, std::less<>>& NamedCharacters() {
  static const auto* const kCharacters = [] {
    auto* characters = new std::map<std::string, int32_t, std::less<>>;
    for (auto [code, names] : kNameRuns) {
      for (const std::string_view name : absl::StrSplit(names, ' ')) {
        if (name != "-") characters->emplace(std::string(name) + ";", code);
        if (name != "-" && name != "apos" && code <= 0xFF) characters->emplace(name, code);
        ++code;
      }
    }
    return characters;
  }();
  return *kCharacters;
}

// Browsers read 128 to 159 as Windows-1252, and Python drops other controls and the non-characters.
std::string NumberedCharacter(uint32_t code) {
  constexpr std::string_view kWindows = "€\u0081‚ƒ„…†‡ˆ‰Š‹Œ\u008DŽ\u008F\u0090‘’“”•–—˜™š›œ\u009DžŸ";
  if (code == 0 || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) return "\uFFFD";
  if (code >= 0x80 && code <= 0x9F)
    return std::string(FirstCharacters(SkipCharacters(kWindows, code - 0x80), 1));
  const bool is_control = (code < ' ' && !absl::ascii_isspace(code)) || code == '\v' || code == 0x7F;
  const bool is_non_character = (code >= 0xFDD0 && code <= 0xFDEF) || (code & 0xFFFE) == 0xFFFE;
  return is_control || is_non_character ? "" : EncodeUtf8(static_cast<int32_t>(code));
}

// Removes and decodes the reference that follows a "&". If there is none, the result is "&".
std::string PopReference(std::string_view& text) {
  constexpr size_t kLongestName = 9;
  Budget::Spend(kLongestName);
  if (std::string_view digits = text; absl::ConsumePrefix(&digits, "#")) {
    const int base = absl::ConsumePrefix(&digits, "x") || absl::ConsumePrefix(&digits, "X") ? 16 : 10;
    uint32_t code = UINT32_MAX;  // Stays if the number is too large.
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    if (end == digits.data()) return "&";
    text.remove_prefix(end - text.data());
    absl::ConsumePrefix(&text, ";");
    return NumberedCharacter(code);
  }
  for (size_t size = std::min(kLongestName, text.size()); size > 0; --size) {
    const auto named = NamedCharacters().find(text.substr(0, size));
    if (named == NamedCharacters().end()) continue;
    text.remove_prefix(size);
    return EncodeUtf8(named->second);
  }
  return "&";
}

std::string UnescapeHtml(std::string_view text) {
  TextBuilder result;
  for (size_t start = Find(text, "&"); start != kNotFound; start = Find(text, "&")) {
    result << text.substr(0, start);
    text.remove_prefix(start + 1);
    result << PopReference(text);
  }
  return (result << text).Take();
}

// What follows a tag that is never closed stays.
std::string WithoutTags(std::string_view text) {
  TextBuilder result;
  for (size_t start = Find(text, "<"); start != kNotFound; start = Find(text, "<")) {
    std::string_view rest = text.substr(start);
    const std::string_view closing = absl::ConsumePrefix(&rest, "<!--") ? "-->" : ">";
    const size_t end = Find(rest, closing);
    if (end == kNotFound) break;
    result << text.substr(0, start);
    text = rest.substr(end + closing.size());
  }
  return (result << text).Take();
}

}  // namespace

std::string EscapeHtml(std::string_view text) {
  std::string result = Replace(text, "&", "&amp;", -1);
  result = Replace(result, "<", "&lt;", -1);
  result = Replace(result, ">", "&gt;", -1);
  result = Replace(result, "'", "&#39;", -1);
  return Replace(result, "\"", "&#34;", -1);
}

std::string StripTags(std::string_view text) {
  const std::string untagged = WithoutTags(text);
  TextBuilder collapsed;
  std::string_view separator;
  for (const std::string_view word : Split(untagged, std::nullopt, -1)) {
    collapsed << std::exchange(separator, " ") << word;
  }
  return UnescapeHtml(collapsed.Take());
}

}  // namespace baton::jinja
