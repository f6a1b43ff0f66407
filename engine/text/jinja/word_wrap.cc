#include "engine/text/jinja/word_wrap.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/text/jinja/budget.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/unicode.h"

namespace baton::jinja {
namespace {

// Other spaces, such as the no-break space, belong to their words.
bool IsBlank(int32_t code) { return code == ' ' || (code >= '\t' && code <= '\r'); }

// Wraps one line. Positions count characters.
class Wrapper {
 public:
  Wrapper(std::string_view line, const WrapStyle& style) : style_(style) {
    Budget::Spend(line.size());
    allocation_.Grow(line.size() * sizeof(int32_t));
    for (std::string_view rest = line; !rest.empty();) codes_.push_back(PopCharacter(rest).code);
    rest_ = line;
  }

  void Write(TextBuilder& out) {
    bool any = false;
    while (next_ < size()) {
      if (any && ChunkIsSpace()) next_ = ChunkEnd();
      const int64_t begin = next_;
      const int64_t end = FillLine();
      if (end == begin) continue;
      if (std::exchange(any, true)) out << style_.newline;
      out << Text(begin, end);
    }
  }

 private:
  int64_t size() const { return std::ssize(codes_); }
  int32_t At(int64_t i) const { return i >= 0 && i < size() ? codes_[i] : ' '; }
  bool IsLetterAt(int64_t i) const { return IsWordCharacter(At(i)) && !IsDigit(At(i)); }

  // Calls go from left to right.
  std::string_view Text(int64_t begin, int64_t end) {
    rest_ = SkipCharacters(rest_, begin - std::exchange(rest_start_, begin));
    return FirstCharacters(rest_, end - begin);
  }

  bool AllAre(int64_t begin, int64_t end, bool (*test)(int32_t)) const {
    const auto stop = std::find_if_not(codes_.begin() + begin, codes_.begin() + end, test);
    Budget::SpendOnScan(stop - codes_.begin() - begin);
    return stop == codes_.begin() + end;
  }

  // The end of a dash such as the one in "yes--no" that starts at `i`, or 0.
  int64_t DashEnd(int64_t i) const {
    const int32_t before = At(i - 1);
    const bool is_punctuation =
        before > 0 && before < 0x80 &&
        std::string_view("!\"'&.,?").find(static_cast<char>(before)) != std::string_view::npos;
    if (At(i) != '-' || (!is_punctuation && !IsWordCharacter(before))) return 0;
    int64_t end = i;
    while (At(end) == '-') ++end;
    return end - i >= 2 && IsWordCharacter(At(end)) ? end : 0;
  }

  // A hyphen needs two letters on each side, which may have another hyphen between them.
  bool BreaksAfter(int64_t i) const {
    return At(i) == '-' && IsLetterAt(i - 1) && IsLetterAt(At(i - 2) == '-' ? i - 3 : i - 2) &&
           IsLetterAt(i + 1) && IsLetterAt(At(i + 2) == '-' ? i + 3 : i + 2);
  }

  // A chunk is a run of blanks, a dash, or a word up to a place where it may be broken.
  int64_t FindChunkEnd(int64_t begin) const {
    int64_t end = begin + 1;
    if (IsBlank(At(begin))) {
      while (end < size() && IsBlank(At(end))) ++end;
      return end;
    }
    if (style_.break_on_hyphens && DashEnd(begin) != 0) return DashEnd(begin);
    for (; !IsBlank(At(end)); ++end) {
      if (style_.break_on_hyphens && BreaksAfter(end)) return end + 1;
      if (style_.break_on_hyphens && DashEnd(end) != 0) break;
    }
    return end;
  }

  // What is left of a broken word stays one chunk.
  int64_t ChunkEnd() {
    if (chunk_end_ <= next_ && next_ < size()) chunk_end_ = FindChunkEnd(next_);
    return chunk_end_;
  }

  bool ChunkIsSpace() { return AllAre(next_, ChunkEnd(), IsSpace); }

  // Where to break the next chunk, of which `room` characters fit.
  int64_t BreakInChunk(int64_t room) const {
    int64_t hyphen = next_ + room - 1;
    while (hyphen > next_ && At(hyphen) != '-') --hyphen;
    const bool at_hyphen = style_.break_on_hyphens && hyphen > next_ &&
                           !AllAre(next_, hyphen, [](int32_t code) { return code == '-'; });
    return at_hyphen ? hyphen + 1 : next_ + room;
  }

  // Takes as much as fits, and returns where that ends without a last chunk of space.
  int64_t FillLine() {
    const int64_t begin = next_;
    int64_t last = next_;
    while (next_ < size() && ChunkEnd() - begin <= style_.width) last = std::exchange(next_, ChunkEnd());
    if (next_ < size() && ChunkEnd() - next_ > style_.width) {
      if (style_.break_long_words) {
        last = std::exchange(next_, BreakInChunk(style_.width - (next_ - begin)));
      } else if (next_ == begin) {
        next_ = ChunkEnd();
      }
    }
    return AllAre(last, next_, IsSpace) ? last : next_;
  }

  const WrapStyle& style_;
  Allocation allocation_;
  std::vector<int32_t> codes_;
  int64_t next_ = 0;
  int64_t chunk_end_ = 0;
  std::string_view rest_;  // The line from `rest_start_` on.
  int64_t rest_start_ = 0;
};

}  // namespace

std::string WrapWords(std::string_view text, const WrapStyle& style) {
  TextBuilder out;
  std::string_view separator;
  for (const std::string_view line : SplitLines(text, /*keep_ends=*/false)) {
    if (style.width < 1) Fail("'wordwrap' needs a width of at least 1, not ", style.width);
    Wrapper(line, style).Write(out << std::exchange(separator, style.newline));
  }
  return out.Take();
}

}  // namespace baton::jinja
