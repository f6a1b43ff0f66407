#include "services/cli/bench_serve/openai_json.h"

#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "base/json.h"
#include "base/status.h"
#include "services/cli/bench_serve/json_skim.h"

namespace baton::bench {
namespace {

constexpr size_t kMaxMessageBytes = 300;

std::string Dump(const Json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

Json SharedFields(const RequestSettings& settings) {
  // With continuous_usage_stats each chunk says how many tokens it holds.
  Json fields = {{"model", settings.model},
                 {"stream", true},
                 {"stream_options", {{"include_usage", true}, {"continuous_usage_stats", true}}}};
  const Sampling& sampling = settings.sampling;
  if (sampling.ignore_eos) fields["ignore_eos"] = true;
  const auto set = [&](const char* name, const auto& value) {
    if (value) fields[name] = *value;
  };
  set("temperature", sampling.temperature);
  set("top_p", sampling.top_p);
  set("top_k", sampling.top_k);
  set("min_p", sampling.min_p);
  set("frequency_penalty", sampling.frequency_penalty);
  set("presence_penalty", sampling.presence_penalty);
  set("repetition_penalty", sampling.repetition_penalty);
  fields.merge_patch(ParseJson(settings.extra_body).value());
  return fields;
}

void AppendChat(const Request& request, std::string& body) {
  absl::StrAppend(&body, R"(,"max_completion_tokens":)", request.max_tokens, R"(,"messages":[)");
  for (size_t i = 0; i < request.messages.size(); ++i) {
    absl::StrAppend(&body, R"({"role":")", i % 2 == 0 ? "user" : "assistant", R"(","content":)",
                    Dump(request.messages[i].text), "},");
  }
  body.back() = ']';
}

void AppendCompletion(const Request& request, std::string& body) {
  absl::StrAppend(&body, R"(,"max_tokens":)", request.max_tokens);
  if (!request.has_ids()) {
    std::string text;
    for (const Message& message : request.messages) text += message.text;
    return absl::StrAppend(&body, R"(,"prompt":)", Dump(text));
  }
  if (request.keep_content) body += R"(,"return_token_ids":true)";
  body += R"(,"prompt":[)";
  for (const Message& message : request.messages) {
    for (const TokenId id : message.ids) absl::StrAppend(&body, id, ",");
  }
  body.back() = ']';
}

absl::StatusCode CodeOf(int http_status) {
  switch (http_status) {
    case 400:
    case 422:
      return absl::StatusCode::kInvalidArgument;
    case 401:
    case 403:
      return absl::StatusCode::kUnauthenticated;
    case 404:
    case 405:
      return absl::StatusCode::kNotFound;
    case 429:
      return absl::StatusCode::kResourceExhausted;
    case 502:
    case 503:
    case 504:
      return absl::StatusCode::kUnavailable;
    default:
      return absl::StatusCode::kUnknown;
  }
}

}  // namespace

absl::Status CheckExtraBody(std::string_view text) {
  const absl::StatusOr<Json> body = ParseJson(text);
  if (!body.ok()) return InvalidArgument("must be a JSON object (", body.status().message(), ")");
  if (!body->is_object()) return InvalidArgument("must be a JSON object");
  for (const char* name :
       {"prompt", "prompt_token_ids", "messages", "max_tokens", "max_completion_tokens", "stream", "n"}) {
    if (body->contains(name)) return InvalidArgument("must leave ", name, " to the workload");
  }
  return absl::OkStatus();
}

RequestWriter::RequestWriter(const RequestSettings& settings)
    : chat_(settings.chat), shared_fields_(Dump(SharedFields(settings))) {
  shared_fields_.pop_back();
}

std::string RequestWriter::Write(const Request& request) const {
  std::string body = shared_fields_;
  (chat_ ? AppendChat : AppendCompletion)(request, body);
  body += '}';
  return body;
}

std::string DecodeString(std::string_view literal) {
  if (!literal.starts_with('"')) return "";
  const absl::StatusOr<Json> text = ParseJson(literal);
  return text.ok() ? text->get<std::string>() : "";
}

std::string ErrorMessage(std::string_view body) {
  const std::string_view error = JsonMember(body, "error");
  std::string message;
  for (const std::string_view literal :
       {JsonMember(error, "message"), error, JsonMember(body, "message"), JsonMember(body, "detail")}) {
    if (message.empty()) message = DecodeString(literal);
  }
  if (message.empty()) message = body;
  absl::RemoveExtraAsciiWhitespace(&message);
  for (char& c : message) {
    if (absl::ascii_isspace(c)) c = ' ';
  }
  if (message.size() > kMaxMessageBytes) message = absl::StrCat(message.substr(0, kMaxMessageBytes), "...");
  // The round trip replaces what is not UTF-8, such as a character that was cut in two.
  return DecodeString(Dump(message));
}

absl::Status HttpError(int status, std::string_view body) {
  const std::string message = ErrorMessage(body);
  return {CodeOf(status), absl::StrCat("HTTP ", status, message.empty() ? "" : ": ", message)};
}

std::vector<ServedModel> ReadModelList(std::string_view body) {
  std::vector<ServedModel> models;
  for (JsonItems list(JsonMember(body, "data")); list.Next();) {
    ServedModel model{DecodeString(JsonMember(list.value(), "id")),
                      JsonCount(JsonMember(list.value(), "max_model_len"))};
    if (!model.name.empty()) models.push_back(std::move(model));
  }
  return models;
}

}  // namespace baton::bench
