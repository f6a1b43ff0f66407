// What a client asks for, whichever protocol it came by.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "base/ids.h"
#include "base/json.h"
#include "engine/core/request.h"
#include "services/router/generation/conversation.h"
#include "services/router/generation/tool_use.h"

namespace baton::router {

using Prompt = std::variant<std::string, std::vector<TokenId>, Conversation>;

// How tokens become a choice's text, and where that text ends.
struct TextOptions {
  std::vector<std::string> stop;
  std::vector<TokenId> stop_token_ids;
  bool include_stop_str_in_output = false;
  bool skip_special_tokens = true;
  std::vector<TokenId> kept_special_tokens;  // Not skipped, because a parser needs them.
};

// Fields have the names and meanings of docs/api.md, and have not been checked.
struct GenerationRequest {
  std::string model;  // Empty means the served one.
  std::vector<Prompt> prompts;
  std::optional<bool> add_special_tokens;
  int n = 1;

  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  float frequency_penalty = 0;
  float presence_penalty = 0;
  std::map<TokenId, float> logit_bias;
  std::optional<uint64_t> seed;

  std::optional<int> max_tokens;
  std::optional<int> default_max_tokens;  // The route's. Unset means the rest of the context.
  int min_tokens = 0;
  bool ignore_eos = false;
  TextOptions text;

  std::optional<int> logprobs;
  std::optional<int> prompt_logprobs;
  bool echo = false;

  int priority = 0;
  std::string cache_salt;

  std::optional<Constraint> constraint;
  // With a conversation only.
  std::optional<ToolUse> tool_use;
  bool include_reasoning = true;
};

// Reads the conversation, as the one prompt, and its tools from an object in the form of an OpenAI chat
// request.
absl::Status ReadChat(const Json& body, GenerationRequest& request);

}  // namespace baton::router
