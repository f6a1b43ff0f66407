// Turns a client's request into the explicit, checked requests that workers take.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/request.h"
#include "services/router/generation/choice_parser.h"
#include "services/router/generation/generation_request.h"
#include "services/router/generation/served_model.h"

namespace baton::router {

// Each choice has its own stop matcher and each prompt its own salt, so these bound a request's memory.
inline constexpr int kMaxChoicesPerRequest = 4096;
inline constexpr int kMaxStopStrings = 256;
inline constexpr int kMaxStopBytes = 8192;
inline constexpr int kMaxCacheSaltBytes = 1024;

struct GenerationPlan {
  std::vector<Request> requests;    // One per prompt, each with choices 0 to n - 1.
  std::vector<std::string> echoes;  // One per prompt: what its choices' text starts with.
  TextOptions text;                 // Its stop_token_ids are the client's own, less the model's.
  // The client wants no token. A worker always samples one, which is then dropped.
  bool score_only = false;
  std::optional<ParsingPlan> parsing;  // Unset if the output can only be content.
};

// Renders and tokenizes, which is slow.
absl::StatusOr<GenerationPlan> PlanGeneration(const GenerationRequest& request, const ServedModel& model,
                                              const RequestLimits& limits);

}  // namespace baton::router
