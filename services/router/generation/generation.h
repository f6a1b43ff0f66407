// One client's request, from its workers' outputs to its sink.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "engine/core/request.h"
#include "services/router/dispatch/dispatcher.h"
#include "services/router/generation/choice_parser.h"
#include "services/router/generation/choice_text.h"
#include "services/router/generation/outcome.h"
#include "services/router/generation/plan.h"
#include "services/router/generation/router_metrics.h"
#include "services/router/generation/served_model.h"
#include "services/router/generation/sink.h"

namespace baton::router {

// Has no threads or clock. Counts itself in the metrics, however it ends.
class Generation {
 public:
  // Called once, however the generation ends, when its sink has been told.
  using EndCallback = absl::AnyInvocable<void(Outcome)>;

  // `model` and `metrics` must outlive this. Latencies are measured from `arrival`.
  Generation(GenerationPlan plan, const ServedModel& model, std::shared_ptr<GenerationSink> sink,
             RouterMetrics& metrics, absl::Time arrival, EndCallback on_end = nullptr);
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;

  int num_prompts() const { return static_cast<int>(prompts_.size()); }
  // Until it is taken.
  const Request& request(int prompt_index) const { return plan_.requests[prompt_index]; }
  // For the dispatcher. Once per prompt.
  Request TakeRequest(int prompt_index);

  // Takes news of one prompt, and returns those of its choices that a stop string has just ended: the worker
  // cannot know, and should be told.
  std::vector<int> OnDelivery(int prompt_index, Effects::Delivery delivery, absl::Time now);
  void Fail(const absl::Status& error);
  // The client has gone.
  void Abandon();

  // Once this is true, no other method may be called.
  bool ended() const { return ended_; }

 private:
  struct ChoiceState {
    ChoiceText text;
    std::optional<ChoiceParser> parser;
    std::optional<absl::Time> last_token_time;
    bool finished = false;
  };
  struct PromptState {
    std::shared_ptr<PromptTokens> tokens;
    std::vector<ChoiceState> choices;
    int unfinished_choices = 0;
    RequestTimes times;
    int migrations = 0;
  };

  void OnPromptReport(PromptState& prompt, PromptReport report, absl::Time now);
  void UpdateTrace(const Effects::Delivery& delivery);
  void TimeHandoff(const RequestOutput& output, absl::Time now);
  void CountWork(PromptState& prompt, const Effects::Delivery& delivery);
  ChoiceDelta Advance(int prompt_index, ChoiceOutput output, absl::Time now);
  void FinishChoice(PromptState& prompt, ChoiceState& choice, FinishReason reason, absl::Time now);
  void End(absl::StatusCode code);
  void Report(absl::Status status);

  GenerationPlan plan_;
  std::shared_ptr<GenerationSink> sink_;
  RouterMetrics& metrics_;
  EndCallback on_end_;
  std::vector<PromptState> prompts_;
  int unfinished_choices_ = 0;
  Progress progress_;
  Outcome outcome_;  // What `progress_` does not hold, until the end.
  bool ended_ = false;
};

}  // namespace baton::router
