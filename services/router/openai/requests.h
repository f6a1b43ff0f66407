// Reads the bodies of the HTTP routes. Every error is InvalidArgument, and names the field.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/ids.h"
#include "base/json.h"
#include "engine/core/adapters.h"
#include "services/router/generation/generation_request.h"

namespace baton::router {

enum class Route : uint8_t { kCompletions, kChat };

// What a reply holds, and in which form.
struct ReplyFormat {
  Route route = Route::kCompletions;
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage_stats = false;
  bool echo = false;
  std::optional<int> logprobs;
  std::optional<int> prompt_logprobs;
  bool return_token_ids = false;
  bool return_tokens_as_token_ids = false;
  bool return_trace = false;
  std::string model;  // As the request has it.
};

struct OpenAiRequest {
  GenerationRequest generation;
  ReplyFormat format;
};

absl::StatusOr<OpenAiRequest> ParseOpenAiRequest(Route route, std::string_view body);
absl::StatusOr<OpenAiRequest> ReadOpenAiRequest(Route route, const Json& json);

struct TokenizeRequest {
  std::string model;
  Prompt prompt;
  std::optional<bool> add_special_tokens;
  bool return_token_strs = false;
};

absl::StatusOr<TokenizeRequest> ParseTokenizeRequest(std::string_view body);

struct DetokenizeRequest {
  std::string model;
  std::vector<TokenId> tokens;
};

absl::StatusOr<DetokenizeRequest> ParseDetokenizeRequest(std::string_view body);

struct AdapterRequest {
  AdapterOrder order;
  std::string base_model;  // Empty means the served one.
};

absl::StatusOr<AdapterRequest> ParseAdapterRequest(std::string_view body, bool loads);

}  // namespace baton::router
