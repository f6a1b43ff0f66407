#include "engine/text/jinja/letter_case.h"

#include <utf8proc.h>
#include <array>

#include "absl/strings/ascii.h"
#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/unicode.h"

namespace baton::jinja {
namespace {

enum class Case : uint8_t { kNone, kLower, kUpper, kTitle, kFolded };

constexpr int32_t kCapitalSigma = 0x3A3;
constexpr int32_t kIota = 0x3B9;
constexpr int32_t kIotaBelow = 0x345;
constexpr int32_t kDottedCapitalI = 0x130;

Case CaseOf(int32_t code) {
  if (code < 0) return Case::kNone;
  const utf8proc_category_t category = utf8proc_category(code);
  if (category == UTF8PROC_CATEGORY_LT) return Case::kTitle;
  if (category == UTF8PROC_CATEGORY_LU || utf8proc_tolower(code) != code) return Case::kUpper;
  return category == UTF8PROC_CATEGORY_LL || utf8proc_toupper(code) != code ? Case::kLower : Case::kNone;
}

// Marks and apostrophes, which do not end a word.
bool IsCaseIgnorable(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
         category == UTF8PROC_CATEGORY_SK || code == '\'' || code == '.' || code == ':' || code == 0x2019;
}

bool ContinuesWord(std::string_view rest) {
  PopRun(rest, IsCaseIgnorable, true);
  return !rest.empty() && CaseOf(PopCharacter(rest).code) != Case::kNone;
}

// utf8proc has the one-to-many mappings only for folding; the others follow from those.
std::string Convert(int32_t code, Case to) {
  if (to == Case::kLower && code != kDottedCapitalI) return EncodeUtf8(utf8proc_tolower(code));
  std::array<utf8proc_int32_t, 4> folded{};
  const auto count = utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  const bool raises = to == Case::kUpper || to == Case::kTitle;
  if (raises && (count == 1 || CaseOf(code) == Case::kUpper)) {
    return EncodeUtf8(to == Case::kUpper ? utf8proc_toupper(code) : utf8proc_totitle(code));
  }
  // A Greek letter keeps an iota below it, unless the whole word is raised.
  if (to == Case::kTitle && CaseOf(utf8proc_totitle(code)) == Case::kTitle) {
    return EncodeUtf8(utf8proc_totitle(code));
  }
  std::string text;
  bool raise = raises;
  for (utf8proc_ssize_t i = 0; i < count; ++i) {
    if (to == Case::kTitle && i > 0 && folded[i] == kIota) folded[i] = kIotaBelow;
    text += EncodeUtf8(raise ? utf8proc_toupper(folded[i]) : folded[i]);
    if (to == Case::kTitle && CaseOf(folded[i]) != Case::kNone) raise = false;
  }
  return text;
}

// What the case of a character may depend on.
struct Place {
  bool is_first = true;
  Case previous = Case::kNone;
  Case own = Case::kNone;
};

std::string Recase(std::string_view text, Case (*choose)(const Place&)) {
  Budget::Spend(1 + text.size() / 4);
  std::string result;
  bool in_word = false;
  for (Place place; !text.empty(); place = {.is_first = false, .previous = place.own}) {
    const auto [code, bytes] = PopCharacter(text);
    place.own = CaseOf(code);
    const Case to = choose(place);
    if (place.own == Case::kNone || to == Case::kNone) {
      result += bytes;
    } else if (code < 0x80) {
      const bool raises = to == Case::kUpper || to == Case::kTitle;
      result += raises ? absl::ascii_toupper(bytes[0]) : absl::ascii_tolower(bytes[0]);
    } else if (code == kCapitalSigma && to == Case::kLower && in_word && !ContinuesWord(text)) {
      result += "ς";
    } else {
      result += Convert(code, to);
    }
    if (!IsCaseIgnorable(code)) in_word = place.own != Case::kNone;
  }
  return result;
}

bool HasCase(std::string_view text, bool (*fits)(const Place&)) {
  Budget::Spend(1 + text.size() / 4);
  bool any = false;
  for (Place place; !text.empty(); place.previous = place.own) {
    place.own = CaseOf(PopCharacter(text).code);
    if (place.own == Case::kNone) continue;
    if (!fits(place)) return false;
    any = true;
  }
  return any;
}

}  // namespace

std::string ToUpper(std::string_view text) {
  return Recase(text, [](const Place&) { return Case::kUpper; });
}

std::string ToLower(std::string_view text) {
  return Recase(text, [](const Place&) { return Case::kLower; });
}

std::string ToTitle(std::string_view text) {
  return Recase(text,
                [](const Place& at) { return at.previous == Case::kNone ? Case::kTitle : Case::kLower; });
}

std::string Capitalize(std::string_view text) {
  return Recase(text, [](const Place& at) { return at.is_first ? Case::kTitle : Case::kLower; });
}

std::string SwapCase(std::string_view text) {
  return Recase(text, [](const Place& at) {
    if (at.own == Case::kTitle) return Case::kNone;
    return at.own == Case::kUpper ? Case::kLower : Case::kUpper;
  });
}

std::string FoldCase(std::string_view text) {
  return Recase(text, [](const Place&) { return Case::kFolded; });
}

bool IsUpperCase(std::string_view text) {
  return HasCase(text, [](const Place& at) { return at.own == Case::kUpper; });
}

bool IsLowerCase(std::string_view text) {
  return HasCase(text, [](const Place& at) { return at.own == Case::kLower; });
}

bool IsTitleCase(std::string_view text) {
  return HasCase(text,
                 [](const Place& at) { return (at.own == Case::kLower) == (at.previous != Case::kNone); });
}

}  // namespace baton::jinja
