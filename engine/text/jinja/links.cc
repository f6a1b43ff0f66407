#include "engine/text/jinja/links.h"

#include <algorithm>
#include <array>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/unicode.h"

namespace baton::jinja {
namespace {

constexpr size_t kNotFound = std::string_view::npos;

bool IsAsciiDigit(int32_t code) { return code >= '0' && code <= '9'; }
bool IsAsciiLetter(int32_t code) { return code > 0 && code < 0x80 && absl::ascii_isalpha(code); }
bool IsHexDigit(int32_t code) { return code > 0 && code < 0x80 && absl::ascii_isxdigit(code); }
bool IsEncoded(int32_t code) { return IsWordCharacter(code) || code == '%'; }
bool InLabel(int32_t code) { return IsEncoded(code) || code == '-'; }
bool InMailDomain(int32_t code) { return IsWordCharacter(code) || code == '.' || code == '-'; }

bool Matches(std::string_view text, bool (*test)(int32_t), size_t least, size_t most = kNotFound) {
  const size_t length = CountCharacters(text);
  return length >= least && length <= most && AllCharacters(text, test);
}

bool AllMatch(std::span<const std::string_view> parts, bool (*test)(int32_t), size_t least,
              size_t most = kNotFound) {
  return std::ranges::all_of(parts, [&](std::string_view part) { return Matches(part, test, least, most); });
}

bool ConsumeIgnoringCase(std::string_view& text, std::string_view prefix) {
  if (!absl::StartsWithIgnoreCase(text, prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// Any domain, which counts after a scheme or "www.".
bool IsDomain(std::string_view host) {
  const std::vector<std::string_view> labels = Split(host, ".", -1);
  std::string_view top = labels.back();
  return AllMatch(std::span(labels).first(labels.size() - 1), InLabel, 1) &&
         (ConsumeIgnoringCase(top, "xn--") ? Matches(top, IsEncoded, 2, 59)
                                           : Matches(top, IsAsciiLetter, 2, 63));
}

// A domain that counts by itself.
bool IsCommonDomain(std::string_view host) {
  constexpr auto kTops =
      std::to_array<std::string_view>({"com", "net", "int", "edu", "gov", "org", "info", "mil"});
  const std::vector<std::string_view> labels = Split(host, ".", -1);
  return labels.size() > 1 && AllMatch(labels, InLabel, 2, 63) &&
         std::ranges::find(kTops, absl::AsciiStrToLower(labels.back())) != kTops.end();
}

bool IsIpAddress(std::string_view host) {
  const bool is_v6 = host.starts_with('[') && host.ends_with(']');
  const auto parts = is_v6 ? Split(host.substr(1, host.size() - 2), ":", -1) : Split(host, ".", -1);
  if (is_v6) return parts.size() >= 3 && parts.size() <= 8 && AllMatch(parts, IsHexDigit, 0, 4);
  return parts.size() == 4 && AllMatch(parts, IsAsciiDigit, 1, 3);
}

bool IsWebUrl(std::string_view word) {
  const bool has_scheme = ConsumeIgnoringCase(word, "http://") || ConsumeIgnoringCase(word, "https://");
  std::string_view host = word.substr(0, word.find_first_of("/?#"));
  if (const size_t colon = host.rfind(':');
      colon != kNotFound && Matches(host.substr(colon + 1), IsAsciiDigit, 1, 5)) {
    host = host.substr(0, colon);
  }
  if (has_scheme) return IsDomain(host) || IsIpAddress(host);
  return IsCommonDomain(host) || (ConsumeIgnoringCase(host, "www.") && IsDomain(host));
}

bool IsMailAddress(std::string_view word) {
  const size_t at = word.rfind('@');
  if (at == kNotFound || at == 0) return false;
  const std::string_view domain = word.substr(at + 1);
  const size_t dot = domain.rfind('.');
  return dot != kNotFound && Matches(FirstCharacters(domain, 1), IsWordCharacter, 1) &&
         AllCharacters(domain, InMailDomain) && Matches(domain.substr(dot + 1), IsWordCharacter, 1);
}

std::string Link(std::string_view target, std::string_view attributes, std::string_view label) {
  return absl::StrCat("<a href=\"", target, "\"", attributes, ">", label, "</a>");
}

std::string Label(std::string_view url, std::optional<int64_t> limit) {
  const auto length = static_cast<int64_t>(CountCharacters(url));
  if (!limit || length <= *limit) return std::string(url);
  return absl::StrCat(FirstCharacters(url, *limit < 0 ? std::max<int64_t>(0, length + *limit) : *limit),
                      "...");
}

std::string Linked(std::string_view word, const LinkStyle& style) {
  if (IsWebUrl(word)) {
    const bool has_scheme = word.starts_with("http://") || word.starts_with("https://");
    return Link(absl::StrCat(has_scheme ? "" : "https://", word), style.attributes,
                Label(word, style.max_label));
  }
  if (std::string_view address = word; absl::ConsumePrefix(&address, "mailto:") && IsMailAddress(address)) {
    return Link(word, "", address);
  }
  if (!word.starts_with("www.") && !word.starts_with('@') && word.find(':') == kNotFound &&
      IsMailAddress(word)) {
    return Link(absl::StrCat("mailto:", word), "", word);
  }
  for (const std::string_view scheme : style.extra_schemes) {
    Budget::SpendOnCopy(scheme.size());
    if (word != scheme && word.starts_with(scheme)) return Link(word, style.attributes, word);
  }
  return std::string(word);
}

bool ConsumeAny(std::string_view& text, bool (*consume)(std::string_view*, std::string_view),
                std::initializer_list<std::string_view> affixes) {
  Budget::Spend();
  return std::ranges::any_of(affixes, [&](std::string_view affix) { return consume(&text, affix); });
}

// How much of `word` is left without the punctuation after it. Brackets that it opens stay closed.
size_t SizeBeforePunctuation(std::string_view word) {
  constexpr std::array<std::array<std::string_view, 2>, 3> kBrackets = {
      {{"(", ")"}, {"<", ">"}, {"&lt;", "&gt;"}}};
  std::string_view kept = word;
  while (ConsumeAny(kept, absl::ConsumeSuffix, {")", ">", ".", ",", "&gt;"})) {
  }
  for (const auto& [opening, closing] : kBrackets) {
    const size_t opened = Split(kept, opening, -1).size() - 1;
    if (opened < Split(kept, closing, -1).size()) continue;
    for (size_t i = 0; i < opened; ++i) {
      const size_t offset = Find(word.substr(kept.size()), closing);
      if (offset == kNotFound) break;
      kept = word.substr(0, kept.size() + offset + closing.size());
    }
  }
  return kept.size();
}

}  // namespace

std::string QuoteUrl(std::string_view text, bool in_query) {
  Budget::SpendOnScan(text.size());
  const std::string_view safe = in_query ? "_.-~" : "_.-~/";
  TextBuilder result;
  for (const char& byte : text) {
    if (absl::ascii_isalnum(byte) || safe.find(byte) != kNotFound) {
      result << std::string_view(&byte, 1);
    } else {
      result << (in_query && byte == ' ' ? "+" : absl::StrFormat("%%%02X", static_cast<unsigned char>(byte)));
    }
  }
  return result.Take();
}

std::string LinkUrls(std::string_view html, const LinkStyle& style) {
  TextBuilder result;
  while (!html.empty()) {
    result << PopRun(html, IsSpace, true);
    const std::string_view word = PopRun(html, IsSpace, false);
    std::string_view rest = word;
    while (ConsumeAny(rest, absl::ConsumePrefix, {"(", "<", "&lt;"})) {
    }
    const size_t size = SizeBeforePunctuation(rest);
    result << word.substr(0, word.size() - rest.size()) << Linked(rest.substr(0, size), style)
           << rest.substr(size);
  }
  return result.Take();
}

}  // namespace baton::jinja
