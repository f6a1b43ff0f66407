// Reasoning blocks and Harmony's channels. Parse() also cuts and truncates every text here at every byte.
#include <gtest/gtest.h>

#include "absl/strings/str_cat.h"
#include "tests/unit/parsers/parsing.h"

namespace baton {
namespace {

ParsedOutput Reply(std::string_view reasoning, std::string_view content) {
  return {.reasoning = std::string(reasoning), .content = std::string(content)};
}

ParsedOutput Think(std::string_view text, ReasoningStart start = ReasoningStart::kBefore) {
  OutputParserOptions options = Auto(ToolFormat::kHermes, ReasoningFormat::kQwen3);
  options.reasoning_start = start;
  return Parse(options, text);
}

TEST(Think, SeparatesTheBlockFromTheAnswer) {
  EXPECT_EQ(Think("\n<think>\né <b>\n\nso </thin\n</think>\n\nOui é.\n"),
            Reply("é <b>\n\nso </thin", "Oui é.\n"));
  EXPECT_EQ(Think("<think>\n\n</think>\n\né"), Content("é"));
  EXPECT_EQ(Think("</think>é"), Content("é"));
  EXPECT_EQ(Think("<think>é, and so\n"), Reply("é, and so\n", ""));
}

TEST(Think, OnlyTheStartOfTheOutputOpensABlock) {
  EXPECT_EQ(Think(" é <think>a</think>"), Content(" é <think>a</think>"));
  EXPECT_EQ(Think("<think>a<think></think>b</think>"), Reply("a<think>", "b</think>"));
}

TEST(Think, ThePromptMayHaveOpenedOrClosedTheBlock) {
  EXPECT_EQ(Think("é\n</think>\nb", ReasoningStart::kInside), Reply("é", "b"));
  EXPECT_EQ(Think("<think>\né</think>b", ReasoningStart::kInside), Reply("é", "b"));
  EXPECT_EQ(Think("é", ReasoningStart::kInside), Reply("é", ""));
  EXPECT_EQ(Think(" <think>é</think>", ReasoningStart::kAfter), Content(" <think>é</think>"));
}

TEST(Think, ACallCountsOnlyAfterTheBlock) {
  const std::string call = R"(<tool_call>{"name": "g"}</tool_call>)";
  EXPECT_EQ(Think(absl::StrCat("<think>", call, "</think>\n\n", call)),
            (ParsedOutput{.reasoning = call, .calls = {{"g", "{}"}}}));
}

TEST(Think, MistralHasItsOwnMarkers) {
  EXPECT_EQ(
      Parse(Auto(ToolFormat::kMistral, ReasoningFormat::kMistral), "[THINK]é[/THINK]b[TOOL_CALLS]g[ARGS]{}"),
      (ParsedOutput{.reasoning = "é", .content = "b", .calls = {{"g", "{}"}}}));
}

TEST(Think, SaysWhetherItIsInTheBlock) {
  OutputParser parser(Auto(ToolFormat::kNone, ReasoningFormat::kQwen3));
  EXPECT_FALSE(parser.in_reasoning());
  parser.Push("<think>");
  EXPECT_TRUE(parser.in_reasoning());
  parser.Push("a</think>");
  EXPECT_FALSE(parser.in_reasoning());
}

OutputParserOptions HarmonyOptions() { return Auto(ToolFormat::kHarmony, ReasoningFormat::kHarmony); }

ParsedOutput Harmony(std::string_view text) { return Parse(HarmonyOptions(), text); }

constexpr std::string_view kAnalysis = "<|channel|>analysis<|message|>é<|end|><|start|>assistant";

TEST(Harmony, ChannelsKeepTheirWhitespace) {
  EXPECT_EQ(Harmony(absl::StrCat(kAnalysis, "<|channel|>final<|message|> é <|x|>\n<|return|>")),
            Reply("é", " é <|x|>\n"));
}

TEST(Harmony, MessagesOnOneChannelAreJoinedByALineBreak) {
  EXPECT_EQ(Harmony(absl::StrCat(kAnalysis, kAnalysis, "<|channel|>commentary<|message|>First.<|end|>\n",
                                 "<|start|>assistant<|channel|>final<|message|>Then.")),
            Reply("é\né", "First.\nThen."));
}

TEST(Harmony, TheRecipientComesBeforeOrAfterTheChannel) {
  const std::string arguments = R"({"s": "é<|call|><|end|>"})";
  for (const std::string_view header : {
           "<|channel|>commentary to=functions.f <|constrain|>json",
           "<|channel|>commentary to=functions.f<|constrain|>json",
           " to=functions.f<|channel|>commentary json",
           " to=functions.f<|channel|>commentary <|constrain|> json",
           "<|channel|>analysis to=functions.f code",
           "<|channel|>commentary to=f<|channel|>commentary",
       }) {
    EXPECT_EQ(Harmony(absl::StrCat(header, "<|message|>", arguments)), Calls({{"f", arguments}}));
    EXPECT_EQ(Harmony(absl::StrCat(kAnalysis, header, "<|message|>", arguments, "<|call|>")),
              (ParsedOutput{.reasoning = "é", .calls = {{"f", arguments}}}));
  }
}

TEST(Harmony, ReadsSeveralCallsWhateverTheirBodies) {
  const std::string_view call = "<|start|>assistant to=functions.g<|channel|>commentary<|message|>";
  EXPECT_EQ(
      Harmony(absl::StrCat(call, "<|call|>", call, "é!<|end|>", call, "{\"n\": 1", call, "{}\n<|call|>")),
      Calls({{"g", "{}"}, {"g", "é!"}, {"g", "{\"n\": 1"}, {"g", "{}"}}));
}

TEST(Harmony, AMessageToABuiltInToolKeepsItsHeader) {
  const std::string_view text = "<|channel|>analysis to=browser.search<|message|>é";
  EXPECT_EQ(Harmony(text), Reply(text, ""));
}

TEST(Harmony, TextOutsideMessagesIsContent) {
  for (const std::string_view text : {" Just é.", "to=é is no header", "<|channel|>final é and more",
                                      "<|channel|>commentary to=functions.f"}) {
    EXPECT_EQ(Harmony(text), Content(text));
  }
}

TEST(Harmony, AHeaderThatIsCutOffShowsNothing) {
  EXPECT_EQ(Harmony("<|channel|>"), Content(""));
  EXPECT_EQ(Harmony(kAnalysis), Reply("é", ""));
  EXPECT_EQ(Harmony(absl::StrCat(kAnalysis, "<|channel|>final")), Reply("é", ""));
}

TEST(Harmony, ThePromptMayHaveStartedAMessage) {
  OutputParserOptions options = HarmonyOptions();
  options.reasoning_start = ReasoningStart::kInside;
  EXPECT_EQ(Parse(options, " é<|end|><|start|>assistant<|channel|>final<|message|>b"), Reply(" é", "b"));
  options.reasoning_start = ReasoningStart::kAfter;
  EXPECT_EQ(Parse(options, " to=é<|return|>"), Content(" to=é"));
}

}  // namespace
}  // namespace baton
