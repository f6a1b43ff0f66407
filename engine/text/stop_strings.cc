#include "engine/text/stop_strings.h"

#include <algorithm>
#include <utility>

namespace baton {

StopStringMatcher::Pattern::Pattern(std::string text) : text_(std::move(text)), borders_(text_.size() + 1) {
  for (size_t length = 2; length <= text_.size(); ++length) {
    borders_[length] = Extend(borders_[length - 1], text_[length - 1]);
  }
}

size_t StopStringMatcher::Pattern::Extend(size_t prefix_bytes, char byte) const {
  while (prefix_bytes > 0 && text_[prefix_bytes] != byte) prefix_bytes = borders_[prefix_bytes];
  return text_[prefix_bytes] == byte ? prefix_bytes + 1 : 0;
}

bool StopStringMatcher::Pattern::Advance(char byte) {
  prefix_bytes_ = Extend(prefix_bytes_, byte);
  if (prefix_bytes_ < text_.size()) return false;
  prefix_bytes_ = borders_[prefix_bytes_];
  return true;
}

StopStringMatcher::StopStringMatcher(std::span<const std::string> stop_strings,
                                     bool include_stop_str_in_output)
    : include_stop_str_in_output_(include_stop_str_in_output) {
  for (const std::string& stop : stop_strings) {
    if (!stop.empty()) patterns_.emplace_back(stop);
  }
}

std::string StopStringMatcher::Push(std::string_view text, bool may_stop) {
  if (matched_) return "";
  for (const char byte : text) {
    held_ += byte;
    const std::optional<size_t> completed = Advance(byte);
    if (completed && may_stop) {
      matched_ = completed;
      if (!include_stop_str_in_output_) held_.resize(held_.size() - patterns_[*completed].text().size());
      return Release(0);
    }
  }
  // A stop string that will be shown anyway need not wait.
  if (include_stop_str_in_output_) return Release(0);

  // A stop string starts with the first byte of a character, so this cut never falls inside one.
  size_t kept_bytes = 0;
  for (const Pattern& pattern : patterns_) kept_bytes = std::max(kept_bytes, pattern.prefix_bytes());
  return Release(kept_bytes);
}

std::string StopStringMatcher::Flush() {
  if (!matched_) patterns_.clear();
  return Release(0);
}

std::optional<std::string_view> StopStringMatcher::matched() const {
  if (!matched_) return std::nullopt;
  return patterns_[*matched_].text();
}

// Returns the longest pattern that `byte` completes.
std::optional<size_t> StopStringMatcher::Advance(char byte) {
  std::optional<size_t> longest;
  for (size_t i = 0; i < patterns_.size(); ++i) {
    if (!patterns_[i].Advance(byte)) continue;
    if (!longest || patterns_[i].text().size() > patterns_[*longest].text().size()) longest = i;
  }
  return longest;
}

std::string StopStringMatcher::Release(size_t kept_bytes) {
  std::string released = held_.substr(0, held_.size() - kept_bytes);
  held_.erase(0, released.size());
  return released;
}

}  // namespace baton
