#include "engine/text/jinja/json_value.h"

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "engine/text/jinja/budget.h"

namespace baton::jinja {

Value FromJson(const Json& json) {
  const RecursionGuard guard;
  if (const auto* text = json.get_ptr<const Json::string_t*>()) return Value::String(*text);
  if (const auto* truth = json.get_ptr<const Json::boolean_t*>()) return Value::Bool(*truth);
  if (const auto* number = json.get_ptr<const Json::number_float_t*>()) return Value::Float(*number);
  if (const auto* natural = json.get_ptr<const Json::number_unsigned_t*>()) {
    if (std::in_range<int64_t>(*natural)) return Value::Int(static_cast<int64_t>(*natural));
    return Value::Float(static_cast<double>(*natural));
  }
  if (const auto* integer = json.get_ptr<const Json::number_integer_t*>()) return Value::Int(*integer);
  if (const auto* array = json.get_ptr<const Json::array_t*>()) {
    Budget::CheckItems(array->size());
    std::vector<Value> items;
    items.reserve(array->size());
    for (const Json& item : *array) items.push_back(FromJson(item));
    return Value::List(std::move(items));
  }
  if (const auto* object = json.get_ptr<const Json::object_t*>()) {
    std::vector<Entry> entries;
    for (const auto& [key, value] : *object) entries.push_back({Value::String(key), FromJson(value)});
    return Value::Dict(std::move(entries));
  }
  return {};
}

absl::StatusOr<Value> ReadOptionalJsonObject(const std::filesystem::path& path) {
  const absl::StatusOr<Json> json = ReadJsonFile(path);
  if (absl::IsNotFound(json.status())) return Value::Dict({});
  if (!json.ok()) return json.status();
  if (!json->is_object()) return InvalidArgument(path.string(), " does not hold a JSON object");
  return FromJson(*json);
}

}  // namespace baton::jinja
