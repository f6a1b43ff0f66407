// Runs an OutputParser, and holds it to the promises that do not depend on the format.
#pragma once

#include <ostream>
#include <span>
#include <string>
#include <string_view>

#include "engine/text/parsers/output_parser.h"

namespace baton {

void PrintTo(const ParsedOutput& output, std::ostream* out);

// Offers the tools `f`, which has a parameter of each type, and `g`, which has none.
OutputParserOptions Auto(ToolFormat tools, ReasoningFormat reasoning = ReasoningFormat::kNone);

// The merged events, each of which is checked against the contract in events.h.
ParsedOutput ParsePieces(const OutputParserOptions& options, std::span<const std::string_view> pieces);
ParsedOutput ParseInSteps(const OutputParserOptions& options, std::string_view text, size_t step_bytes);

// What has come out after `text`, a byte at a time, while the output goes on.
ParsedOutput SoFar(const OutputParserOptions& options, std::string_view text);

// The plain reply. Fails the test unless a cut at any byte and random cuts give the same, and unless the text
// truncated at any length gives one reply however it is cut, with every "é" that was in it.
ParsedOutput Parse(const OutputParserOptions& options, std::string_view text);

inline ParsedOutput Content(std::string_view text) { return {.content = std::string(text)}; }
inline ParsedOutput Calls(std::vector<ParsedOutput::Call> calls) { return {.calls = std::move(calls)}; }

}  // namespace baton
