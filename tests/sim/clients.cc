#include "tests/sim/clients.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tests/support/fake/fake_model.h"

namespace baton::sim {

RequestId Clients::NewRequest() {
  Call call = {.request = RandomRequest()};
  for (const Choice& choice : call.request.choices) {
    call.answers.push_back({FakeModel::Answer(call.request, choice.index, generated_differs_)});
  }
  calls_.push_back(std::move(call));
  return RequestId{calls_.size() - 1};
}

// Prompts come from a few families, and some continue an earlier reply, so that the prefix caches are hit.
Request Clients::RandomRequest() {
  const int prompt_tokens = world_.Between(1, max_model_len_ * 3 / 4);
  const int max_tokens = world_.Between(1, max_model_len_ - prompt_tokens);
  const int family = world_.Between(0, 5);
  Request request =
      MakeRequest(prompt_tokens, max_tokens, family, world_.OneIn(4) ? world_.Between(2, 4) : 1);
  if (!calls_.empty() && world_.OneIn(5)) {
    const Call& earlier = world_.Pick(calls_);
    request.prompt = earlier.request.prompt;
    for (const SampledToken& sampled : earlier.answers.front().tokens)
      request.prompt.push_back(sampled.token);
    request.prompt.resize(prompt_tokens);
  }
  request.priority = world_.Between(0, 2);

  SamplingParams& params = request.sampling;
  params.seed = world_.Between(0, 2);
  if (world_.OneIn(2)) params.stop_token_ids = {world_.Between(0, 9), world_.Between(10, 19)};
  if (world_.OneIn(3)) params.min_tokens = world_.Between(0, max_tokens);
  if (world_.OneIn(4)) params.repetition_penalty = 1.25;
  if (world_.OneIn(4)) params.frequency_penalty = 0.5;
  if (world_.OneIn(4)) params.logit_bias = {{world_.Between(0, 19), 3.0F}};
  if (world_.OneIn(5)) params.prompt_logprobs = 0;
  return request;
}

std::vector<RequestId> Clients::OpenRequests() const {
  std::vector<RequestId> ids;
  for (size_t id = 0; id < calls_.size(); ++id) {
    if (calls_[id].open) ids.push_back(RequestId{id});
  }
  return ids;
}

void Clients::CloseChoice(RequestId id, int choice) {
  Call& call = CallOf(id);
  call.answers.at(choice).open = false;
  if (std::ranges::none_of(call.answers, &Answer::open)) call.open = false;
}

void Clients::OnOutput(const RequestOutput& output) {
  const RequestId id = output.id;
  Call& call = CallOf(id);
  Require(call.open, id, "got an output after its end");
  if (output.prompt) {
    Require(!std::exchange(call.prompt_reported, true), id, "got two prompt reports");
    Require(output.prompt->logprobs == FakeModel::PromptLogprobs(call.request), id,
            "got wrong prompt logprobs");
  }
  Require(call.prompt_reported || output.choices.empty(), id, "got a token before its prompt report");
  for (const ChoiceOutput& choice : output.choices) OnChoice(id, choice);

  const bool complete = std::ranges::none_of(call.answers, &Answer::open);
  Require(output.finished == (complete || !output.error.ok()), id, "did not finish with its last choice");
  if (output.finished) call.open = false;
  if (complete) world_.Count("client", "answered");
}

void Clients::OnChoice(RequestId id, const ChoiceOutput& output) {
  Call& call = CallOf(id);
  Answer& answer = call.answers.at(output.index);
  Require(answer.open, id, "got a token of a choice that had ended");
  for (const SampledToken& sampled : output.tokens) {
    world_.Trace("client", "gets request, token", static_cast<uint64_t>(id), sampled.token);
    Require(answer.received < answer.tokens.size() && sampled == answer.tokens[answer.received], id,
            "got a wrong token");
    ++answer.received;
  }
  answer.open = answer.received < answer.tokens.size();

  std::optional<FinishReason> reason;
  if (!answer.open) {
    const bool stopped =
        std::ranges::count(call.request.sampling.stop_token_ids, answer.tokens.back().token) > 0;
    reason = stopped ? FinishReason::kStop : FinishReason::kLength;
  }
  Require(output.finish_reason == reason, id, "got a wrong finish reason");
}

void Clients::Require(bool holds, RequestId id, std::string_view complaint) {
  if (!holds) world_.Violate(absl::StrCat("request ", static_cast<uint64_t>(id), " ", complaint));
}

}  // namespace baton::sim
