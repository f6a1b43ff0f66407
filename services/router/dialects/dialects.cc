#include "services/router/dialects/dialects.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/json.h"
#include "base/status.h"
#include "services/router/dialects/messages.h"
#include "services/router/dialects/responses.h"
#include "services/router/openai/reply_writer.h"
#include "services/router/openai/requests.h"

namespace baton::router {

absl::StatusOr<HttpCall> ParseCall(Dialect dialect, std::string_view body) {
  ABSL_ASSIGN_OR_RETURN(Json json, ParseJson(body));
  HttpCall call;
  std::string echo;
  if (dialect == Dialect::kResponses) {
    echo = EchoOfResponsesRequest(json);
    ABSL_ASSIGN_OR_RETURN(json, ResponsesAsChat(json));
  } else if (dialect == Dialect::kMessages) {
    ABSL_ASSIGN_OR_RETURN(json, MessagesAsChat(json));
  }
  const Route route = dialect == Dialect::kCompletions ? Route::kCompletions : Route::kChat;
  ABSL_ASSIGN_OR_RETURN(OpenAiRequest request, ReadOpenAiRequest(route, json));
  request.format.model = request.generation.model;
  call.generation = std::move(request.generation);
  call.stream = request.format.stream;
  call.new_encoder = [dialect, echo = std::move(echo), format = std::move(request.format)](
                         const ServedModel& model, std::string_view id,
                         int64_t created) -> std::unique_ptr<ReplyEncoder> {
    if (dialect == Dialect::kResponses)
      return NewResponsesEncoder(echo, model.ReplyName(format.model), id, created);
    if (dialect == Dialect::kMessages) return NewMessagesEncoder(model.ReplyName(format.model), id);
    return std::make_unique<ReplyWriter>(format, model, id, created);
  };
  return call;
}

std::string ErrorBodyFor(std::string_view path, int http_status, std::string_view message) {
  const bool is_anthropic = path.starts_with(PathOf(Dialect::kMessages));
  return is_anthropic ? MessagesErrorBody(http_status, message) : ErrorBody(http_status, message);
}

}  // namespace baton::router
