#include "engine/draft/lookup_drafter.h"

#include <algorithm>
#include <random>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/draft/match_index.h"
#include "engine/draft/speculative_config.h"
#include "tests/support/status_testing.h"

namespace baton {
namespace {

// Each letter is a token.
Request Saying(std::string_view text, std::string salt = "") {
  Request request{.prompt = {text.begin(), text.end()}};
  request.cache_salt = std::move(salt);
  return request;
}

std::string Guessed(Drafter& drafter, const Request& request, int count = 4) {
  std::string text;
  for (const Guess& guess : drafter.Open(request, 0)->Propose(request.prompt, count))
    text += static_cast<char>(guess.token);
  return text;
}

void Answer(Drafter& drafter, const Request& request, std::string_view output) {
  std::vector<TokenId> tokens = request.prompt;
  tokens.insert(tokens.end(), output.begin(), output.end());
  drafter.Open(request, 0)->Finish(tokens);
}

TEST(MatchIndexTest, FindsTheLongestMatchThatASearchOfEveryPlaceFinds) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 200; ++trial) {
    const int shortest = 1 + trial % 10;
    const int longest = shortest + static_cast<int>(random() % 12);
    std::vector<TokenId> text;
    MatchIndex index(256);
    for (int end = 1; end < 60; ++end) {
      // Copies make long matches.
      text.push_back(end > 13 && random() % 8 != 0 ? text[end - 14] : static_cast<TokenId>(random() % 6));
      index.Append(std::span(text).last(1));
      int expected = 0;
      for (int place = 1; place < end; ++place) {
        int length = 0;
        while (length < std::min(longest, place) && text[place - 1 - length] == text[end - 1 - length])
          ++length;
        if (length >= shortest) expected = std::max(expected, length);
      }
      std::vector<MatchIndex::Match> matches;
      index.Find(text, shortest, longest, matches);
      ASSERT_EQ(matches.empty() ? 0 : std::ranges::max(matches, {}, &MatchIndex::Match::length).length,
                expected);
    }
  }
}

TEST(LookupDrafterTest, FollowsTheLongestMatchThenTheMajorityThenTheLatest) {
  const auto drafter = MakeLookupDrafter({1, 24});
  EXPECT_EQ(Guessed(*drafter, Saying("xab1234 ab5678 ab5678 xab")), "1234");
  EXPECT_EQ(Guessed(*drafter, Saying("1ab-no. 2ab-ye. 3ab-ye. 4ab+++. ab")), "-ye.");
  EXPECT_EQ(Guessed(*drafter, Saying("1ab-old 2ab-new ab")), "-new");
  EXPECT_EQ(Guessed(*drafter, Saying("abcab")), "cab");
  EXPECT_EQ(Guessed(*drafter, Saying("abc")), "");
  EXPECT_EQ(Guessed(*MakeLookupDrafter({3, 5}), Saying("xab1234 ab")), "");
}

TEST(LookupDrafterTest, RemembersOutputsButNotAcrossASaltOrBeyondItsLimit) {
  const auto drafter = MakeLookupDrafter({2, 24, /*remembered_requests=*/4});
  Answer(*drafter, Saying("q?"), "yes");
  Answer(*drafter, Saying("s?", "tenant"), "secret");
  Answer(*drafter, Saying("r?"), "no");
  EXPECT_EQ(Guessed(*drafter, Saying("q?"), 10), "yes");
  EXPECT_EQ(Guessed(*drafter, Saying("q?", "tenant")), "");
  EXPECT_EQ(Guessed(*drafter, Saying("s?")), "");
  for (const char* question : {"1?", "2?", "3?"}) Answer(*drafter, Saying(question), "other");
  EXPECT_EQ(Guessed(*drafter, Saying("q?")), "");
  EXPECT_EQ(Guessed(*drafter, Saying("1?")), "othe");
}

TEST(SpeculativeConfigTest, ReadsVllmsSpellings) {
  EXPECT_EQ(ReadSpeculativeConfig("").value().options.drafter, nullptr);
  EXPECT_EQ(ReadSpeculativeConfig(R"({"method": "suffix", "model": null})").value().options.max_tokens, 24);
  ASSERT_OK_AND_ASSIGN(
      const SpeculativeConfig ngram,
      ReadSpeculativeConfig(R"({"model": "[ngram]", "num_speculative_tokens": 3, "prompt_lookup_max": 2})"));
  EXPECT_TRUE(ngram.options.adapts);
  EXPECT_EQ(Guessed(*ngram.options.drafter, Saying("ab1234 ab")), "1234");
  EXPECT_EQ(Guessed(*ngram.options.drafter, Saying("ab1234 b")), "");
}

TEST(SpeculativeConfigTest, AModelsNameMayStandForTheMethod) {
  const auto creator = [](const std::string& fields) {
    return ReadSpeculativeConfig(R"({"num_speculative_tokens": 2, )" + fields + "}").value().create_model;
  };
  EXPECT_EQ(creator(R"("model": "Qwen/Qwen3-0.6B")"), &CreateSmallModel);
  EXPECT_EQ(creator(R"("model": "someone/EAGLE3-8B", "draft_tensor_parallel_size": 1)"), &CreateEagle3);
  EXPECT_EQ(creator(R"("model": "eagle3", "method": "draft_model")"), &CreateSmallModel);
  EXPECT_EQ(creator(R"("method": "deepseek_mtp")"), &CreateMtp);
}

TEST(SpeculativeConfigTest, SyntheticStepsOverlapUnlessToldNotTo) {
  const auto may_wait = [](const std::string& fields) {
    const std::string text = R"({"method": "synthetic", "num_speculative_tokens": 4, "acceptance_rate": 0)";
    return ReadSpeculativeConfig(text + fields + "}").value().options.may_wait;
  };
  EXPECT_FALSE(may_wait(""));
  EXPECT_TRUE(may_wait(R"(, "overlap": false)"));
}

TEST(SpeculativeConfigTest, NamesWhatIsWrong) {
  for (const auto& [text, message] : {
           std::pair("ngram", "--speculative-config"),
           {"{}", "method"},
           {R"({"method": "medusa", "model": "x"})", R"(method is "medusa", but the methods are ngram)"},
           {R"({"method": "eagle3", "num_speculative_tokens": 3})", "model"},
           {R"({"method": "draft_model", "model": ""})", "must name a model"},
           {R"({"method": "mtp", "model": "x"})", "the mtp method has no such setting"},
           {R"({"model": "Qwen/Qwen3-0.6B"})", "num_speculative_tokens"},
           {R"({"method": "ngram"})", "num_speculative_tokens"},
           {R"({"method": "suffix", "num_speculative_tokens": 65})", "num_speculative_tokens is 65"},
           {R"({"method": "suffix", "prompt_lookup_max": 4})", "the suffix method has no such setting"},
           {R"({"method": "ngram", "prompt_lookup_min": 5, "prompt_lookup_max": 4})",
            "prompt_lookup_min is 5"},
       }) {
    EXPECT_THAT(ReadSpeculativeConfig(text), FailsWith(message));
  }
}

}  // namespace
}  // namespace baton
