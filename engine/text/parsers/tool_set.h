// A request's tools, as the parsers and the constraints of `tool_choice` need them.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/json.h"

namespace baton {

// Immutable: copies are cheap, and any number of threads may use one.
class ToolSet {
 public:
  // No tools.
  ToolSet();

  // `tools` is null, or an array of {"type": "function", "function": {"name", "parameters"}} as in a chat
  // request. Errors are InvalidArgument and fit to show to the client.
  static absl::StatusOr<ToolSet> FromJson(const Json& tools);

  bool empty() const;
  bool Has(std::string_view name) const;

  // The text of the JSON Schema for tool_choice "required": an array of one or more {"name", "parameters"},
  // or of exactly one without `parallel_calls`. InvalidArgument if there are no tools.
  absl::StatusOr<std::string> RequiredSchema(bool parallel_calls) const;

  // The same for a named function: its parameters. InvalidArgument if there is no such tool.
  absl::StatusOr<std::string> NamedSchema(std::string_view name) const;

  // The JSON types that a parameter's schema allows, for formats that write values without quotes. None are
  // set if the schema does not say.
  struct Types {
    bool string = false;
    bool null = false;
    bool other = false;
  };
  Types ParameterTypes(std::string_view tool, std::string_view parameter) const;

 private:
  struct Tools;

  explicit ToolSet(std::shared_ptr<const Tools> tools);

  std::shared_ptr<const Tools> tools_;
};

}  // namespace baton
