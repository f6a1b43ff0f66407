// Text that is still arriving, and the two ways to read it that give one result however it was cut.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace baton::parsers {

using Markers = std::span<const std::string_view>;

// The most text that one decision may depend on, and so the most that is held back.
inline constexpr size_t kMaxLookaheadBytes = 64 << 10;

// Reads ahead without consuming, so a piece of markup is parsed by ordinary code, as if all of it had come.
// If that code looked past the text so far, undecided() is true, and it must be run again on more.
class Cursor {
 public:
  // What comes after the text.
  enum class Beyond { kMore, kEnd, kOutOfReach };

  Cursor(std::string_view text, Beyond beyond) : text_(text), beyond_(beyond) {}

  std::optional<char> Peek();
  bool Sees(std::string_view expected);
  bool SeesAny(Markers markers);
  // These advance only on a match.
  bool Eat(std::string_view expected);
  bool EatAny(Markers markers);
  bool EatAfterSpace(std::string_view expected);

  void SkipSpace();
  // Stops before any of `stops` or a line break.
  std::string_view EatUntil(std::string_view stops);
  // A name or a number: anything up to a space, a quote, a bracket or a separator.
  std::string_view EatWord();

  size_t position() const { return position_; }
  void MoveTo(size_t position) { position_ = position; }
  std::string_view Since(size_t start) const { return text_.substr(start, position_ - start); }

  bool undecided() const { return looked_beyond_ && beyond_ == Beyond::kMore; }
  // Whether it looked past the end of the whole output.
  bool cut_off() const { return looked_beyond_ && beyond_ == Beyond::kEnd; }

 private:
  std::string_view text_;
  Beyond beyond_;
  size_t position_ = 0;
  bool looked_beyond_ = false;
};

// Holds whole UTF-8 characters. Views of it are valid until the next Append.
class Input {
 public:
  // Bytes that are not UTF-8 become U+FFFD.
  void Append(std::string_view bytes);
  void End();

  std::string_view rest() const { return std::string_view(text_).substr(consumed_); }
  bool ended() const { return ended_; }

  Cursor Look() const;
  std::string_view Take(size_t bytes);
  std::string_view Take(const Cursor& cursor) { return Take(cursor.position()); }

  enum class Match { kNo, kMaybe, kYes };
  Match MatchAt(size_t offset, Markers markers) const;

  struct Run {
    std::string_view text;
    bool at_marker = false;
  };
  // Takes the text before the first marker, or before what may yet become one.
  Run TakeUntil(Markers markers);

 private:
  std::string text_;
  size_t consumed_ = 0;
  std::string unfinished_character_;
  bool ended_ = false;
};

}  // namespace baton::parsers
