#include "services/router/generation/plan.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>
#include <variant>

#include "absl/random/random.h"
#include "base/numbers.h"
#include "base/status.h"
#include "services/router/generation/output_plan.h"

namespace baton::router {
namespace {

// As in vLLM. Logits divided by less would overflow.
constexpr float kLowestTemperature = 1e-5F;
// As in vLLM, a seed of -1 is no seed.
constexpr uint64_t kNoSeed = std::numeric_limits<uint64_t>::max();

absl::Status CheckChoices(const GenerationRequest& request) {
  if (request.n < 1 || request.n > kMaxChoices) {
    return InvalidArgument("n is ", request.n, " but must be from 1 to ", kMaxChoices);
  }
  if (std::ssize(request.prompts) * request.n > kMaxChoicesPerRequest) {
    return InvalidArgument("prompt lists ", WithCommas(std::ssize(request.prompts)), " prompts and n is ",
                           request.n, " but a request may have ", WithCommas(kMaxChoicesPerRequest),
                           " choices in all; split it");
  }
  return absl::OkStatus();
}

absl::Status CheckStopStrings(const std::vector<std::string>& stop, const ServedModel& model) {
  int64_t bytes = 0;
  for (const std::string& text : stop) bytes += std::ssize(text);
  if (std::ssize(stop) > kMaxStopStrings || bytes > kMaxStopBytes) {
    return InvalidArgument("stop has ", WithCommas(std::ssize(stop)), " strings of ", WithCommas(bytes),
                           " bytes in all but the limits are ", kMaxStopStrings, " strings and ",
                           WithCommas(kMaxStopBytes), " bytes");
  }
  return bytes == 0 ? absl::OkStatus() : model.RequireTokenizer("stop").status();
}

// What ValidateRequest cannot see.
absl::Status CheckRequest(const GenerationRequest& request, const ServedModel& model) {
  ABSL_RETURN_IF_ERROR(CheckChoices(request));
  if (std::ssize(request.cache_salt) > kMaxCacheSaltBytes) {
    return InvalidArgument("cache_salt has ", WithCommas(std::ssize(request.cache_salt)),
                           " bytes but the limit is ", WithCommas(kMaxCacheSaltBytes));
  }
  if (request.echo && std::holds_alternative<Conversation>(request.prompts.front())) {
    return InvalidArgument("echo is not supported with messages");
  }
  return CheckStopStrings(request.text.stop, model);
}

std::vector<TokenId> Distinct(std::vector<TokenId> tokens) {
  std::ranges::sort(tokens);
  tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
  return tokens;
}

// All but the seed and max_tokens, which differ from prompt to prompt.
SamplingParams ApplyDefaults(const GenerationRequest& request, const GenerationConfig& defaults) {
  SamplingParams params{
      .temperature = request.temperature.value_or(defaults.temperature.value_or(1)),
      .top_k = request.top_k.value_or(defaults.top_k.value_or(0)),
      .top_p = request.top_p.value_or(defaults.top_p.value_or(1)),
      .min_p = request.min_p.value_or(defaults.min_p.value_or(0)),
      .repetition_penalty = request.repetition_penalty.value_or(defaults.repetition_penalty.value_or(1)),
      .frequency_penalty = request.frequency_penalty,
      .presence_penalty = request.presence_penalty,
      .logit_bias = {request.logit_bias.begin(), request.logit_bias.end()},
      .min_tokens = request.min_tokens,
      .stop_token_ids = request.text.stop_token_ids,
      .logprobs = request.logprobs,
      .prompt_logprobs = request.prompt_logprobs};
  if (params.top_k == -1) params.top_k = 0;
  if (params.temperature > 0 && params.temperature < kLowestTemperature) params.temperature = 0;
  if (!request.ignore_eos) {
    params.stop_token_ids.insert(params.stop_token_ids.end(), defaults.eos_token_ids.begin(),
                                 defaults.eos_token_ids.end());
  }
  params.stop_token_ids = Distinct(std::move(params.stop_token_ids));
  return params;
}

int MaxTokens(const GenerationRequest& request, const GenerationConfig& defaults, int64_t room) {
  if (request.max_tokens) return *request.max_tokens;
  const int wanted =
      request.default_max_tokens.value_or(defaults.max_new_tokens.value_or(std::numeric_limits<int>::max()));
  return static_cast<int>(std::clamp<int64_t>(room, 1, wanted));
}

uint64_t Seed(const GenerationRequest& request) {
  thread_local absl::BitGen random;
  const uint64_t seed = request.seed.value_or(kNoSeed);
  return seed == kNoSeed ? absl::Uniform<uint64_t>(random) : seed;
}

std::string Echo(const Prompt& prompt, const std::vector<TokenId>& tokens, const ServedModel& model) {
  if (const auto* text = std::get_if<std::string>(&prompt)) return *text;
  return model.tokenizer ? model.tokenizer->Decode(tokens, /*skip_special_tokens=*/false) : "";
}

absl::Status AddPrompt(const Prompt& prompt, const GenerationRequest& request, const ServedModel& model,
                       const RequestLimits& limits, GenerationPlan& plan) {
  Request planned{.sampling = ApplyDefaults(request, model.defaults),
                  .priority = request.priority,
                  .cache_salt = request.cache_salt};
  ABSL_ASSIGN_OR_RETURN(planned.prompt,
                        model.Encode(prompt, request.add_special_tokens, limits.max_model_len));
  const int64_t room = limits.max_model_len - std::ssize(planned.prompt);
  planned.sampling.max_tokens = plan.score_only ? 1 : MaxTokens(request, model.defaults, room);
  planned.sampling.seed = Seed(request);
  for (int index = 0; index < request.n; ++index) planned.choices.push_back({.index = index});
  ABSL_RETURN_IF_ERROR(ValidateRequest(planned, limits));

  plan.echoes.push_back(request.echo ? Echo(prompt, planned.prompt, model) : "");
  plan.requests.push_back(std::move(planned));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<GenerationPlan> PlanGeneration(const GenerationRequest& request, const ServedModel& model,
                                              const RequestLimits& limits) {
  ABSL_RETURN_IF_ERROR(CheckRequest(request, model));
  GenerationPlan plan{.text = request.text, .score_only = request.echo && request.max_tokens == 0};
  if (!request.ignore_eos) {
    std::erase_if(plan.text.stop_token_ids,
                  [&](TokenId token) { return std::ranges::count(model.defaults.eos_token_ids, token) > 0; });
  }
  for (const Prompt& prompt : request.prompts) {
    absl::Status status = AddPrompt(prompt, request, model, limits, plan);
    if (status.ok()) continue;
    if (request.prompts.size() == 1) return status;
    return WithContext(status, absl::StrCat("prompt[", plan.requests.size(), "]"));
  }
  ABSL_RETURN_IF_ERROR(PlanOutput(request, model, plan));
  // They all have the same constraint.
  const Request& first = plan.requests.front();
  if (first.constraint != nullptr) {
    ABSL_RETURN_IF_ERROR(ValidateRequest(first, limits));
  }
  return plan;
}

}  // namespace baton::router
