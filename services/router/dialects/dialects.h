// The four routes that generate. /v1/responses and /v1/messages are translated into chat requests, so a
// conversation renders to the same tokens whichever way it came.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "services/router/generation/generation_request.h"
#include "services/router/generation/served_model.h"
#include "services/router/openai/reply_encoder.h"

namespace baton::router {

enum class Dialect : uint8_t { kCompletions, kChat, kResponses, kMessages };

constexpr std::string_view PathOf(Dialect dialect) {
  if (dialect == Dialect::kCompletions) return "/v1/completions";
  if (dialect == Dialect::kChat) return "/v1/chat/completions";
  return dialect == Dialect::kResponses ? "/v1/responses" : "/v1/messages";
}

struct HttpCall {
  GenerationRequest generation;
  bool stream = false;
  // The model must outlive the encoder. `created` is in Unix seconds.
  std::function<std::unique_ptr<ReplyEncoder>(const ServedModel& model, std::string_view request_id,
                                              int64_t created)>
      new_encoder;
};

// Every error is InvalidArgument, and names the field.
absl::StatusOr<HttpCall> ParseCall(Dialect dialect, std::string_view body);

// The error object that the clients of `path` expect.
std::string ErrorBodyFor(std::string_view path, int http_status, std::string_view message);

}  // namespace baton::router
