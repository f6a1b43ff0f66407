// Which tools a chat request lets the model call, or makes it call.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "engine/core/request.h"
#include "engine/text/parsers/output_parser.h"
#include "engine/text/parsers/tool_set.h"

namespace baton::router {

struct ToolUse {
  // Reads `tools`, `tool_choice` and `parallel_tool_calls` from the body of a chat request.
  static absl::StatusOr<ToolUse> FromJson(const Json& body);

  // Unset unless a call is forced.
  absl::StatusOr<std::optional<Constraint>> ForcedCall() const;

  ToolSet tools;
  ToolChoice choice = ToolChoice::kNone;
  std::string function_name;  // For kNamed.
  bool parallel_calls = true;
};

}  // namespace baton::router
