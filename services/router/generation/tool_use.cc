#include "services/router/generation/tool_use.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/status.h"
#include "services/router/generation/json_fields.h"
#include "services/router/generation/output_constraint.h"

namespace baton::router {
namespace {

absl::Status ReadChoice(const Json& choice, ToolUse& use) {
  if (choice == "none" || choice == "auto" || choice == "required") {
    use.choice = choice == "none"   ? ToolChoice::kNone
                 : choice == "auto" ? ToolChoice::kAuto
                                    : ToolChoice::kRequired;
    return absl::OkStatus();
  }
  const Json* function = JsonFields(choice).Find("function");
  if (function == nullptr) {
    return InvalidArgument(R"(tool_choice must be "none", "auto", "required" or )",
                           R"({"type": "function", "function": {"name": ...}})");
  }
  use.choice = ToolChoice::kNamed;
  JsonFields fields(*function, "tool_choice.function");
  fields.ReadRequired("name", use.function_name);
  return fields.status();
}

}  // namespace

absl::StatusOr<ToolUse> ToolUse::FromJson(const Json& body) {
  JsonFields fields(body);
  ToolUse use{.choice = ToolChoice::kAuto};
  fields.Read("parallel_tool_calls", use.parallel_calls);
  if (const Json* choice = fields.Find("tool_choice")) fields.Check(ReadChoice(*choice, use));
  ABSL_RETURN_IF_ERROR(fields.status());
  if (const Json* tools = fields.Find("tools"); tools != nullptr && use.choice != ToolChoice::kNone) {
    ABSL_ASSIGN_OR_RETURN(use.tools, ToolSet::FromJson(*tools));
  }
  if (use.choice == ToolChoice::kAuto && use.tools.empty()) use.choice = ToolChoice::kNone;
  return use;
}

absl::StatusOr<std::optional<Constraint>> ToolUse::ForcedCall() const {
  if (choice != ToolChoice::kRequired && choice != ToolChoice::kNamed) return std::nullopt;
  ABSL_ASSIGN_OR_RETURN(const std::string schema, choice == ToolChoice::kNamed
                                                      ? tools.NamedSchema(function_name)
                                                      : tools.RequiredSchema(parallel_calls));
  absl::StatusOr<Constraint> constraint = SchemaConstraint(schema);
  if (!constraint.ok()) return WithContext(constraint.status(), "tools");
  return *std::move(constraint);
}

}  // namespace baton::router
