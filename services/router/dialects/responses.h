// OpenAI's /v1/responses, with nothing stored between requests.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "services/router/openai/reply_encoder.h"

namespace baton::router {

absl::StatusOr<Json> ResponsesAsChat(const Json& body);
// The members that a response repeats from its request, as JSON without the braces.
std::string EchoOfResponsesRequest(const Json& body);

std::unique_ptr<ReplyEncoder> NewResponsesEncoder(std::string echo, std::string_view model,
                                                  std::string_view request_id, int64_t created);

}  // namespace baton::router
