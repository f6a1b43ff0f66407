#include "services/router/generation/generation.h"

#include <algorithm>
#include <utility>

namespace baton::router {

Generation::Generation(GenerationPlan plan, const ServedModel& model, std::shared_ptr<GenerationSink> sink,
                       RouterMetrics& metrics, absl::Time arrival)
    : plan_(std::move(plan)), sink_(std::move(sink)), metrics_(metrics) {
  for (const Request& request : plan_.requests) {
    const ChoiceState fresh{
        .text = {model.tokenizer, request.prompt, plan_.text, request.sampling.min_tokens}};
    const auto n = static_cast<int>(request.choices.size());
    prompts_.push_back({.tokens = std::make_shared<PromptTokens>(PromptTokens{.ids = request.prompt}),
                        .choices = std::vector(n, fresh),
                        .unfinished_choices = n,
                        .times = {.arrival = arrival}});
    unfinished_choices_ += n;
    progress_.usage.prompt_tokens += static_cast<int>(request.prompt.size());
  }
}

Request Generation::TakeRequest(int prompt_index) { return std::move(plan_.requests[prompt_index]); }

std::vector<int> Generation::OnDelivery(int prompt_index, Effects::Delivery delivery, absl::Time now) {
  RequestOutput& output = delivery.output;
  if (!output.error.ok()) {
    Fail(output.error);
    return {};
  }
  PromptState& prompt = prompts_[prompt_index];
  if (prompt_index == 0) UpdateTrace(delivery);
  if (output.prompt) OnPromptReport(prompt, *std::move(output.prompt), now);

  std::vector<int> stopped;
  for (ChoiceOutput& news : output.choices) {
    const int choice_index = news.index;
    const bool worker_finished = news.finish_reason.has_value();
    if (prompt.choices[choice_index].finished) continue;
    ChoiceDelta delta = Advance(prompt_index, std::move(news), now);
    if (delta.finish_reason && !worker_finished) stopped.push_back(choice_index);
    progress_.finished = unfinished_choices_ == 0;
    if (progress_.finished) End(absl::StatusCode::kOk);
    sink_->OnDelta(std::move(delta), progress_);
  }
  return stopped;
}

void Generation::Fail(const absl::Status& error) {
  End(error.code());
  sink_->OnError(error);
}

void Generation::Abandon() {
  metrics_.CountAbortedChoices(unfinished_choices_);
  End(absl::StatusCode::kCancelled);
}

void Generation::OnPromptReport(PromptState& prompt, PromptReport report, absl::Time now) {
  prompt.tokens->logprobs = std::move(report.logprobs);
  prompt.times.queued = absl::Seconds(report.queue_seconds);
  prompt.times.first_token = now;
  progress_.usage.cached_tokens += report.cached_tokens;
  metrics_.RecordFirstToken(prompt.times, static_cast<int>(prompt.tokens->ids.size()), report.cached_tokens);
}

void Generation::UpdateTrace(const Effects::Delivery& delivery) {
  Trace& trace = progress_.trace;
  const RequestOutput& output = delivery.output;
  if (delivery.placement) {
    trace.placement.decode_worker = delivery.placement->decode_worker;
    trace.placement.migrations = delivery.placement->migrations;
    if (!prompts_.front().times.first_token)
      trace.placement.prefill_worker = delivery.placement->prefill_worker;
  }
  if (output.prompt) {
    trace.cached_tokens = output.prompt->cached_tokens;
    if (!output.prompt->remote) trace.placement.prefill_worker.clear();
  }
  if (output.transfer && !trace.transfer) trace.transfer = output.transfer;
}

ChoiceDelta Generation::Advance(int prompt_index, ChoiceOutput output, absl::Time now) {
  PromptState& prompt = prompts_[prompt_index];
  ChoiceState& choice = prompt.choices[output.index];
  const int index = prompt_index * static_cast<int>(prompt.choices.size()) + output.index;
  if (plan_.score_only) output = {.finish_reason = FinishReason::kLength};

  ChoiceDelta delta = choice.text.Advance(std::move(output));
  delta.index = index;
  if (choice.last_token_time) {
    metrics_.RecordTokenGap(now - *choice.last_token_time);
  } else {
    delta.prompt = prompt.tokens;
    delta.text.insert(0, plan_.echoes[prompt_index]);
  }
  choice.last_token_time = now;
  progress_.usage.completion_tokens += static_cast<int>(delta.tokens.size());
  metrics_.CountGeneratedTokens(static_cast<int>(delta.tokens.size()));
  if (delta.finish_reason) FinishChoice(prompt, choice, *delta.finish_reason, now);
  return delta;
}

void Generation::FinishChoice(PromptState& prompt, ChoiceState& choice, FinishReason reason, absl::Time now) {
  choice.finished = true;
  --unfinished_choices_;
  metrics_.RecordChoice(reason, choice.text.num_tokens());
  if (--prompt.unfinished_choices > 0) return;
  int longest = 0;
  for (const ChoiceState& other : prompt.choices) longest = std::max(longest, other.text.num_tokens());
  metrics_.RecordPrompt(prompt.times, now, static_cast<int>(prompt.tokens->ids.size()), longest);
}

void Generation::End(absl::StatusCode code) {
  ended_ = true;
  metrics_.CountRequest(code);
}

}  // namespace baton::router
