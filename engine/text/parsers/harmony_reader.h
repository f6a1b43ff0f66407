// Reads gpt-oss's Harmony format, where the output is a series of messages, each on a channel:
//   <|channel|>analysis<|message|>reasoning<|end|>
//   <|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>{...}<|call|>
//   <|start|>assistant<|channel|>final<|message|>content<|return|>
#pragma once

#include <optional>
#include <string_view>

#include "engine/text/parsers/formats.h"
#include "engine/text/parsers/json_text.h"
#include "engine/text/parsers/reader.h"
#include "engine/text/parsers/tool_set.h"

namespace baton::parsers {

class HarmonyReader final : public Reader {
 public:
  struct Options {
    ReasoningStart start;
    ToolSet tools;
    bool parses_calls;
    // Whether to be done where the answer starts, and leave it to the reader of a forced call.
    bool leaves_answer;
  };

  explicit HarmonyReader(Options options);

 private:
  enum class State { kHeader, kReasoning, kContent, kStartOfArguments, kJsonArguments, kRawArguments };

  Progress Step(Input& input, EventWriter& out) override;
  Progress ReadHeader(Input& input, EventWriter& out);
  Progress ReadStartOfArguments(Input& input, EventWriter& out);
  Progress ReadText(Input& input, EventWriter& out);
  std::string_view FunctionOf(std::string_view recipient) const;
  void Write(std::string_view text, EventWriter& out) const;

  Options options_;
  State state_;
  bool after_message_ = false;
  std::optional<JsonArguments> arguments_;
};

}  // namespace baton::parsers
