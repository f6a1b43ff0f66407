#include "services/router/grpc_messages.h"

#include <google/protobuf/util/json_util.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/status.h"

namespace baton::router {
namespace {

template <typename T>
std::optional<T> IfPresent(bool present, T value) {
  return present ? std::optional(value) : std::nullopt;
}

// The chat fields are named as over HTTP, so the message's JSON form is a chat request.
absl::StatusOr<Conversation> ReadConversation(const v1::GenerateRequest& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  options.always_print_fields_with_no_presence = true;
  std::string json;
  const absl::Status printed = google::protobuf::util::MessageToJsonString(message, &json, options);
  if (!printed.ok()) return InvalidArgument("chat_template_kwargs is not valid JSON: ", printed.message());
  return Conversation::FromJsonText(json);
}

absl::StatusOr<Prompt> ReadPrompt(const v1::GenerateRequest& message) {
  const bool has_text = !message.prompt().empty();
  const bool has_tokens = !message.prompt_token_ids().empty();
  const bool has_messages = !message.messages().empty();
  if (int{has_text} + int{has_tokens} + int{has_messages} != 1) {
    return InvalidArgument("exactly one of prompt, prompt_token_ids and messages must be set and not empty");
  }
  if (has_text) return Prompt(message.prompt());
  if (has_tokens)
    return Prompt(std::vector(message.prompt_token_ids().begin(), message.prompt_token_ids().end()));
  ABSL_ASSIGN_OR_RETURN(Conversation conversation, ReadConversation(message));
  return Prompt(std::move(conversation));
}

GenerationRequest ReadSampling(const v1::Sampling& sampling) {
  return {
      .n = sampling.has_n() ? sampling.n() : 1,
      .temperature = IfPresent(sampling.has_temperature(), sampling.temperature()),
      .top_k = IfPresent(sampling.has_top_k(), sampling.top_k()),
      .top_p = IfPresent(sampling.has_top_p(), sampling.top_p()),
      .min_p = IfPresent(sampling.has_min_p(), sampling.min_p()),
      .repetition_penalty = IfPresent(sampling.has_repetition_penalty(), sampling.repetition_penalty()),
      .frequency_penalty = sampling.frequency_penalty(),
      .presence_penalty = sampling.presence_penalty(),
      .logit_bias = {sampling.logit_bias().begin(), sampling.logit_bias().end()},
      .seed = IfPresent(sampling.has_seed(), static_cast<uint64_t>(sampling.seed())),
      .max_tokens = IfPresent(sampling.has_max_tokens(), sampling.max_tokens()),
      .min_tokens = sampling.min_tokens(),
      .ignore_eos = sampling.ignore_eos(),
      .text = {.stop = {sampling.stop().begin(), sampling.stop().end()},
               .stop_token_ids = {sampling.stop_token_ids().begin(), sampling.stop_token_ids().end()},
               .include_stop_str_in_output = sampling.include_stop_str_in_output(),
               .skip_special_tokens = !sampling.has_skip_special_tokens() || sampling.skip_special_tokens()},
      .logprobs = IfPresent(sampling.has_logprobs(), sampling.logprobs()),
      .prompt_logprobs = IfPresent(sampling.has_prompt_logprobs(), sampling.prompt_logprobs())};
}

void WriteUsage(const Usage& usage, v1::Usage& out) {
  out.set_prompt_tokens(usage.prompt_tokens);
  out.set_completion_tokens(usage.completion_tokens);
  out.set_total_tokens(usage.prompt_tokens + usage.completion_tokens);
  out.set_cached_tokens(usage.cached_tokens);
}

void WriteTrace(const Trace& trace, v1::Trace& out) {
  out.set_prefill_worker(trace.placement.prefill_worker);
  out.set_decode_worker(trace.placement.decode_worker);
  out.set_cached_tokens(trace.cached_tokens);
  out.set_migrations(trace.placement.migrations);
  if (!trace.transfer) return;
  out.mutable_transfer()->set_bytes(trace.transfer->bytes);
  out.mutable_transfer()->set_path(trace.transfer->path);
  out.mutable_transfer()->set_seconds(trace.transfer->seconds);
}

}  // namespace

absl::StatusOr<GenerationRequest> ReadGenerateRequest(const v1::GenerateRequest& message) {
  GenerationRequest request = ReadSampling(message.sampling());
  ABSL_ASSIGN_OR_RETURN(request.prompts.emplace_back(), ReadPrompt(message));
  request.model = message.model();
  request.add_special_tokens = IfPresent(message.has_add_special_tokens(), message.add_special_tokens());
  request.echo = message.echo();
  request.priority = message.priority();
  request.cache_salt = message.cache_salt();
  return request;
}

GenerateReplyWriter::GenerateReplyWriter(const v1::GenerateRequest& request, const ServedModel& model)
    : tokenizer_(model.tokenizer ? &*model.tokenizer : nullptr),
      return_prompt_token_ids_(request.return_prompt_token_ids()),
      return_trace_(request.return_trace()) {}

v1::GenerateResponse GenerateReplyWriter::Write(ChoiceDelta delta, const Progress& progress) {
  v1::GenerateResponse reply;
  reply.set_index(delta.index);
  reply.set_text(std::move(delta.text));
  for (const SampledToken& sampled : delta.tokens) {
    reply.add_token_ids(sampled.token);
    if (sampled.logprobs) WritePosition(sampled.token, *sampled.logprobs, *reply.add_logprobs());
  }
  if (delta.finish_reason) reply.set_finish_reason(Name(*delta.finish_reason));
  if (const auto* text = std::get_if<std::string>(&delta.stop_reason)) reply.set_stop_string(*text);
  if (const auto* token = std::get_if<TokenId>(&delta.stop_reason)) reply.set_stop_token_id(*token);

  if (!std::exchange(started_, true)) WritePrompt(*delta.prompt, reply);
  if (progress.finished) WriteUsage(progress.usage, *reply.mutable_usage());
  if (progress.finished && return_trace_) WriteTrace(progress.trace, *reply.mutable_trace());
  return reply;
}

void GenerateReplyWriter::WritePrompt(const PromptTokens& prompt, v1::GenerateResponse& reply) const {
  if (return_prompt_token_ids_)
    reply.mutable_prompt_token_ids()->Assign(prompt.ids.begin(), prompt.ids.end());
  for (size_t i = 0; i < prompt.logprobs.size() && i + 1 < prompt.ids.size(); ++i) {
    WritePosition(prompt.ids[i + 1], prompt.logprobs[i], *reply.add_prompt_logprobs());
  }
}

void GenerateReplyWriter::WritePosition(TokenId token, const Logprobs& logprobs,
                                        v1::PositionLogprobs& out) const {
  WriteToken({token, logprobs.logprob}, logprobs.rank, *out.mutable_chosen());
  int rank = 0;
  for (const TokenLogprob& entry : logprobs.top) WriteToken(entry, ++rank, *out.add_top());
}

void GenerateReplyWriter::WriteToken(TokenLogprob entry, int rank, v1::TokenLogprob& out) const {
  out.set_token_id(entry.token);
  out.set_logprob(entry.logprob);
  out.set_rank(rank);
  if (tokenizer_ != nullptr) out.set_token(tokenizer_->TokenBytes(entry.token));
}

}  // namespace baton::router
