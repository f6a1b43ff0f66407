// Separates one choice's reasoning and tool calls from its text, as its tokens come.
#pragma once

#include <string>
#include <vector>

#include "engine/core/request.h"
#include "engine/text/parsers/output_parser.h"
#include "services/router/generation/choice_text.h"
#include "services/router/generation/sink.h"

namespace baton::router {

struct ParsingPlan {
  OutputParserOptions options;
  bool include_reasoning = true;
  // Calls' ids follow from this, so that they too are the same for the same request.
  std::string call_id_key;
};

class ChoiceParser {
 public:
  // `plan` must outlive this.
  ChoiceParser(const ParsingPlan& plan, int choice_index)
      : plan_(&plan), choice_index_(choice_index), parser_(plan.options) {}

  // As `text.Advance`, but the delta has events, and its text is only their content.
  ChoiceDelta Advance(ChoiceText& text, ChoiceOutput output);

 private:
  void Add(std::vector<OutputEvent> events, ChoiceDelta& delta) const;

  const ParsingPlan* plan_;
  int choice_index_;
  OutputParser parser_;
};

}  // namespace baton::router
