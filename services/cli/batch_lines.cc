#include "services/cli/batch_lines.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_join.h"
#include "base/json.h"
#include "base/status.h"

namespace baton::cli {
namespace {

constexpr auto kPaths = std::to_array<std::string_view>(
    {"/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"});

absl::Status Read(std::string_view text, BatchRequest& request) {
  ABSL_ASSIGN_OR_RETURN(Json json, ParseJson(text));
  if (!json.is_object()) return InvalidArgument("a request must be a JSON object");
  if (!json["custom_id"].is_string()) return InvalidArgument("custom_id must be a string");
  request.custom_id = json["custom_id"].get<std::string>();
  if (!json["method"].is_null() && json["method"] != "POST") return InvalidArgument("method must be POST");
  if (json["url"].is_string()) request.path = json["url"].get<std::string>();
  if (std::ranges::count(kPaths, request.path) == 0)
    return InvalidArgument("url must be one of ", absl::StrJoin(kPaths, ", "));
  Json& body = json["body"];
  if (!body.is_object()) return InvalidArgument("body must be an object");
  body.erase("stream");  // A result is one object.
  request.body = body.dump();
  return absl::OkStatus();
}

// In ASCII, since some readers take Unicode's other line breaks for the end of a line.
std::string Line(const BatchRequest& request, Json response, Json error) {
  const Json result = {{"id", absl::StrCat("batch_req_", request.line)},
                       {"custom_id", request.custom_id ? Json(*request.custom_id) : Json()},
                       {"response", std::move(response)},
                       {"error", std::move(error)}};
  return result.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace

BatchRequest ParseBatchLine(std::string_view text, int64_t line) {
  BatchRequest request{.line = line};
  request.error = Read(text, request);
  return request;
}

std::string ResponseLine(const BatchRequest& request, int http_status, std::string_view body) {
  Json reply = ParseJson(body).value_or(Json(body));
  const Json request_id = reply.contains("id") ? reply["id"] : Json("");
  Json error;
  if (http_status != 200) {
    const bool explains = reply.contains("error") && reply["error"].contains("message");
    error = {{"code", absl::StrCat("http_", http_status)},
             {"message", explains ? reply["error"]["message"] : Json(absl::StrCat("HTTP ", http_status))},
             {"line", request.line}};
  }
  return Line(request, {{"status_code", http_status}, {"request_id", request_id}, {"body", std::move(reply)}},
              std::move(error));
}

std::string ErrorLine(const BatchRequest& request, const absl::Status& error) {
  const char* code = absl::IsInvalidArgument(error) ? "invalid_request" : "no_reply";
  return Line(request, nullptr, {{"code", code}, {"message", error.message()}, {"line", request.line}});
}

}  // namespace baton::cli
