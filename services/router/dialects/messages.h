// Anthropic's /v1/messages.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "services/router/openai/reply_encoder.h"

namespace baton::router {

absl::StatusOr<Json> MessagesAsChat(const Json& body);

std::unique_ptr<ReplyEncoder> NewMessagesEncoder(std::string_view model, std::string_view request_id);
std::string MessagesErrorBody(int http_status, std::string_view message);

}  // namespace baton::router
