#include "services/router/generation/schema_overlap.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <string>

namespace baton::router {
namespace {

// Null unless the schema lists them.
Json ValuesOf(const Json& schema) {
  if (schema.contains("const")) return Json::array({schema["const"]});
  return schema.contains("enum") ? schema["enum"] : Json();
}

// Empty if it has none.
std::string KindOf(const Json& schema) {
  const std::string type = schema.is_object() ? schema.value("type", "") : "";
  return type == "integer" ? "number" : type;
}

bool Excludes(const Json& source, const Json& judge);

bool ObjectExcludes(const Json& source, const Json& judge) {
  const Json& written = source["properties"];
  const Json& judged = judge["properties"];
  const auto has_other_constant = [&](const Json& name) {
    const auto rule = judged.find(name.get_ref<const std::string&>());
    return rule != judged.end() && !ValuesOf(*rule).is_null() && Excludes(written[rule.key()], *rule);
  };
  const auto is_never_written = [&](const Json& name) {
    return !written.contains(name.get_ref<const std::string&>());
  };
  const bool is_closed = source["additionalProperties"] == false && !source.contains("patternProperties");
  return std::ranges::any_of(source["required"], has_other_constant) ||
         (is_closed && std::ranges::any_of(judge["required"], is_never_written));
}

// Whether every value that is generated for `source` fails `judge`.
bool Excludes(const Json& source, const Json& judge) {
  if (source.contains("anyOf")) {
    return std::ranges::all_of(source["anyOf"], [&](const Json& branch) { return Excludes(branch, judge); });
  }
  if (judge.contains("anyOf")) {
    return std::ranges::all_of(judge["anyOf"], [&](const Json& branch) { return Excludes(source, branch); });
  }
  const Json written = ValuesOf(source);
  const Json judged = ValuesOf(judge);
  const std::string kind = KindOf(written.is_null() ? source : judge);
  if (!written.is_null() && !judged.is_null()) {
    const std::set<Json> accepted(judged.begin(), judged.end());
    // Containers can be equal in another order of their keys.
    return std::ranges::none_of(
        written, [&](const Json& value) { return value.is_structured() || accepted.contains(value); });
  }
  if (kind.empty()) return false;
  if (const Json& listed = written.is_null() ? judged : written; !listed.is_null()) {
    return std::ranges::none_of(listed, [&](const Json& value) { return HasType(value, kind); });
  }
  if (KindOf(judge) != kind) return !KindOf(judge).empty();
  return kind == "object" && ObjectExcludes(source, judge);
}

}  // namespace

bool HasType(const Json& value, std::string_view type) {
  if (type == "integer") return value.is_number() && value.get<double>() == std::floor(value.get<double>());
  return type == value.type_name();
}

bool AreExclusive(const Json& branches) {
  constexpr size_t kMaxBranches = 256;  // Every pair is compared.
  return branches.size() <= kMaxBranches && std::ranges::all_of(branches, [&](const Json& source) {
           return std::ranges::all_of(
               branches, [&](const Json& judge) { return &source == &judge || Excludes(source, judge); });
         });
}

}  // namespace baton::router
