#include "engine/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "absl/log/check.h"
#include "engine/text/utf8.h"

namespace baton {
namespace {

struct Range {
  char32_t first;
  char32_t last;
};

// The tokenizers library normalises with the tables of Unicode 9, and models were trained on what it gives.
// These are the later characters that utf8proc would decompose, reorder or compose, and the library does not.
// clang-format off
constexpr auto kNewerCharacters = std::to_array<Range>({
    {0x7FD, 0x7FD}, {0x897, 0x89F}, {0x8CA, 0x8D3}, {0x9FE, 0x9FE}, {0xC3C, 0xC3C}, {0xD3B, 0xD3C},
    {0xEBA, 0xEBA}, {0x1715, 0x1715}, {0x1ABF, 0x1AFF}, {0x1DF6, 0x1DFA}, {0x32FF, 0x32FF}, {0xA7F1, 0xA7F4},
    {0xA82C, 0xA82C}, {0xAB69, 0xAB69}, {0x105C0, 0x105FF}, {0x10780, 0x107BF}, {0x10D00, 0x10FFF},
    {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x11380, 0x113FF}, {0x1145E, 0x1145E}, {0x11800, 0x11AFF},
    {0x11D00, 0x11FFF}, {0x16100, 0x1613F}, {0x16D40, 0x16D7F}, {0x16FF0, 0x16FF1}, {0x1CCD6, 0x1CCF9},
    {0x1E030, 0x1E7FF}, {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9}});
// clang-format on

bool IsNewerThanTheLibrary(char32_t code_point) {
  const auto* range = std::ranges::lower_bound(kNewerCharacters, code_point, {}, &Range::last);
  return range != kNewerCharacters.end() && range->first <= code_point;
}

int CombiningClass(int32_t code_point) { return utf8proc_get_property(code_point)->combining_class; }

void AppendDecomposed(char32_t code_point, NormalForm form, std::vector<int32_t>& run) {
  std::array<int32_t, 18> parts;  // U+FDFA has the most.
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (form.compatibility ? UTF8PROC_COMPAT : 0));
  const utf8proc_ssize_t count =
      utf8proc_decompose_char(static_cast<int32_t>(code_point), parts.data(), parts.size(), options, nullptr);
  CHECK(count >= 0 && count <= std::ssize(parts));
  run.insert(run.end(), parts.begin(), parts.begin() + count);
}

// utf8proc's own ordering is quadratic in a run of marks.
void OrderMarks(std::vector<int32_t>& run) {
  const auto is_mark = [](int32_t code_point) { return CombiningClass(code_point) != 0; };
  for (auto end = run.begin(); end != run.end();) {
    const auto start = std::find_if(end, run.end(), is_mark);
    end = std::find_if_not(start, run.end(), is_mark);
    if (end - start > 1) std::ranges::stable_sort(start, end, {}, CombiningClass);
  }
}

// Finishes normalising the decomposed `run`, and moves it to the end of `text`.
void FlushRun(std::vector<int32_t>& run, NormalForm form, std::string& text) {
  OrderMarks(run);
  if (form.composed && run.size() > 1) {
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    run.resize(utf8proc_normalize_utf32(run.data(), std::ssize(run), options));
  }
  for (const int32_t code_point : run) AppendUtf8(code_point, text);
  run.clear();
}

}  // namespace

std::string ToNormalForm(std::string_view text, NormalForm form) {
  if (std::ranges::all_of(text, [](char byte) { return (byte & 0x80) == 0; })) return std::string(text);
  std::string result;
  std::vector<int32_t> run;
  for (const Character character : Characters(text)) {
    if (IsNewerThanTheLibrary(character.code_point)) {
      FlushRun(run, form, result);
      result += character.bytes;
    } else {
      AppendDecomposed(character.code_point, form, run);
    }
  }
  FlushRun(run, form, result);
  return result;
}

std::string ToLowercase(std::string_view text) {
  std::string result;
  for (const Character character : Characters(text)) {
    AppendUtf8(utf8proc_tolower(static_cast<int32_t>(character.code_point)), result);
    // The only character whose lower case is two: I with a dot above keeps the dot as a mark.
    if (character.code_point == 0x130) AppendUtf8(0x307, result);
  }
  return result;
}

}  // namespace baton
