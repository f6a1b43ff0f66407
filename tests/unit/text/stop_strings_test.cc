#include "engine/text/stop_strings.h"

#include <gtest/gtest.h>

#include <array>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "engine/text/utf8.h"

namespace baton {
namespace {

using Strings = std::vector<std::string>;

TEST(StopStringMatcher, HoldsBackOnlyWhatMayBeginAStopString) {
  StopStringMatcher matcher(Strings{"END", ""}, /*include_stop_str_in_output=*/false);
  EXPECT_EQ(matcher.Push("the E"), "the ");
  EXPECT_EQ(matcher.Push("N"), "");
  EXPECT_EQ(matcher.Push("TRY E"), "ENTRY ");
  EXPECT_EQ(matcher.Flush(), "E");
  EXPECT_EQ(matcher.matched(), std::nullopt);
}

TEST(StopStringMatcher, StopsAtTheFirstToEndAndThenTheLongest) {
  StopStringMatcher matcher(Strings{"abcde", "d", "cd"}, /*include_stop_str_in_output=*/false);
  EXPECT_EQ(matcher.Push("abcde"), "ab");
  EXPECT_EQ(matcher.matched(), "cd");
  EXPECT_EQ(matcher.Push("more"), "");
  EXPECT_EQ(matcher.Flush(), "");
}

TEST(StopStringMatcher, AStopStringMayBeginBeforeMinTokens) {
  StopStringMatcher matcher(Strings{"ab"}, /*include_stop_str_in_output=*/false);
  EXPECT_EQ(matcher.Push("ab a", /*may_stop=*/false), "ab ");
  EXPECT_EQ(matcher.Push("b"), "");
  EXPECT_EQ(matcher.matched(), "ab");
}

struct Outcome {
  std::string text;
  std::optional<std::string> matched;
};

// Searches the whole text for the first stop string that ends after `inactive_bytes`.
Outcome Search(const std::string& text, const Strings& stops, bool include, size_t inactive_bytes) {
  for (size_t end = inactive_bytes + 1; end <= text.size(); ++end) {
    std::string longest;
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop) && stop.size() > longest.size()) longest = stop;
    }
    if (!longest.empty()) return {text.substr(0, include ? end : end - longest.size()), longest};
  }
  return {text, std::nullopt};
}

TEST(StopStringMatcher, AgreesWithASearchOfTheWholeTextHoweverItIsCut) {
  std::mt19937 random(1);
  const auto random_text = [&](size_t min_length) {
    // The last two share their first byte.
    constexpr std::array kCharacters = {"a", "a", "b", "é", "è"};
    std::string text;
    for (size_t i = min_length + random() % 5; i > 0; --i) text += kCharacters[random() % kCharacters.size()];
    return text;
  };
  for (int trial = 0; trial < 5000; ++trial) {
    const Strings stops = {random_text(1), random_text(2), random_text(3)};
    const bool include = random() % 2 == 0;
    const size_t inactive_pieces = random() % 4;
    StopStringMatcher matcher(stops, include);
    std::string text;
    std::string shown;
    size_t inactive_bytes = 0;
    for (size_t i = 0; i < 8; ++i) {
      const std::string piece = random_text(0);
      text += piece;
      if (i < inactive_pieces) inactive_bytes = text.size();
      shown += matcher.Push(piece, i >= inactive_pieces);
      ASSERT_EQ(ValidUtf8Prefix(shown), shown.size());
    }
    const Outcome expected = Search(text, stops, include, inactive_bytes);
    ASSERT_EQ(shown + matcher.Flush(), expected.text) << "trial " << trial;
    ASSERT_EQ(matcher.matched(), expected.matched) << "trial " << trial;
  }
}

}  // namespace
}  // namespace baton
