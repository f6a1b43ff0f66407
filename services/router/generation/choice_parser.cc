#include "services/router/generation/choice_parser.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace baton::router {

// Token by token, so that the count of reasoning tokens does not depend on how they were grouped.
ChoiceDelta ChoiceParser::Advance(ChoiceText& text, ChoiceOutput output) {
  ChoiceDelta delta;
  size_t next = 0;
  do {
    ChoiceOutput one;
    if (next < output.tokens.size()) one.tokens.push_back(std::move(output.tokens[next++]));
    if (next == output.tokens.size()) one.finish_reason = output.finish_reason;
    ChoiceDelta piece = text.Advance(std::move(one));

    const bool was_reasoning = parser_.in_reasoning();
    Add(parser_.Push(piece.text), delta);
    if (was_reasoning || parser_.in_reasoning())
      delta.reasoning_tokens += static_cast<int>(piece.tokens.size());
    for (SampledToken& token : piece.tokens) delta.tokens.push_back(std::move(token));
    delta.finish_reason = piece.finish_reason;
    delta.stop_reason = std::move(piece.stop_reason);
  } while (next < output.tokens.size() && !delta.finish_reason);

  if (delta.finish_reason) Add(parser_.Finish(), delta);
  delta.has_called = parser_.call_count() > 0;
  return delta;
}

void ChoiceParser::Add(std::vector<OutputEvent> events, ChoiceDelta& delta) const {
  for (OutputEvent& event : events) {
    if (event.kind == OutputEvent::Kind::kReasoning && !plan_->include_reasoning) continue;
    if (event.kind == OutputEvent::Kind::kContent) delta.text += event.text;
    if (event.kind == OutputEvent::Kind::kCall && event.id.empty()) {
      event.id = MakeCallId(plan_->options.format.tools,
                            absl::StrCat(plan_->call_id_key, " ", choice_index_, " ", event.call));
    }
    AppendEvent(std::move(event), delta.events);
  }
}

}  // namespace baton::router
