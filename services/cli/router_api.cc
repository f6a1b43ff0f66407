#include "services/cli/router_api.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/json.h"
#include "base/status.h"

namespace baton::cli {
namespace {

// --url may name any server at all, so whatever is absent or of another type reads as empty.

const Json& Field(const Json& object, const char* name) {
  static const auto* const kNull = new Json;
  const auto found = object.find(name);
  return found == object.end() ? *kNull : *found;
}

std::string Text(const Json& object, const char* name) {
  const Json& value = Field(object, name);
  return value.is_string() ? value.get<std::string>() : "";
}

int64_t Count(const Json& object, const char* name) {
  const Json& value = Field(object, name);
  return value.is_number_integer() ? value.get<int64_t>() : 0;
}

absl::Status NotARouter(const Endpoint& router, std::string_view path, std::string_view problem) {
  return absl::FailedPreconditionError(
      absl::StrCat(router.url, path, " ", problem, "; is --url the HTTP address of a Baton router?"));
}

absl::Status ReplyError(const Endpoint& router, std::string_view path, int code, std::string_view body) {
  if (code == 401) {
    return absl::UnauthenticatedError(
        absl::StrCat(router.url, router.api_key ? " refused the API key" : " needs an API key",
                     "; give its key with --api-key or BATON_API_KEY"));
  }
  const std::string message = Text(Field(ParseJson(body).value_or(Json()), "error"), "message");
  if (message.empty()) return NotARouter(router, path, absl::StrCat("answered HTTP ", code));
  return absl::UnknownError(absl::StrCat(message, " (HTTP ", code, ")"));
}

// Gives `on_piece` the body of a success, and turns any other reply into an error.
absl::Status Call(const Endpoint& router, std::string_view path, const std::optional<std::string>& json_body,
                  const std::function<absl::Status(std::string_view)>& on_piece) {
  int last_code = 0;
  std::string error_body;
  ABSL_RETURN_IF_ERROR(SendRequest(router, path, json_body, [&](int code, std::string_view piece) {
    last_code = code;
    if (code == 200) return on_piece(piece);
    error_body += piece;
    return absl::OkStatus();
  }));
  return last_code == 200 ? absl::OkStatus() : ReplyError(router, path, last_code, error_body);
}

// Null if the reply is not JSON.
absl::StatusOr<Json> Get(const Endpoint& router, std::string_view path) {
  std::string body;
  ABSL_RETURN_IF_ERROR(Call(router, path, std::nullopt, [&](std::string_view piece) {
    body += piece;
    return absl::OkStatus();
  }));
  return ParseJson(body).value_or(Json());
}

KvTraffic ReadTraffic(const Json& traffic) {
  return {Text(traffic, "path"), static_cast<uint64_t>(Count(traffic, "bytes"))};
}

WorkerStatus ReadWorker(const Json& worker) {
  const Json& load = Field(worker, "load");
  WorkerStatus result{.address = Text(worker, "address"),
                      .role = Text(worker, "role"),
                      .state = Text(worker, "state"),
                      .detail = Text(worker, "detail"),
                      .device = Text(worker, "device"),
                      .numerics_id = Text(worker, "numerics_id"),
                      .running_sequences = Count(load, "running_sequences"),
                      .waiting_sequences = Count(load, "waiting_sequences"),
                      .blocks_in_use = Count(load, "blocks_in_use"),
                      .num_blocks = Count(worker, "num_blocks"),
                      .computed_prompt_tokens = Count(worker, "computed_prompt_tokens"),
                      .computed_generated_tokens = Count(worker, "computed_generated_tokens")};
  for (const Json& traffic : Field(worker, "kv_paths")) result.kv_paths.push_back(ReadTraffic(traffic));
  return result;
}

std::string WriteChatRequest(const ChatRequest& request) {
  Json body;
  for (const auto& [role, content] : request.messages) {
    body["messages"].push_back(Json{{"role", role}, {"content", content}});
  }
  if (request.model) body["model"] = *request.model;
  if (request.temperature) body["temperature"] = *request.temperature;
  if (request.max_tokens) body["max_tokens"] = *request.max_tokens;
  body["stream"] = true;
  body["stream_options"]["include_usage"] = true;
  body["return_trace"] = true;
  // A terminal can send bytes that are not UTF-8, as when a backspace erases half a character.
  return body.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

// Adds one line of a stream of server-sent events to `reply`.
absl::Status ReadEventLine(std::string_view line, const std::function<void(std::string_view)>& on_text,
                           ChatReply& reply) {
  if (!absl::ConsumePrefix(&line, "data:") || absl::StripAsciiWhitespace(line) == "[DONE]") {
    return absl::OkStatus();
  }
  const absl::StatusOr<Json> chunk = ParseJson(line);
  ABSL_RETURN_IF_ERROR(WithContext(chunk.status(), "the server sent a broken event"));
  if (const Json& error = Field(*chunk, "error"); !error.is_null()) {
    return absl::UnknownError(Text(error, "message"));
  }
  for (const Json& choice : Field(*chunk, "choices")) {
    const std::string text = Text(Field(choice, "delta"), "content");
    reply.text += text;
    reply.finish_reason = Text(choice, "finish_reason");
    on_text(text);
  }
  if (const Json& usage = Field(*chunk, "usage"); usage.is_object()) {
    reply.prompt_tokens = Count(usage, "prompt_tokens");
    reply.completion_tokens = Count(usage, "completion_tokens");
  }
  if (const Json& transfer = Field(Field(*chunk, "trace"), "transfer"); transfer.is_object()) {
    reply.transfer = ReadTraffic(transfer);
    const Json& seconds = Field(transfer, "seconds");
    if (seconds.is_number()) reply.transfer_seconds = seconds.get<double>();
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ServicePorts> ReadReadyFile(const std::filesystem::path& path) {
  ABSL_ASSIGN_OR_RETURN(const Json file, ReadJsonFile(path));
  return ServicePorts{static_cast<int>(Count(file, "port")), static_cast<int>(Count(file, "grpc_port"))};
}

absl::StatusOr<ClusterStatus> FetchStatus(const Endpoint& router) {
  ABSL_ASSIGN_OR_RETURN(const Json page, Get(router, "/status"));
  if (!Field(page, "workers").is_array()) return NotARouter(router, "/status", "lists no workers");
  ClusterStatus status{.model = Text(page, "model"),
                       .ready = Field(page, "ready") == true,
                       .running_requests = Count(Field(page, "requests"), "running"),
                       .waiting_requests = Count(Field(page, "requests"), "waiting"),
                       .json = page.dump(2, ' ', /*ensure_ascii=*/true)};
  for (const Json& worker : Field(page, "workers")) status.workers.push_back(ReadWorker(worker));
  std::ranges::stable_partition(status.workers, [](const auto& worker) { return worker.role == "prefill"; });
  return status;
}

absl::StatusOr<std::vector<std::string>> FetchModelNames(const Endpoint& router) {
  ABSL_ASSIGN_OR_RETURN(const Json page, Get(router, "/v1/models"));
  std::vector<std::string> names;
  for (const Json& model : Field(page, "data")) names.push_back(Text(model, "id"));
  if (names.empty()) return NotARouter(router, "/v1/models", "lists no model");
  return names;
}

absl::StatusOr<ChatReply> StreamChat(const Endpoint& router, const ChatRequest& request,
                                     const std::function<void(std::string_view)>& on_text) {
  ChatReply reply;
  std::string pending;
  const auto read_lines = [&](std::string_view piece) -> absl::Status {
    pending += piece;
    for (size_t end = 0; (end = pending.find('\n')) != std::string::npos; pending.erase(0, end + 1)) {
      ABSL_RETURN_IF_ERROR(ReadEventLine(std::string_view(pending).substr(0, end), on_text, reply));
    }
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(Call(router, "/v1/chat/completions", WriteChatRequest(request), read_lines));
  if (reply.finish_reason.empty()) return absl::UnavailableError("the server broke off its answer");
  return reply;
}

}  // namespace baton::cli
