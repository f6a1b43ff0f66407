// What a client is told, whichever protocol it came by.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "base/ids.h"
#include "engine/core/request.h"
#include "engine/text/parsers/events.h"
#include "services/router/dispatch/dispatcher.h"

namespace baton::router {

struct PromptTokens {
  std::vector<TokenId> ids;
  std::vector<Logprobs> logprobs;  // If asked for: entry i is of token i + 1.
};

// The client's own stop string or stop token, if that is what ended a choice.
using StopReason = std::variant<std::monostate, std::string, TokenId>;

// What one engine step adds to one choice.
struct ChoiceDelta {
  int index = 0;                               // Counted over all of the request's prompts.
  std::shared_ptr<const PromptTokens> prompt;  // In the choice's first delta only.
  std::string text;                            // Whole UTF-8 characters.
  std::vector<SampledToken> tokens;
  std::optional<FinishReason> finish_reason;
  StopReason stop_reason;

  // Only where a parser reads the output. `text` is then these events' content, and every call has an id.
  std::vector<OutputEvent> events;
  int reasoning_tokens = 0;
  bool has_called = false;  // In this delta or an earlier one.
};

// Joins an event to the last one if it continues that.
void AppendEvent(OutputEvent event, std::vector<OutputEvent>& events);
// Adds `delta` to the deltas of the same choice that came before it.
void Merge(ChoiceDelta delta, ChoiceDelta& whole);

// What a delta's events say of one call.
struct CallDelta {
  int index = 0;
  const OutputEvent* start = nullptr;  // Null if that was in an earlier delta.
  std::string_view arguments;
};

// These point into `delta`.
std::vector<CallDelta> CallsOf(const ChoiceDelta& delta);
std::string ReasoningOf(const ChoiceDelta& delta);
// "stop", "length" or "tool_calls", for a choice's last delta.
const char* FinishName(const ChoiceDelta& delta);

struct Usage {
  int prompt_tokens = 0;
  int completion_tokens = 0;
  int cached_tokens = 0;
  int reasoning_tokens = 0;  // Among the completion tokens.
};

// How the first prompt was served.
struct Trace {
  Placement placement;  // Names a prefill worker only if that computed the prompt.
  int cached_tokens = 0;
  std::optional<TransferReport> transfer;
};

// The whole request so far.
struct Progress {
  Usage usage;
  Trace trace;
  bool finished = false;
};

// Gets deltas until one is `finished` or an error comes, and nothing after a cancel. Called on the thread
// that all streams share, so it must not block.
class GenerationSink {
 public:
  virtual ~GenerationSink() = default;

  virtual void OnDelta(ChoiceDelta delta, const Progress& progress) = 0;
  virtual void OnError(const absl::Status& error) = 0;
};

inline const char* Name(FinishReason reason) { return reason == FinishReason::kStop ? "stop" : "length"; }

}  // namespace baton::router
