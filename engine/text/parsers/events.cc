#include "engine/text/parsers/events.h"

namespace baton {

void ParsedOutput::Merge(std::span<const OutputEvent> events) {
  for (const OutputEvent& event : events) {
    switch (event.kind) {
      case OutputEvent::Kind::kReasoning:
        reasoning += event.text;
        break;
      case OutputEvent::Kind::kContent:
        content += event.text;
        break;
      case OutputEvent::Kind::kCall:
        calls.push_back({.name = event.text, .arguments = "", .id = event.id});
        break;
      case OutputEvent::Kind::kArguments:
        calls.at(event.call).arguments += event.text;
        break;
    }
  }
}

}  // namespace baton
