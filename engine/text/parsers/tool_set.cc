#include "engine/text/parsers/tool_set.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace baton {
namespace {

// References may form a cycle, so the search for a parameter's types visits no more schemas than this.
constexpr int kMaxSchemasVisited = 64;

struct Tool {
  std::string name;
  Json parameters;
};

// Null if there is no such member, or no object.
const Json& Member(const Json& object, std::string_view key) {
  static const Json null;
  const auto found = object.is_object() ? object.find(key) : object.end();
  return found != object.end() ? *found : null;
}

absl::StatusOr<Tool> ReadTool(const Json& tool, size_t index) {
  const std::string where = absl::StrCat("tools[", index, "]");
  if (const Json& type = Member(tool, "type"); !type.is_null() && type != "function") {
    return InvalidArgument(where, ".type must be \"function\"; other kinds of tool are not supported");
  }
  const Json& name = Member(Member(tool, "function"), "name");
  if (!name.is_string() || name.get_ref<const std::string&>().empty()) {
    return InvalidArgument(where, ".function.name must be a string that is not empty");
  }
  const Json& parameters = Member(Member(tool, "function"), "parameters");
  if (!parameters.is_null() && !parameters.is_object()) {
    return InvalidArgument(where, ".function.parameters must be a JSON Schema object, not ",
                           parameters.type_name());
  }
  return Tool{name.get<std::string>(), parameters};
}

// Arguments are an object even if the schema does not say so, and a function without parameters takes none.
absl::StatusOr<Json> ArgumentsSchema(const Tool& tool) {
  if (tool.parameters.empty()) {
    return Json{{"type", "object"}, {"properties", Json::object()}, {"additionalProperties", false}};
  }
  Json schema = tool.parameters;
  const Json& type = Member(schema, "type");
  const bool allows_object = type.is_array() ? std::find(type.begin(), type.end(), "object") != type.end()
                                             : type.is_null() || type == "object";
  if (!allows_object) {
    return InvalidArgument("the parameters of tool '", tool.name, "' must have the type \"object\"");
  }
  const bool is_composed = std::ranges::any_of(std::array{"$ref", "anyOf", "oneOf", "allOf"},
                                               [&](const char* key) { return schema.contains(key); });
  if (!is_composed) schema["type"] = "object";
  return schema;
}

// Makes references to the schema's own parts right for its new place, `root`.
void MoveReferences(Json& schema, std::string_view root) {
  if (schema.is_array()) {
    for (Json& element : schema) MoveReferences(element, root);
  }
  if (!schema.is_object()) return;
  for (auto& [key, value] : schema.get_ref<Json::object_t&>()) {
    if (key == "$ref" && value.is_string()) {
      auto& target = value.get_ref<std::string&>();
      if (target == "#" || target.starts_with("#/")) target.replace(0, 1, root);
    } else if (key == "properties" || key == "patternProperties" || key == "$defs" || key == "definitions" ||
               key == "dependentSchemas" || key == "dependencies") {
      // The keys here are the user's names, not keywords.
      for (Json& member : value) MoveReferences(member, root);
    } else if (key != "const" && key != "enum" && key != "default" && key != "examples") {
      MoveReferences(value, root);
    }
  }
}

// Finds the types of one parameter, through references and alternatives.
class TypeSearch {
 public:
  explicit TypeSearch(const Json& root) : root_(root) {}

  ToolSet::Types Of(std::string_view parameter) {
    Visit(root_, [&](const Json& object) {
      Visit(Member(Member(object, "properties"), parameter), [&](const Json& schema) { AddTypes(schema); });
    });
    return types_;
  }

 private:
  void Visit(const Json& schema, absl::FunctionRef<void(const Json&)> action) {
    if (!schema.is_object() || ++visited_ > kMaxSchemasVisited) return;
    action(schema);
    if (const Json& target = Member(schema, "$ref"); target.is_string()) {
      Visit(Resolve(target.get_ref<const std::string&>()), action);
    }
    for (const std::string_view keyword : {"anyOf", "oneOf", "allOf"}) {
      for (const Json& part : Member(schema, keyword)) Visit(part, action);
    }
  }

  const Json& Resolve(std::string_view pointer) const {
    absl::ConsumePrefix(&pointer, "#");
    const Json* schema = &root_;
    for (const std::string_view step : absl::StrSplit(pointer, '/', absl::SkipEmpty())) {
      schema = &Member(*schema, absl::StrReplaceAll(step, {{"~1", "/"}, {"~0", "~"}}));
    }
    return *schema;
  }

  // Iterating over null gives nothing, and over a string the string itself.
  void AddTypes(const Json& schema) {
    for (const Json& type : Member(schema, "type")) Add(type == "string", type == "null");
    if (schema.contains("type")) return;
    for (const Json& value : Member(schema, "enum")) Add(value.is_string(), value.is_null());
    if (schema.contains("const")) Add(schema["const"].is_string(), schema["const"].is_null());
  }

  void Add(bool is_string, bool is_null) {
    (is_string ? types_.string : is_null ? types_.null : types_.other) = true;
  }

  const Json& root_;
  ToolSet::Types types_;
  int visited_ = 0;
};

}  // namespace

struct ToolSet::Tools {
  const Tool* Find(std::string_view name) const {
    const auto found = positions.find(name);
    return found != positions.end() ? &list[found->second] : nullptr;
  }

  std::vector<Tool> list;
  absl::flat_hash_map<std::string, size_t> positions;
};

ToolSet::ToolSet() : tools_(std::make_shared<Tools>()) {}

ToolSet::ToolSet(std::shared_ptr<const Tools> tools) : tools_(std::move(tools)) {}

absl::StatusOr<ToolSet> ToolSet::FromJson(const Json& tools) {
  if (!tools.is_null() && !tools.is_array()) {
    return InvalidArgument("tools must be an array, not ", tools.type_name());
  }
  auto read = std::make_shared<Tools>();
  for (size_t i = 0; i < tools.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(Tool tool, ReadTool(tools[i], i));
    // Of two tools with one name, the first counts.
    if (read->positions.try_emplace(tool.name, read->list.size()).second)
      read->list.push_back(std::move(tool));
  }
  return ToolSet(std::move(read));
}

bool ToolSet::empty() const { return tools_->list.empty(); }

bool ToolSet::Has(std::string_view name) const { return tools_->Find(name) != nullptr; }

absl::StatusOr<std::string> ToolSet::RequiredSchema(bool parallel_calls) const {
  if (empty())
    return InvalidArgument("tool_choice is \"required\" but there are no tools; add some to `tools`");
  Json calls = Json::array();
  Json::object_t definitions;
  definitions.reserve(tools_->list.size());
  for (const Tool& tool : tools_->list) {
    // Each tool's schema moves whole, so its definitions cannot meet another's.
    const std::string key = absl::StrCat("tool_", calls.size());
    const std::string root = absl::StrCat("#/$defs/", key);
    ABSL_ASSIGN_OR_RETURN(Json parameters, ArgumentsSchema(tool));
    parameters.erase("$id");
    parameters.erase("$schema");
    MoveReferences(parameters, root);
    definitions.Container::emplace_back(key, std::move(parameters));  // Without the search for an equal key.
    calls.push_back({{"type", "object"},
                     {"properties",
                      {{"name", {{"type", "string"}, {"enum", Json::array({tool.name})}}},
                       {"parameters", {{"$ref", root}}}}},
                     {"required", Json::array({"name", "parameters"})},
                     {"additionalProperties", false}});
  }
  Json schema = {{"type", "array"}, {"minItems", 1}};
  if (!parallel_calls) schema["maxItems"] = 1;
  schema["items"]["anyOf"] = std::move(calls);
  schema["$defs"] = std::move(definitions);
  return schema.dump();
}

absl::StatusOr<std::string> ToolSet::NamedSchema(std::string_view name) const {
  const Tool* tool = tools_->Find(name);
  if (tool == nullptr) {
    return InvalidArgument("tool_choice names the function '", name, "', which is not in `tools`");
  }
  ABSL_ASSIGN_OR_RETURN(const Json schema, ArgumentsSchema(*tool));
  return schema.dump();
}

ToolSet::Types ToolSet::ParameterTypes(std::string_view tool, std::string_view parameter) const {
  const Tool* found = tools_->Find(tool);
  return found != nullptr ? TypeSearch(found->parameters).Of(parameter) : Types();
}

}  // namespace baton
