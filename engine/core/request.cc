#include "engine/core/request.h"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <span>
#include <string_view>

#include "base/numbers.h"
#include "base/status.h"

namespace baton {
namespace {

absl::Status CheckToken(std::string_view field, TokenId token, int vocab_size) {
  if (token >= 0 && token < vocab_size) return absl::OkStatus();
  return InvalidArgument(field, " holds token id ", token,
                         ", which is out of range: this model's ids are 0 to ", WithCommas(vocab_size - 1));
}

absl::Status CheckTokens(std::string_view field, std::span<const TokenId> tokens, int vocab_size) {
  for (const TokenId token : tokens) ABSL_RETURN_IF_ERROR(CheckToken(field, token, vocab_size));
  return absl::OkStatus();
}

template <typename T>
absl::Status Require(bool holds, std::string_view field, T value, std::string_view rule) {
  return holds ? absl::OkStatus() : InvalidArgument(field, " is ", value, " but must be ", rule);
}

template <typename T>
absl::Status RequireBetween(std::string_view field, T value, T low, T high) {
  if (value >= low && value <= high) return absl::OkStatus();
  return Require(false, field, value, absl::StrCat("from ", low, " to ", high));
}

absl::Status ValidateSampling(const SamplingParams& params, int vocab_size) {
  ABSL_RETURN_IF_ERROR(Require(std::isfinite(params.temperature) && params.temperature >= 0, "temperature",
                               params.temperature, "0 or more"));
  ABSL_RETURN_IF_ERROR(
      Require(params.top_k >= 0, "top_k", params.top_k, "positive, or 0 or -1 for no limit"));
  ABSL_RETURN_IF_ERROR(
      Require(params.top_p > 0 && params.top_p <= 1, "top_p", params.top_p, "above 0 and at most 1"));
  ABSL_RETURN_IF_ERROR(RequireBetween("min_p", params.min_p, 0.0F, 1.0F));
  ABSL_RETURN_IF_ERROR(Require(std::isfinite(params.repetition_penalty) && params.repetition_penalty > 0,
                               "repetition_penalty", params.repetition_penalty, "above 0"));
  ABSL_RETURN_IF_ERROR(RequireBetween("frequency_penalty", params.frequency_penalty, -2.0F, 2.0F));
  ABSL_RETURN_IF_ERROR(RequireBetween("presence_penalty", params.presence_penalty, -2.0F, 2.0F));
  ABSL_RETURN_IF_ERROR(Require(params.max_tokens >= 1, "max_tokens", params.max_tokens, "at least 1"));
  ABSL_RETURN_IF_ERROR(RequireBetween("min_tokens", params.min_tokens, 0, params.max_tokens));
  ABSL_RETURN_IF_ERROR(RequireBetween("logprobs", params.logprobs.value_or(0), 0, kMaxTopLogprobs));
  ABSL_RETURN_IF_ERROR(
      RequireBetween("prompt_logprobs", params.prompt_logprobs.value_or(0), 0, kMaxTopLogprobs));
  for (const auto& [token, bias] : params.logit_bias) {
    ABSL_RETURN_IF_ERROR(CheckToken("logit_bias", token, vocab_size));
    ABSL_RETURN_IF_ERROR(RequireBetween("a value of logit_bias", bias, -100.0F, 100.0F));
  }
  return CheckTokens("stop_token_ids", params.stop_token_ids, vocab_size);
}

absl::Status ValidateLength(const Request& request, int max_model_len) {
  const auto prompt_tokens = std::ssize(request.prompt);
  if (prompt_tokens == 0) return InvalidArgument("prompt is empty; it needs at least one token");
  if (prompt_tokens >= max_model_len) {
    return InvalidArgument("prompt has ", WithCommas(prompt_tokens), " tokens but --max-model-len is ",
                           WithCommas(max_model_len),
                           ", output included; shorten it or restart the workers with a larger limit");
  }
  if (prompt_tokens + request.sampling.max_tokens > max_model_len) {
    return InvalidArgument("prompt has ", WithCommas(prompt_tokens), " tokens and max_tokens is ",
                           WithCommas(request.sampling.max_tokens), " but --max-model-len is ",
                           WithCommas(max_model_len), "; ask for at most ",
                           WithCommas(max_model_len - prompt_tokens), " tokens or shorten the prompt");
  }
  return absl::OkStatus();
}

absl::Status ValidateChoices(const Request& request, int vocab_size) {
  std::bitset<kMaxChoices> seen;
  for (const Choice& choice : request.choices) {
    if (choice.index < 0 || choice.index >= kMaxChoices) {
      return InvalidArgument("n is ", request.choices.size(), " but must be from 1 to ", kMaxChoices);
    }
    if (seen.test(choice.index)) return InvalidArgument("choice ", choice.index, " is listed twice");
    seen.set(choice.index);
    if (std::ssize(choice.generated) >= request.sampling.max_tokens) {
      return InvalidArgument("choice ", choice.index, " has already reached max_tokens");
    }
    ABSL_RETURN_IF_ERROR(CheckTokens("a resumed choice", choice.generated, vocab_size));
  }
  return absl::OkStatus();
}

absl::Status ValidateConstraint(const Constraint& constraint, const SamplingParams& params, int vocab_size) {
  if (std::ssize(constraint.text) > kMaxConstraintBytes) {
    return InvalidArgument("the schema or grammar has ", HumanBytes(constraint.text.size()),
                           " but the limit is ", HumanBytes(kMaxConstraintBytes));
  }
  if (params.stop_token_ids.empty()) {
    return InvalidArgument(
        "structured output needs a token to stop with, and the model names none; give one ",
        "in stop_token_ids");
  }
  ABSL_RETURN_IF_ERROR(
      Require(params.min_tokens == 0, "min_tokens", params.min_tokens, "0 with structured output"));
  ABSL_RETURN_IF_ERROR(CheckTokens("a reasoning marker", constraint.reasoning_open, vocab_size));
  ABSL_RETURN_IF_ERROR(CheckToken("a reasoning marker", constraint.reasoning_close.value_or(0), vocab_size));
  return CheckTokens("a reasoning marker", constraint.answer_header, vocab_size);
}

}  // namespace

absl::Status ValidateRequest(const Request& request, const RequestLimits& limits) {
  ABSL_RETURN_IF_ERROR(ValidateLength(request, limits.max_model_len));
  ABSL_RETURN_IF_ERROR(CheckTokens("prompt", request.prompt, limits.vocab_size));
  ABSL_RETURN_IF_ERROR(ValidateSampling(request.sampling, limits.vocab_size));
  if (request.constraint != nullptr) {
    ABSL_RETURN_IF_ERROR(ValidateConstraint(*request.constraint, request.sampling, limits.vocab_size));
  }
  return ValidateChoices(request, limits.vocab_size);
}

}  // namespace baton
