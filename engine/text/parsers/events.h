// What a parser finds in a model's output, piece by piece and merged.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace baton {

// Calls are numbered from 0, and one ends before the next starts or any other text comes. Strings are valid
// UTF-8, and `text` is never empty.
struct OutputEvent {
  enum class Kind {
    kReasoning,
    kContent,
    kCall,       // A call starts, and `text` is the function's name.
    kArguments,  // A piece of its JSON arguments. Every call has at least one.
  };

  Kind kind = Kind::kContent;
  std::string text = {};
  int call = 0;         // For kCall and kArguments.
  std::string id = {};  // For kCall, if the model wrote one before the arguments. Otherwise see MakeCallId.

  bool operator==(const OutputEvent&) const = default;
};

// The plain reply.
struct ParsedOutput {
  struct Call {
    std::string name;
    std::string arguments;  // As the model wrote them, so not valid JSON if it was cut off or went wrong.
    std::string id = {};

    bool operator==(const Call&) const = default;
  };

  void Merge(std::span<const OutputEvent> events);

  std::string reasoning = {};
  std::string content = {};
  std::vector<Call> calls = {};

  bool operator==(const ParsedOutput&) const = default;
};

}  // namespace baton
