#include "services/router/inference_codec.h"

#include <google/protobuf/util/json_util.h>

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "base/json.h"
#include "base/status.h"
#include "services/router/generation/output_constraint.h"

namespace baton::router {
namespace {

template <typename T>
std::optional<T> IfPresent(bool present, T value) {
  return present ? std::optional(value) : std::nullopt;
}

absl::StatusOr<Json> ToolsAsJson(const v1::GenerateRequest& message) {
  Json tools = Json::array();
  for (const v1::Tool& tool : message.tools()) {
    Json function = {{"name", tool.name()}};
    if (tool.has_description()) function["description"] = tool.description();
    if (!tool.parameters().empty()) {
      absl::StatusOr<Json> schema = ParseJson(tool.parameters());
      if (!schema.ok())
        return WithContext(schema.status(), absl::StrCat("tools[", tools.size(), "].parameters"));
      function["parameters"] = *std::move(schema);
    }
    tools.push_back({{"type", "function"}, {"function", std::move(function)}});
  }
  return tools;
}

// The chat fields are named as over HTTP, so the message's JSON form is a chat request, but for its tools.
absl::StatusOr<Json> AsChat(const v1::GenerateRequest& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  options.always_print_fields_with_no_presence = true;
  std::string text;
  const absl::Status printed = google::protobuf::util::MessageToJsonString(message, &text, options);
  if (!printed.ok()) return InvalidArgument("chat_template_kwargs is not valid JSON: ", printed.message());
  ABSL_ASSIGN_OR_RETURN(Json chat, ParseJson(text));
  ABSL_ASSIGN_OR_RETURN(chat["tools"], ToolsAsJson(message));
  if (message.has_tool_name()) chat["tool_choice"]["function"]["name"] = message.tool_name();
  for (Json& turn : chat["messages"]) {
    for (Json& call : turn["tool_calls"]) {
      call = {{"id", call["id"]},
              {"type", "function"},
              {"function", {{"name", call["name"]}, {"arguments", call["arguments"]}}}};
    }
  }
  return chat;
}

absl::Status ReadPrompt(const v1::GenerateRequest& message, GenerationRequest& request) {
  const bool has_text = !message.prompt().empty();
  const bool has_tokens = !message.prompt_token_ids().empty();
  const bool has_messages = !message.messages().empty();
  if (int{has_text} + int{has_tokens} + int{has_messages} != 1) {
    return InvalidArgument("exactly one of prompt, prompt_token_ids and messages must be set and not empty");
  }
  if (has_messages) {
    ABSL_ASSIGN_OR_RETURN(const Json chat, AsChat(message));
    return ReadChat(chat, request);
  }
  if (!message.tools().empty() || message.has_tool_name())
    return InvalidArgument("tools and tool_name need messages");
  if (has_text) request.prompts.emplace_back(message.prompt());
  if (has_tokens)
    request.prompts.emplace_back(
        std::vector(message.prompt_token_ids().begin(), message.prompt_token_ids().end()));
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Constraint>> ReadStructuredOutputs(const v1::StructuredOutputs& outputs) {
  if (outputs.has_json()) return SchemaConstraint(outputs.json());
  if (outputs.has_regex()) return Constraint{.kind = Constraint::Kind::kRegex, .text = outputs.regex()};
  if (outputs.has_grammar()) return GrammarConstraint(outputs.grammar());
  if (outputs.has_choice()) {
    return ChoiceConstraint(
        std::vector<std::string>(outputs.choice().values().begin(), outputs.choice().values().end()));
  }
  return outputs.json_object() ? std::optional(JsonObjectConstraint()) : std::nullopt;
}

void WriteParsed(const ChoiceDelta& delta, v1::GenerateResponse& reply) {
  reply.set_reasoning(ReasoningOf(delta));
  for (const CallDelta& call : CallsOf(delta)) {
    v1::ToolCall& out = *reply.add_tool_calls();
    out.set_index(call.index);
    out.set_arguments(call.arguments);
    if (call.start == nullptr) continue;
    out.set_id(call.start->id);
    out.set_name(call.start->text);
  }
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
  out.set_reasoning_tokens(usage.reasoning_tokens);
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

absl::StatusOr<GenerationRequest> InferenceCodec::Read() const {
  const v1::GenerateRequest& message = request_;
  GenerationRequest request = ReadSampling(message.sampling());
  ABSL_RETURN_IF_ERROR(ReadPrompt(message, request));
  ABSL_ASSIGN_OR_RETURN(request.constraint, ReadStructuredOutputs(message.structured_outputs()));
  request.model = message.model();
  request.add_special_tokens = IfPresent(message.has_add_special_tokens(), message.add_special_tokens());
  request.echo = message.echo();
  request.priority = message.priority();
  request.cache_salt = message.cache_salt();
  return request;
}

void InferenceCodec::Write(ChoiceDelta delta, const Progress& progress, std::vector<Reply>& replies) {
  Reply& reply = replies.emplace_back();
  reply.set_index(delta.index);
  reply.set_text(std::move(delta.text));
  for (const SampledToken& sampled : delta.tokens) {
    reply.add_token_ids(sampled.token);
    if (sampled.logprobs) WritePosition(sampled.token, *sampled.logprobs, *reply.add_logprobs());
  }
  if (!delta.events.empty()) WriteParsed(delta, reply);
  if (delta.finish_reason) reply.set_finish_reason(FinishName(delta));
  if (const auto* text = std::get_if<std::string>(&delta.stop_reason)) reply.set_stop_string(*text);
  if (const auto* token = std::get_if<TokenId>(&delta.stop_reason)) reply.set_stop_token_id(*token);

  if (!std::exchange(started_, true)) WritePrompt(*delta.prompt, reply);
  if (progress.finished) WriteUsage(progress.usage, *reply.mutable_usage());
  if (progress.finished && request_.return_trace()) WriteTrace(progress.trace, *reply.mutable_trace());
}

void InferenceCodec::WritePrompt(const PromptTokens& prompt, v1::GenerateResponse& reply) const {
  if (request_.return_prompt_token_ids())
    reply.mutable_prompt_token_ids()->Assign(prompt.ids.begin(), prompt.ids.end());
  for (size_t i = 0; i < prompt.logprobs.size() && i + 1 < prompt.ids.size(); ++i) {
    WritePosition(prompt.ids[i + 1], prompt.logprobs[i], *reply.add_prompt_logprobs());
  }
}

void InferenceCodec::WritePosition(TokenId token, const Logprobs& logprobs, v1::PositionLogprobs& out) const {
  WriteToken({token, logprobs.logprob}, logprobs.rank, *out.mutable_chosen());
  int rank = 0;
  for (const TokenLogprob& entry : logprobs.top) WriteToken(entry, ++rank, *out.add_top());
}

void InferenceCodec::WriteToken(TokenLogprob entry, int rank, v1::TokenLogprob& out) const {
  out.set_token_id(entry.token);
  out.set_logprob(entry.logprob);
  out.set_rank(rank);
  if (tokenizer_ != nullptr) out.set_token(tokenizer_->TokenBytes(entry.token));
}

}  // namespace baton::router
