#include "services/router/generation/generation_request.h"

#include "base/status.h"
#include "services/router/generation/json_fields.h"

namespace baton::router {

absl::Status ReadChat(const Json& body, GenerationRequest& request) {
  ABSL_ASSIGN_OR_RETURN(request.prompts.emplace_back(), Conversation::FromJson(body));
  ABSL_ASSIGN_OR_RETURN(request.tool_use, ToolUse::FromJson(body));
  JsonFields fields(body);
  fields.Read("include_reasoning", request.include_reasoning);
  return fields.status();
}

}  // namespace baton::router
