// Finds stop strings in streamed text, before any part of one is shown.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

// The stream stops at the first byte that completes a stop string; if that byte completes several, the
// longest wins. So the pieces returned join to the same text however the input was cut. Stop strings and
// pieces of text must be valid UTF-8, and then so is every piece returned.
class StopStringMatcher {
 public:
  // Empty stop strings are ignored.
  StopStringMatcher(std::span<const std::string> stop_strings, bool include_stop_str_in_output);

  // Returns the text that is now safe to show, and nothing once the stream has stopped. While `may_stop` is
  // false, as it is before min_tokens, a stop string that ends in `text` is ordinary text; one that only
  // begins there can still stop the stream later.
  std::string Push(std::string_view text, bool may_stop = true);

  // Ends a stream that no stop string ended, and returns what was held back.
  std::string Flush();

  // The stop string that ended the stream, if one has. Valid while the matcher lives.
  std::optional<std::string_view> matched() const;

 private:
  // Knuth-Morris-Pratt, so that a long stop string costs no more per byte than a short one.
  class Pattern {
   public:
    explicit Pattern(std::string text);

    // Whether the stream ends with the whole pattern after `byte`.
    bool Advance(char byte);

    const std::string& text() const { return text_; }
    // The longest proper prefix of the pattern that the stream ends with.
    size_t prefix_bytes() const { return prefix_bytes_; }

   private:
    size_t Extend(size_t prefix_bytes, char byte) const;

    std::string text_;
    std::vector<size_t> borders_;  // For each prefix length, the longest shorter prefix that is its suffix.
    size_t prefix_bytes_ = 0;
  };

  std::optional<size_t> Advance(char byte);
  std::string Release(size_t kept_bytes);

  std::vector<Pattern> patterns_;
  bool include_stop_str_in_output_;
  std::string held_;
  std::optional<size_t> matched_;
};

}  // namespace baton
