#include "services/router/generation/sink.h"

#include <iterator>
#include <utility>

namespace baton::router {

using Kind = OutputEvent::Kind;

void AppendEvent(OutputEvent event, std::vector<OutputEvent>& events) {
  // Between two calls' arguments there is always a start.
  if (!events.empty() && events.back().kind == event.kind && event.kind != Kind::kCall) {
    events.back().text += event.text;
  } else {
    events.push_back(std::move(event));
  }
}

void Merge(ChoiceDelta delta, ChoiceDelta& whole) {
  if (delta.prompt != nullptr) {
    whole = std::move(delta);
    return;
  }
  whole.text += delta.text;
  whole.tokens.insert(whole.tokens.end(), std::make_move_iterator(delta.tokens.begin()),
                      std::make_move_iterator(delta.tokens.end()));
  whole.finish_reason = delta.finish_reason;
  whole.stop_reason = std::move(delta.stop_reason);
  for (OutputEvent& event : delta.events) AppendEvent(std::move(event), whole.events);
  whole.reasoning_tokens += delta.reasoning_tokens;
  whole.has_called = delta.has_called;
}

std::vector<CallDelta> CallsOf(const ChoiceDelta& delta) {
  std::vector<CallDelta> calls;
  for (const OutputEvent& event : delta.events) {
    if (event.kind == Kind::kCall) calls.push_back({.index = event.call, .start = &event});
    if (event.kind != Kind::kArguments) continue;
    if (calls.empty()) calls.push_back({.index = event.call});
    calls.back().arguments = event.text;
  }
  return calls;
}

std::string ReasoningOf(const ChoiceDelta& delta) {
  std::string reasoning;
  for (const OutputEvent& event : delta.events) {
    if (event.kind == Kind::kReasoning) reasoning += event.text;
  }
  return reasoning;
}

const char* FinishName(const ChoiceDelta& delta) {
  if (delta.finish_reason != FinishReason::kStop) return "length";
  return delta.has_called ? "tool_calls" : "stop";
}

}  // namespace baton::router
