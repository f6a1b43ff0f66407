// Separates one choice's streamed text into reasoning, content and tool calls.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/parsers/events.h"
#include "engine/text/parsers/formats.h"
#include "engine/text/parsers/tool_set.h"

namespace baton {

enum class ToolChoice {
  kNone,      // Calls stay in the content as the model wrote them. Also for a request without tools.
  kAuto,      // Calls are in the model's own format.
  kRequired,  // The answer follows ToolSet::RequiredSchema, whatever the format.
  kNamed,     // The answer follows ToolSet::NamedSchema, whatever the format.
};

struct OutputParserOptions {
  OutputFormat format = {};
  ReasoningStart reasoning_start = ReasoningStart::kBefore;  // From ReasoningStartAfter.
  ToolSet tools = {};
  ToolChoice tool_choice = ToolChoice::kNone;
  std::string function_name = {};  // For kNamed.
  bool parallel_calls = true;      // If false, calls after the first are dropped.
};

// The merged events do not depend on how the text was cut, even inside a character. No output is an error:
// text that turns out to be no call is content. Time is linear in the text. With no format and no forced
// call, valid text comes out as content unchanged and at once.
class OutputParser {
 public:
  explicit OutputParser(const OutputParserOptions& options);
  OutputParser(OutputParser&&) noexcept;
  OutputParser& operator=(OutputParser&&) noexcept;
  ~OutputParser();

  // `text` must spell out the format's MarkerTokens. Returns the events that it settles, often none.
  std::vector<OutputEvent> Push(std::string_view text);

  // Ends the output, and returns what was held back. Nothing may be pushed afterwards.
  std::vector<OutputEvent> Finish();

  // How many kCall events there have been. If any, a finish reason of "stop" becomes "tool_calls".
  int call_count() const;

  // Whether the latest text was inside a reasoning block, for counting reasoning tokens.
  bool in_reasoning() const;

 private:
  struct Stages;

  std::unique_ptr<Stages> stages_;
};

}  // namespace baton
