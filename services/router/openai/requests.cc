#include "services/router/openai/requests.h"

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/numbers.h"
#include "base/json.h"
#include "base/status.h"
#include "engine/core/request.h"
#include "services/router/generation/json_fields.h"
#include "services/router/generation/output_constraint.h"

namespace baton::router {
namespace {

constexpr int kDefaultCompletionTokens = 16;

// Ignoring one of these would silently give something else than was asked for.
constexpr auto kUnsupportedFields = std::to_array<std::string_view>(
    {"allowed_token_ids", "audio", "bad_words", "chat_template", "logits_processors", "prompt_embeds",
     "structural_tag", "suffix", "truncate_prompt_tokens", "use_beam_search", "web_search_options"});

// Whether a field asks for nothing: absent, false or empty.
bool IsIdle(const Json* value) {
  if (value == nullptr) return true;
  if (value->is_boolean()) return !value->get<bool>();
  if (value->is_string()) return value->get_ref<const std::string&>().empty();
  return value->empty();
}

bool IsText(const Json* value, std::string_view text) {
  return value != nullptr && value->is_string() && value->get_ref<const std::string&>() == text;
}

void Refuse(JsonFields& fields, std::string_view what) {
  fields.Check(InvalidArgument(what, " is not supported; leave it out"));
}

// Calls come only from `tools`, in a chat.
void RefuseCalls(JsonFields& fields, std::string_view list, std::string_view choice_field,
                 std::string_view advice) {
  const Json* choice = fields.Find(choice_field);
  if (IsText(choice, "none")) return;
  if (!IsIdle(fields.Find(list))) fields.Check(InvalidArgument(list, " is not supported", advice));
  if (choice != nullptr && !IsText(choice, "auto"))
    fields.Check(InvalidArgument(choice_field, " is not supported", advice));
}

void RefuseUnsupported(JsonFields& fields, int n) {
  for (const std::string_view name : kUnsupportedFields) {
    if (!IsIdle(fields.Find(name))) Refuse(fields, name);
  }
  RefuseCalls(fields, "functions", "function_call", "; use tools and tool_choice");

  int best_of = n;
  fields.Read("best_of", best_of);
  if (best_of != n && best_of != 1) Refuse(fields, "best_of other than n");
  const Json* modalities = fields.Find("modalities");
  if (modalities != nullptr &&
      !std::ranges::all_of(*modalities, [](const Json& kind) { return IsText(&kind, "text"); })) {
    Refuse(fields, R"(modalities other than ["text"])");
  }
}

absl::Status ReadStop(const Json& stop, std::vector<std::string>& out) {
  if (stop.is_string()) return Convert(stop, "stop", out.emplace_back());
  if (!stop.is_array()) return WrongType("stop", stop, "a string or an array of strings");
  for (const Json& element : stop) {
    const std::string name = absl::StrCat("stop[", out.size(), "]");
    ABSL_RETURN_IF_ERROR(Convert(element, name, out.emplace_back()));
  }
  return absl::OkStatus();
}

absl::Status ReadLogitBias(const Json& bias, std::map<TokenId, float>& out) {
  if (!bias.is_object()) return WrongType("logit_bias", bias, "an object from token ids to numbers");
  for (const auto& [key, value] : bias.get_ref<const Json::object_t&>()) {
    TokenId token = 0;
    if (!absl::SimpleAtoi(key, &token)) {
      return InvalidArgument("logit_bias has the key '", key.substr(0, 64),
                             "' but its keys must be token ids");
    }
    ABSL_RETURN_IF_ERROR(Convert(value, absl::StrCat("logit_bias[", token, "]"), out[token]));
  }
  return absl::OkStatus();
}

void ReadSampling(JsonFields& fields, GenerationRequest& request) {
  fields.Read("n", request.n);
  fields.Read("temperature", request.temperature);
  fields.Read("top_k", request.top_k);
  fields.Read("top_p", request.top_p);
  fields.Read("min_p", request.min_p);
  fields.Read("repetition_penalty", request.repetition_penalty);
  fields.Read("frequency_penalty", request.frequency_penalty);
  fields.Read("presence_penalty", request.presence_penalty);
  fields.Read("seed", request.seed);
  if (const Json* bias = fields.Find("logit_bias")) fields.Check(ReadLogitBias(*bias, request.logit_bias));
}

void ReadStopping(JsonFields& fields, GenerationRequest& request) {
  fields.Read("max_tokens", request.max_tokens);
  fields.Read("min_tokens", request.min_tokens);
  fields.Read("ignore_eos", request.ignore_eos);
  fields.Read("stop_token_ids", request.text.stop_token_ids);
  fields.Read("include_stop_str_in_output", request.text.include_stop_str_in_output);
  fields.Read("skip_special_tokens", request.text.skip_special_tokens);
  if (const Json* stop = fields.Find("stop")) fields.Check(ReadStop(*stop, request.text.stop));
}

std::optional<int> ReadAlternatives(JsonFields& fields, std::string_view name) {
  std::optional<int> count;
  fields.Read(name, count);
  if (count && (*count < 0 || *count > kMaxTopLogprobs)) {
    fields.Check(InvalidArgument(name, " is ", *count, " but must be from 0 to ", kMaxTopLogprobs));
  }
  return count;
}

void ReadFormat(JsonFields& fields, ReplyFormat& format) {
  fields.Read("stream", format.stream);
  fields.Read("echo", format.echo);
  fields.Read("return_token_ids", format.return_token_ids);
  fields.Read("return_tokens_as_token_ids", format.return_tokens_as_token_ids);
  fields.Read("return_trace", format.return_trace);
  format.prompt_logprobs = ReadAlternatives(fields, "prompt_logprobs");

  const Json* stream_options = fields.Find("stream_options");
  if (stream_options == nullptr) return;
  JsonFields options(*stream_options, "stream_options");
  options.Read("include_usage", format.include_usage);
  options.Read("continuous_usage_stats", format.continuous_usage_stats);
  fields.Check(options.status());
}

absl::Status ReadPrompt(const Json& json, std::string_view name, std::vector<Prompt>& out) {
  if (json.is_string()) {
    out.emplace_back(json.get<std::string>());
    return absl::OkStatus();
  }
  if (!json.is_array()) return WrongType(name, json, "a string or an array of token ids");
  std::vector<TokenId> tokens;
  ABSL_RETURN_IF_ERROR(Convert(json, name, tokens));
  out.emplace_back(std::move(tokens));
  return absl::OkStatus();
}

absl::Status ReadPrompts(const Json& json, std::vector<Prompt>& out) {
  if (!json.is_array() || json.empty() || json.front().is_number()) return ReadPrompt(json, "prompt", out);
  for (const Json& element : json) {
    ABSL_RETURN_IF_ERROR(ReadPrompt(element, absl::StrCat("prompt[", out.size(), "]"), out));
  }
  return absl::OkStatus();
}

void ReadCompletionFields(JsonFields& fields, OpenAiRequest& request) {
  RefuseCalls(fields, "tools", "tool_choice", " here; use /v1/chat/completions");
  request.generation.default_max_tokens = kDefaultCompletionTokens;
  request.format.logprobs = ReadAlternatives(fields, "logprobs");
  if (const Json* prompt = fields.Require("prompt"))
    fields.Check(ReadPrompts(*prompt, request.generation.prompts));
}

void ReadChatFields(const Json& body, JsonFields& fields, OpenAiRequest& request) {
  std::optional<int> limit;
  fields.Read("max_completion_tokens", limit);
  if (limit && *limit < 1)
    fields.Check(InvalidArgument("max_completion_tokens is ", *limit, " but must be at least 1"));
  if (limit) request.generation.max_tokens = limit;

  bool logprobs = false;
  fields.Read("logprobs", logprobs);
  const int alternatives = ReadAlternatives(fields, "top_logprobs").value_or(0);
  if (logprobs) request.format.logprobs = alternatives;
  if (!logprobs && alternatives > 0) fields.Check(InvalidArgument("top_logprobs needs logprobs to be true"));

  fields.Check(ReadChat(body, request.generation));
}

}  // namespace

absl::StatusOr<OpenAiRequest> ParseOpenAiRequest(Route route, std::string_view body) {
  ABSL_ASSIGN_OR_RETURN(const Json json, ParseJson(body));
  return ReadOpenAiRequest(route, json);
}

absl::StatusOr<OpenAiRequest> ReadOpenAiRequest(Route route, const Json& json) {
  JsonFields fields(json);
  OpenAiRequest request{.format = {.route = route}};
  GenerationRequest& generation = request.generation;
  fields.Read("model", generation.model);
  fields.Read("add_special_tokens", generation.add_special_tokens);
  fields.Read("priority", generation.priority);
  fields.Read("cache_salt", generation.cache_salt);
  ReadSampling(fields, generation);
  ReadStopping(fields, generation);
  ReadFormat(fields, request.format);
  RefuseUnsupported(fields, generation.n);
  if (route == Route::kChat) {
    ReadChatFields(json, fields, request);
  } else {
    ReadCompletionFields(fields, request);
  }
  ABSL_RETURN_IF_ERROR(fields.status());
  ABSL_ASSIGN_OR_RETURN(generation.constraint, ReadConstraint(json));

  const ReplyFormat& format = request.format;
  generation.echo = format.echo;
  generation.logprobs = format.logprobs;
  // An echo's logprobs are the prompt's.
  generation.prompt_logprobs = std::max(format.prompt_logprobs, format.echo ? format.logprobs : std::nullopt);
  return request;
}

absl::StatusOr<TokenizeRequest> ParseTokenizeRequest(std::string_view body) {
  ABSL_ASSIGN_OR_RETURN(const Json json, ParseJson(body));
  JsonFields fields(json);
  TokenizeRequest request;
  std::optional<std::string> text;
  fields.Read("model", request.model);
  fields.Read("prompt", text);
  fields.Read("add_special_tokens", request.add_special_tokens);
  fields.Read("return_token_strs", request.return_token_strs);
  if (!IsIdle(fields.Find("chat_template"))) Refuse(fields, "chat_template");
  ABSL_RETURN_IF_ERROR(fields.status());

  if (text.has_value() == (fields.Find("messages") != nullptr)) {
    return InvalidArgument("give exactly one of prompt and messages");
  }
  if (text) {
    request.prompt = *std::move(text);
  } else {
    ABSL_ASSIGN_OR_RETURN(request.prompt, Conversation::FromJson(json));
  }
  return request;
}

absl::StatusOr<DetokenizeRequest> ParseDetokenizeRequest(std::string_view body) {
  ABSL_ASSIGN_OR_RETURN(const Json json, ParseJson(body));
  JsonFields fields(json);
  DetokenizeRequest request;
  fields.Read("model", request.model);
  fields.ReadRequired("tokens", request.tokens);
  ABSL_RETURN_IF_ERROR(fields.status());
  return request;
}

absl::StatusOr<AdapterRequest> ParseAdapterRequest(std::string_view body, bool loads) {
  ABSL_ASSIGN_OR_RETURN(const Json json, ParseJson(body));
  JsonFields fields(json);
  AdapterRequest request;
  fields.ReadRequired("lora_name", request.order.name);
  fields.Read("base_model_name", request.base_model);
  if (loads) {
    fields.ReadRequired("lora_path", request.order.source);
    fields.Read("load_inplace", request.order.replace);
    if (request.order.source.empty()) fields.Check(InvalidArgument("lora_path is empty"));
  }
  ABSL_RETURN_IF_ERROR(fields.status());
  ABSL_RETURN_IF_ERROR(ValidateAdapterOrder(request.order));
  return request;
}

}  // namespace baton::router
