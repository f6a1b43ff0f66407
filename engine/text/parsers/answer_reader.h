// Reads what follows the reasoning: content, and the calls in it.
#pragma once

#include <memory>
#include <utility>

#include "engine/text/parsers/call_syntax.h"
#include "engine/text/parsers/reader.h"

namespace baton::parsers {

// Never done: the answer runs to the end of the output.
class AnswerReader final : public Reader {
 public:
  // With no syntax, everything is content.
  AnswerReader(const CallSyntax* syntax, CallContext context)
      : syntax_(syntax), context_(std::move(context)) {}

 private:
  enum class State { kContent, kArguments, kTail, kInList };

  Progress Step(Input& input, EventWriter& out) override;
  Progress ReadContent(Input& input, EventWriter& out);
  Progress ReadTail(Input& input);
  Progress ReadNextHead(Input& input, EventWriter& out);
  void StartCall(CallHead head, EventWriter& out);

  const CallSyntax* syntax_;
  CallContext context_;
  State state_ = State::kContent;
  CallHead head_;
  std::unique_ptr<Reader> arguments_;
};

}  // namespace baton::parsers
