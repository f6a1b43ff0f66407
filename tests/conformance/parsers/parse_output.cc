// Runs the output parsers for the Python tests. Each line of standard input is a JSON object, and gets one
// line back. {"tools", "parallel"} gives {"required_schema"}. {"template"} gives the parsers that are
// detected, and with "tools", "prompt" and "output" also the reply, and whether a cut at any byte gives the
// same.
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>

#include "base/json.h"
#include "engine/text/parsers/output_parser.h"

namespace baton {
namespace {

ParsedOutput Parse(const OutputParserOptions& options, std::string_view text, size_t cut) {
  OutputParser parser(options);
  ParsedOutput output;
  output.Merge(parser.Push(text.substr(0, cut)));
  output.Merge(parser.Push(text.substr(cut)));
  output.Merge(parser.Finish());
  return output;
}

Json Answer(const Json& request) {
  const ToolSet tools = ToolSet::FromJson(request.value("tools", Json())).value();
  if (request.contains("parallel")) {
    return {{"required_schema", tools.RequiredSchema(request.at("parallel")).value()}};
  }
  const OutputFormat format =
      DetectOutputFormat(request.value("template", ""), "", [](std::string_view) { return false; });
  const OutputParserOptions options{
      .format = format,
      .reasoning_start = ReasoningStartAfter(format, request.value("prompt", "")),
      .tools = tools,
      .tool_choice = ToolChoice::kAuto};
  const std::string text = request.value("output", "");
  const ParsedOutput output = Parse(options, text, 0);
  bool cuts_agree = true;
  for (size_t cut = 1; cut <= text.size(); ++cut) cuts_agree &= Parse(options, text, cut) == output;
  Json calls = Json::array();
  for (const auto& [name, arguments, id] : output.calls) {
    calls.push_back({{"name", name}, {"arguments", arguments}, {"id", id}});
  }
  return {{"tool_parser", Name(format.tools)},
          {"reasoning_parser", Name(format.reasoning)},
          {"reasoning", output.reasoning},
          {"content", output.content},
          {"calls", calls},
          {"cuts_agree", cuts_agree}};
}

}  // namespace
}  // namespace baton

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << baton::Answer(baton::ParseJson(line).value()).dump() << '\n' << std::flush;
  }
}
