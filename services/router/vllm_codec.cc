#include "services/router/vllm_codec.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <utility>
#include <variant>

#include "base/status.h"
#include "services/router/generation/output_constraint.h"

namespace baton::router {
namespace {

int AsInt(uint32_t value) {
  return static_cast<int>(std::min<uint32_t>(value, std::numeric_limits<int>::max()));
}

std::vector<TokenId> AsTokens(const google::protobuf::RepeatedField<uint32_t>& ids) {
  std::vector<TokenId> tokens(ids.size());
  std::ranges::transform(ids, tokens.begin(), AsInt);
  return tokens;
}

absl::Status RefuseUnsupported(const vllm_api::GenerateRequest& request) {
  if (request.has_mm_inputs() || request.has_media_refs() || !request.extra_mm_inputs().empty()) {
    return InvalidArgument("mm_inputs and media_refs are not supported; only text is");
  }
  if (request.has_kv_transfer_params() || !request.kv_transfer_params_json().empty()) {
    return InvalidArgument(
        "kv_transfer_params is not supported: Baton splits prefill from decode itself, so ",
        "register it with the gateway as a regular worker");
  }
  const vllm_api::SamplingParams& params = request.sampling_params();
  if (params.has_structural_tag()) return InvalidArgument("structural_tag is not supported");
  if (params.has_truncate_prompt_tokens()) return InvalidArgument("truncate_prompt_tokens is not supported");
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Constraint>> ReadOneConstraint(const vllm_api::SamplingParams& params) {
  if (params.has_json_schema()) return SchemaConstraint(params.json_schema());
  if (params.has_regex()) return Constraint{.kind = Constraint::Kind::kRegex, .text = params.regex()};
  if (params.has_grammar()) return GrammarConstraint(params.grammar());
  if (params.has_choice()) {
    return ChoiceConstraint(
        std::vector<std::string>(params.choice().choices().begin(), params.choice().choices().end()));
  }
  return params.json_object() ? std::optional(JsonObjectConstraint()) : std::nullopt;
}

GenerationRequest ReadParams(const vllm_api::SamplingParams& params) {
  GenerationRequest request{
      .n = std::max(1, AsInt(params.n())),
      .temperature = params.has_temperature() ? params.temperature() : 1,
      .top_k = AsInt(params.top_k()),
      .top_p = params.top_p() == 0 ? 1 : params.top_p(),
      .min_p = params.min_p(),
      .repetition_penalty = params.repetition_penalty() == 0 ? 1 : params.repetition_penalty(),
      .frequency_penalty = params.frequency_penalty(),
      .presence_penalty = params.presence_penalty(),
      .logit_bias = {params.logit_bias().begin(), params.logit_bias().end()},
      .min_tokens = AsInt(params.min_tokens()),
      .ignore_eos = params.ignore_eos(),
      .text = {.stop = {params.stop().begin(), params.stop().end()},
               .stop_token_ids = AsTokens(params.stop_token_ids()),
               .include_stop_str_in_output = params.include_stop_str_in_output(),
               .skip_special_tokens = params.skip_special_tokens()}};
  if (params.has_seed()) request.seed = static_cast<uint64_t>(params.seed());
  if (params.has_max_tokens()) request.max_tokens = AsInt(params.max_tokens());
  if (params.has_logprobs()) request.logprobs = params.logprobs();
  if (params.has_prompt_logprobs()) request.prompt_logprobs = params.prompt_logprobs();
  return request;
}

void WriteTop(const Logprobs& logprobs, vllm_api::TopLogProbs& out) {
  for (const TokenLogprob& entry : logprobs.top) {
    out.add_values(entry.logprob);
    out.add_token_ids(entry.token);
  }
}

// What a chunk and a complete have in common, but for the field of their ids.
template <typename Message>
void WriteShared(const ChoiceDelta& delta, const Usage& usage, const vllm_api::SamplingParams& params,
                 Message& out) {
  out.set_index(delta.index);
  out.set_prompt_tokens(usage.prompt_tokens);
  out.set_cached_tokens(usage.cached_tokens);
  out.set_completion_tokens(delta.tokens.size());
  for (const SampledToken& sampled : delta.tokens) {
    if (!sampled.logprobs) continue;
    vllm_api::OutputLogProbs& logprobs = *out.mutable_output_logprobs();
    logprobs.add_token_ids(sampled.token);
    logprobs.add_token_logprobs(sampled.logprobs->logprob);
    if (params.logprobs() > 0) WriteTop(*sampled.logprobs, *logprobs.add_top_logprobs());
  }
  if (delta.prompt == nullptr || !params.has_prompt_logprobs()) return;
  vllm_api::InputLogProbs& input = *out.mutable_input_logprobs();
  input.mutable_token_ids()->Assign(delta.prompt->ids.begin(), delta.prompt->ids.end());
  // Nothing predicts the first token.
  input.add_token_logprobs();
  input.add_top_logprobs();
  for (const Logprobs& logprobs : delta.prompt->logprobs) {
    input.add_token_logprobs()->set_value(logprobs.logprob);
    WriteTop(logprobs, *input.add_top_logprobs());
  }
}

}  // namespace

VllmCodec::VllmCodec(vllm_api::GenerateRequest request, std::string model)
    : request_(std::move(request)),
      model_(std::move(model)),
      choices_(std::clamp(AsInt(request_.sampling_params().n()), 1, kMaxChoices)) {}

absl::StatusOr<GenerationRequest> VllmCodec::Read() const {
  ABSL_RETURN_IF_ERROR(RefuseUnsupported(request_));
  GenerationRequest request = ReadParams(request_.sampling_params());
  ABSL_ASSIGN_OR_RETURN(request.constraint, ReadOneConstraint(request_.sampling_params()));
  request.model = model_;
  if (request_.has_text()) {
    request.prompts.emplace_back(request_.text());
  } else {
    request.prompts.emplace_back(AsTokens(request_.tokenized().input_ids()));
  }
  return request;
}

void VllmCodec::Write(ChoiceDelta delta, const Progress& progress, std::vector<Reply>& replies) {
  usage_ = progress.usage;
  if (request_.stream()) {
    vllm_api::GenerateStreamChunk& chunk = *replies.emplace_back().mutable_chunk();
    for (const SampledToken& sampled : delta.tokens) chunk.add_token_ids(sampled.token);
    WriteShared(delta, usage_, request_.sampling_params(), chunk);
  }
  const int index = delta.index;
  Merge(std::move(delta), choices_[index]);
  if (choices_[index].finish_reason) WriteComplete(index, FinishName(choices_[index]), replies);
}

void VllmCodec::WriteAborted(std::vector<Reply>& replies) {
  for (int index = 0; index < std::ssize(choices_); ++index) {
    if (!choices_[index].finish_reason) WriteComplete(index, "abort", replies);
  }
}

void VllmCodec::WriteComplete(int index, const char* finish_reason, std::vector<Reply>& replies) {
  ChoiceDelta& choice = choices_[index];
  choice.index = index;
  vllm_api::GenerateComplete& complete = *replies.emplace_back().mutable_complete();
  for (const SampledToken& sampled : choice.tokens) complete.add_output_ids(sampled.token);
  WriteShared(choice, usage_, request_.sampling_params(), complete);
  complete.set_finish_reason(finish_reason);
  if (const auto* text = std::get_if<std::string>(&choice.stop_reason)) complete.set_matched_stop_str(*text);
  if (const auto* token = std::get_if<TokenId>(&choice.stop_reason)) complete.set_matched_token_id(*token);
}

}  // namespace baton::router
