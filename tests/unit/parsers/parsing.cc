#include "tests/unit/parsers/parsing.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <random>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "engine/text/utf8.h"

namespace baton {
namespace {

using Kind = OutputEvent::Kind;

constexpr std::string_view kTools = R"([
  {"type": "function", "function": {"name": "f", "parameters": {"type": "object", "properties": {
    "s": {"type": "string"}, "n": {"type": "integer"}, "b": {"type": "boolean"}, "l": {"type": "array"},
    "o": {"type": "object"}, "maybe": {"type": ["string", "null"]}, "any": {}}}}},
  {"type": "function", "function": {"name": "g"}}])";

size_t CountSentinels(std::string_view text) {
  return std::vector<std::string_view>(absl::StrSplit(text, "é")).size() - 1;
}

std::vector<std::string_view> RandomPieces(std::string_view text, std::mt19937& random) {
  std::vector<std::string_view> pieces;
  for (; !text.empty(); text.remove_prefix(pieces.back().size()))
    pieces.push_back(text.substr(0, random() % 12));
  return pieces;
}

// What the contract says of the event, after one of kind `last` and `calls` calls.
bool Fits(const OutputEvent& event, Kind last, int calls) {
  if (event.text.empty() || RepairUtf8(event.text) != event.text) return false;
  if (event.kind == Kind::kArguments) {
    return event.call == calls - 1 && (last == Kind::kCall || last == Kind::kArguments);
  }
  return last != Kind::kCall && (event.kind != Kind::kCall || event.call == calls);
}

}  // namespace

void PrintTo(const ParsedOutput& output, std::ostream* out) {
  *out << "reasoning «" << output.reasoning << "» content «" << output.content << "»";
  for (const ParsedOutput::Call& call : output.calls) {
    *out << " call «" << call.name << "» «" << call.arguments << "» «" << call.id << "»";
  }
}

OutputParserOptions Auto(ToolFormat tools, ReasoningFormat reasoning) {
  static const ToolSet tool_set = ToolSet::FromJson(ParseJson(kTools).value()).value();
  return {.format = {tools, reasoning}, .tools = tool_set, .tool_choice = ToolChoice::kAuto};
}

ParsedOutput ParsePieces(const OutputParserOptions& options, std::span<const std::string_view> pieces) {
  OutputParser parser(options);
  ParsedOutput output;
  Kind last = Kind::kContent;
  for (size_t i = 0; i <= pieces.size(); ++i) {
    for (const OutputEvent& event : i < pieces.size() ? parser.Push(pieces[i]) : parser.Finish()) {
      EXPECT_TRUE(Fits(event, last, output.calls.size())) << event.text;
      output.Merge({&event, 1});
      last = event.kind;
    }
  }
  EXPECT_NE(last, Kind::kCall);
  EXPECT_EQ(parser.call_count(), std::ssize(output.calls));
  return output;
}

ParsedOutput ParseInSteps(const OutputParserOptions& options, std::string_view text, size_t step_bytes) {
  std::vector<std::string_view> pieces;
  for (size_t i = 0; i < text.size(); i += step_bytes) pieces.push_back(text.substr(i, step_bytes));
  return ParsePieces(options, pieces);
}

ParsedOutput SoFar(const OutputParserOptions& options, std::string_view text) {
  OutputParser parser(options);
  ParsedOutput output;
  for (const char& byte : text) output.Merge(parser.Push({&byte, 1}));
  return output;
}

ParsedOutput Parse(const OutputParserOptions& options, std::string_view text) {
  const ParsedOutput plain = ParsePieces(options, {&text, 1});
  std::mt19937 random(text.size());
  for (size_t cut = 0; cut <= text.size() && !testing::Test::HasFailure(); ++cut) {
    const std::string_view start = text.substr(0, cut);
    EXPECT_EQ(ParsePieces(options, std::vector{start, text.substr(cut)}), plain) << "cut after " << start;
    EXPECT_EQ(ParsePieces(options, RandomPieces(text, random)), plain) << text;

    const ParsedOutput truncated = ParsePieces(options, {&start, 1});
    EXPECT_EQ(ParseInSteps(options, start, 1), truncated) << start;
    std::string kept = absl::StrCat(truncated.reasoning, truncated.content);
    for (const ParsedOutput::Call& call : truncated.calls) absl::StrAppend(&kept, call.name, call.arguments);
    EXPECT_EQ(CountSentinels(kept), CountSentinels(start)) << start;
  }
  return plain;
}

}  // namespace baton
