#include "engine/text/parsers/input.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "engine/text/utf8.h"

namespace baton::parsers {

std::optional<char> Cursor::Peek() {
  if (position_ < text_.size()) return text_[position_];
  looked_beyond_ = true;
  return std::nullopt;
}

bool Cursor::Sees(std::string_view expected) {
  const std::string_view rest = text_.substr(position_);
  if (rest.starts_with(expected)) return true;
  if (expected.starts_with(rest)) looked_beyond_ = true;
  return false;
}

bool Cursor::SeesAny(Markers markers) {
  return std::ranges::any_of(markers, [&](std::string_view marker) { return Sees(marker); });
}

bool Cursor::Eat(std::string_view expected) {
  if (!Sees(expected)) return false;
  position_ += expected.size();
  return true;
}

bool Cursor::EatAny(Markers markers) {
  return std::ranges::any_of(markers, [&](std::string_view marker) { return Eat(marker); });
}

bool Cursor::EatAfterSpace(std::string_view expected) {
  const size_t start = position_;
  SkipSpace();
  if (Eat(expected)) return true;
  position_ = start;
  return false;
}

void Cursor::SkipSpace() {
  while (absl::ascii_isspace(Peek().value_or('.'))) ++position_;
}

std::string_view Cursor::EatUntil(std::string_view stops) {
  const size_t start = position_;
  for (char next = Peek().value_or('\n'); next != '\n' && stops.find(next) == std::string_view::npos;
       next = Peek().value_or('\n')) {
    ++position_;
  }
  return Since(start);
}

std::string_view Cursor::EatWord() { return EatUntil(" \t\r\"'`<>[]{}(),;="); }

void Input::Append(std::string_view bytes) {
  if (consumed_ >= text_.size() / 2) text_.erase(0, std::exchange(consumed_, 0));
  std::string& joined = unfinished_character_.append(bytes);
  const size_t whole = joined.size() - UnfinishedUtf8Suffix(joined);
  text_ += RepairUtf8(std::string_view(joined).substr(0, whole));
  joined.erase(0, whole);
}

void Input::End() {
  text_ += RepairUtf8(std::exchange(unfinished_character_, {}));
  ended_ = true;
}

Cursor Input::Look() const {
  std::string_view window = rest().substr(0, kMaxLookaheadBytes);
  if (window.size() < kMaxLookaheadBytes) {
    return {window, ended_ ? Cursor::Beyond::kEnd : Cursor::Beyond::kMore};
  }
  window.remove_suffix(UnfinishedUtf8Suffix(window));
  return {window, Cursor::Beyond::kOutOfReach};
}

std::string_view Input::Take(size_t bytes) {
  const std::string_view taken = rest().substr(0, bytes);
  consumed_ += taken.size();
  return taken;
}

Input::Match Input::MatchAt(size_t offset, Markers markers) const {
  const std::string_view text = rest().substr(offset);
  Match match = Match::kNo;
  for (const std::string_view marker : markers) {
    if (marker.front() != text.front()) continue;
    if (text.starts_with(marker)) return Match::kYes;
    if (!ended_ && marker.starts_with(text)) match = Match::kMaybe;
  }
  return match;
}

Input::Run Input::TakeUntil(Markers markers) {
  const size_t size = rest().size();
  for (size_t offset = 0; offset < size; ++offset) {
    const Match match = MatchAt(offset, markers);
    if (match != Match::kNo) return {Take(offset), match == Match::kYes};
  }
  return {Take(size)};
}

}  // namespace baton::parsers
