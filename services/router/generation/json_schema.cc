#include "services/router/generation/json_schema.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <deque>
#include <initializer_list>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/numbers.h"
#include "base/status.h"
#include "engine/core/request.h"
#include "engine/text/utf8.h"
#include "services/router/generation/schema_overlap.h"

namespace baton::router {
namespace {

constexpr size_t kMaxInputBytes = size_t{1} << 20;
constexpr int kMaxSchemas = 5000;  // Folding copies some, so these are counted in the result.
constexpr int kMaxDepth = 60;      // Each takes two of kMaxJsonDepth.
constexpr size_t kMaxConjuncts = 64;
constexpr size_t kMaxPatternBytes = 4096;
// A bound on how many properties appear takes a rule for each count at each property.
constexpr size_t kMaxCountedProperties = 64;

using Names = std::initializer_list<std::string_view>;
constexpr Names kUnsupported = {"not",
                                "if",
                                "contains",
                                "dependencies",
                                "dependentRequired",
                                "dependentSchemas",
                                "$dynamicRef",
                                "$recursiveRef",
                                "unevaluatedProperties",
                                "unevaluatedItems",
                                "uniqueItems"};
constexpr Names kOfObjects = {"properties",    "required",      "additionalProperties", "patternProperties",
                              "propertyNames", "minProperties", "maxProperties"};
constexpr Names kOfArrays = {"items", "prefixItems", "additionalItems", "minItems", "maxItems"};
constexpr Names kOfStrings = {"pattern", "minLength", "maxLength", "format"};
constexpr Names kOfNumbers = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"};
constexpr Names kOfAnyType = {"type", "enum", "const"};
constexpr Names kAlternatives = {"anyOf", "oneOf"};
constexpr Names kTypes = {"object", "array", "string", "number", "integer", "boolean", "null"};
constexpr Names kFormats = {
    "date", "time", "date-time", "duration",      "email",        "hostname",     "ipv4",
    "ipv6", "uuid", "uri",       "uri-reference", "uri-template", "json-pointer", "relative-json-pointer"};
constexpr Names kUnsupportedFormats = {"idn-email", "idn-hostname", "iri", "iri-reference", "regex"};

bool IsAmong(std::string_view name, Names names) { return std::ranges::count(names, name) > 0; }

const Json* Member(const Json& object, std::string_view name) {
  const auto found = object.find(name);
  return found == object.end() || (found->is_null() && name != "const") ? nullptr : &*found;
}

// Schemas that a value must all satisfy, and where they stand.
struct Conjunction {
  std::vector<const Json*> parts;
  std::string path;
  int depth = 0;
  size_t expanded = 0;                // The first so many parts have had their $ref and allOf added.
  std::vector<const Json*> resolved;  // The anyOf and oneOf lists of which a branch is among the parts.

  std::vector<const Json*> Values(std::string_view keyword) const {
    std::vector<const Json*> values;
    for (const Json* part : parts) {
      if (const Json* value = Member(*part, keyword)) values.push_back(value);
    }
    return values;
  }
  std::optional<std::string_view> FirstOf(Names keywords) const {
    const auto* found =
        std::ranges::find_if(keywords, [this](auto keyword) { return !Values(keyword).empty(); });
    return found == keywords.end() ? std::nullopt : std::optional(*found);
  }
  Conjunction Child(std::vector<const Json*> schemas, std::string_view step) const {
    return {
        .parts = std::move(schemas), .path = absl::StrCat(path, "/", step.substr(0, 64)), .depth = depth + 1};
  }
  absl::Status Refuse(std::string_view keyword, std::string_view problem) const {
    return InvalidArgument("the schema cannot be enforced: '", keyword, "' at ", RepairUtf8(path), " ",
                           problem);
  }

  // Null if no part has the keyword.
  absl::StatusOr<const Json*> Only(std::string_view keyword) const {
    const std::vector<const Json*> values = Values(keyword);
    if (values.empty()) return nullptr;
    if (std::ranges::all_of(values, [&](const Json* value) { return *value == *values.front(); }))
      return values.front();
    return Refuse(keyword, "has several values that must all hold");
  }

  // The tightest of a keyword that starts with "min" or "max", or is an exclusive bound. Null if there is
  // none.
  absl::StatusOr<Json> Bound(std::string_view keyword) const {
    const bool is_lower = keyword.starts_with("min") || keyword == "exclusiveMinimum";
    Json tightest;
    for (const Json* value : Values(keyword)) {
      if (!value->is_number()) return Refuse(keyword, "must be a number");
      if (tightest.is_null() || (is_lower ? *value > tightest : *value < tightest)) tightest = *value;
    }
    return tightest;
  }

  // Copies those that bound anything.
  absl::Status CopyCounts(Names keywords, Json& out) const {
    for (const std::string_view keyword : keywords) {
      ABSL_ASSIGN_OR_RETURN(const Json count, Bound(keyword));
      if (count.is_null()) continue;
      if (!HasType(count, "integer") || count < 0) return Refuse(keyword, "must be a whole number");
      const auto value =
          static_cast<int>(std::min<double>(count.get<double>(), std::numeric_limits<int>::max()));
      if (value != (keyword.starts_with("min") ? 0 : std::numeric_limits<int>::max())) out[keyword] = value;
    }
    return absl::OkStatus();
  }
};

// Whether `part` says anything that `schema` has yet to take in, apart from its $ref and allOf.
bool Asserts(const Json& part, const Conjunction& schema) {
  if (!part.is_object()) return part != true;
  return std::ranges::any_of(part.get_ref<const Json::object_t&>(), [&](const auto& member) {
    const std::string_view keyword = member.first;
    if (IsAmong(keyword, kAlternatives)) return std::ranges::count(schema.resolved, &member.second) == 0;
    return std::ranges::any_of(
        std::array{kUnsupported, kOfObjects, kOfArrays, kOfStrings, kOfNumbers, kOfAnyType},
        [&](Names names) { return IsAmong(keyword, names); });
  });
}

std::string DecodePointerStep(std::string_view step) {
  std::string text;
  for (size_t i = 0; i < step.size(); ++i) {
    std::string byte;
    const bool is_escape =
        step[i] == '%' && absl::HexStringToBytes(step.substr(i + 1, 2), &byte) && !byte.empty();
    text += is_escape ? byte.front() : step[i];
    if (is_escape) i += 2;
  }
  return absl::StrReplaceAll(text, {{"~1", "/"}, {"~0", "~"}});
}

// The types that all parts allow. Without any, the one that the other keywords are about, if there is one.
absl::StatusOr<std::vector<std::string_view>> TypesOf(const Conjunction& schema) {
  std::vector<std::string_view> types(kTypes);
  for (const Json* listed : schema.Values("type")) {
    const auto is_type = [](const Json& name) {
      return name.is_string() && IsAmong(name.get_ref<const std::string&>(), kTypes);
    };
    // Iterating over a string gives the string itself.
    if (!std::all_of(listed->begin(), listed->end(), is_type))
      return schema.Refuse("type", "must name JSON's types");
    const auto allows = [&](std::string_view type) {
      return std::find(listed->begin(), listed->end(), type) != listed->end();
    };
    std::erase_if(types, [&](std::string_view type) {
      return !allows(type) && !(type == "integer" && allows("number"));
    });
  }
  if (std::ranges::count(types, "number") > 0) std::erase(types, "integer");
  if (schema.FirstOf(kOfAnyType)) return types;
  for (const auto& [keywords, type] : {std::pair(kOfObjects, "object"),
                                       {kOfArrays, "array"},
                                       {kOfNumbers, "number"},
                                       {kOfStrings, "string"}}) {
    if (schema.FirstOf(keywords)) return std::vector<std::string_view>{type};
  }
  return types;
}

absl::StatusOr<Json> FoldString(const Conjunction& schema) {
  Json out = {{"type", "string"}};
  ABSL_RETURN_IF_ERROR(schema.CopyCounts({"minLength", "maxLength"}, out));
  ABSL_ASSIGN_OR_RETURN(const Json* pattern, schema.Only("pattern"));
  ABSL_ASSIGN_OR_RETURN(const Json* format, schema.Only("format"));
  const std::string name = format != nullptr && format->is_string() ? format->get<std::string>() : "";
  if (pattern != nullptr) {
    if (!pattern->is_string() || pattern->get_ref<const std::string&>().size() > kMaxPatternBytes) {
      return schema.Refuse("pattern",
                           absl::StrCat("must be a string of at most ", HumanBytes(kMaxPatternBytes)));
    }
    out["pattern"] = *pattern;
  } else if (IsAmong(name, kUnsupportedFormats)) {
    return schema.Refuse("format", absl::StrCat("is ", name, ", which is not supported"));
  } else if (IsAmong(name, kFormats)) {
    out["format"] = name;
    if (name == "uri" && out.value("minLength", 0) == 1) out.erase("minLength");  // As pydantic writes a URL.
  } else {
    return out;
  }
  for (const char* bound : {"minLength", "maxLength"}) {
    if (out.contains(bound)) return schema.Refuse(bound, "cannot be combined with a pattern or a format");
  }
  return out;
}

absl::StatusOr<Json> FoldNumber(const Conjunction& schema, std::string_view type) {
  Json out = {{"type", type}};
  ABSL_ASSIGN_OR_RETURN(const Json* step, schema.Only("multipleOf"));
  if (step != nullptr) {
    if (!HasType(*step, "integer")) return schema.Refuse("multipleOf", "must be a whole number");
    out["type"] = "integer";
    if (*step != 1) out["multipleOf"] = *step;
  }
  for (const std::string_view keyword : {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}) {
    ABSL_ASSIGN_OR_RETURN(Json bound, schema.Bound(keyword));
    if (bound.is_null()) continue;
    if (out["type"] == "integer" && bound.is_number_float()) {
      const bool rounds_up = keyword == "minimum" || keyword == "exclusiveMaximum";
      bound = rounds_up ? std::ceil(bound.get<double>()) : std::floor(bound.get<double>());
    }
    out[keyword] = std::move(bound);
  }
  return out;
}

// Each Fold gives `false` for a schema that nothing satisfies.
class Folder {
 public:
  explicit Folder(const Json& root) : root_(root) {}

  absl::StatusOr<Json> FoldAll() {
    ABSL_ASSIGN_OR_RETURN(Json result, Fold({.parts = {&root_}, .path = "#"}));
    if (result == false) return result;
    for (int index = 0; !unfolded_.empty(); ++index, unfolded_.pop_front()) {
      ABSL_ASSIGN_OR_RETURN(result["$defs"][absl::StrCat("d", index)], Fold(unfolded_.front()));
    }
    return result;
  }

 private:
  absl::StatusOr<Json> Fold(Conjunction schema, bool must_inline = false) {
    if (++schemas_ > kMaxSchemas || schema.depth > kMaxDepth) {
      return InvalidArgument("the schema cannot be enforced: it unfolds to more than ",
                             WithCommas(kMaxSchemas), " parts or ", kMaxDepth, " levels");
    }
    if (const Json* reference = must_inline ? nullptr : LoneReference(schema))
      return Define(*reference, schema);
    ABSL_RETURN_IF_ERROR(Expand(schema));
    if (std::ranges::any_of(schema.parts, [](const Json* part) { return *part == false; }))
      return Json(false);
    for (const std::string_view keyword : kUnsupported) {
      for (const Json* value : schema.Values(keyword)) {
        const bool is_idle =
            keyword == "uniqueItems" ? *value == false : keyword.starts_with("unevaluated") && *value == true;
        if (!is_idle) return schema.Refuse(keyword, "is not supported");
      }
    }
    for (const std::string_view keyword : kAlternatives) {
      for (const Json* branches : schema.Values(keyword)) {
        if (std::ranges::count(schema.resolved, branches) == 0)
          return FoldBranches(schema, keyword, *branches, must_inline);
      }
    }
    // Otherwise it would be narrowed to one type here, and seem to overlap no other branch.
    if (must_inline && !schema.FirstOf(kOfAnyType))
      return schema.Refuse("oneOf", "needs a type in each branch");
    return FoldTypes(schema);
  }

  // A reference with nothing beside it stays one, so that schemas can be recursive.
  static const Json* LoneReference(const Conjunction& schema) {
    if (schema.parts.size() != schema.expanded + 1 || Member(*schema.parts.back(), "allOf") != nullptr)
      return nullptr;
    const bool is_alone =
        std::ranges::none_of(schema.parts, [&](const Json* part) { return Asserts(*part, schema); });
    return is_alone ? Member(*schema.parts.back(), "$ref") : nullptr;
  }

  absl::StatusOr<Json> Define(const Json& reference, const Conjunction& schema) {
    ABSL_ASSIGN_OR_RETURN(const Json* target, Resolve(reference, schema));
    const auto [entry, is_new] = definitions_.try_emplace(target, definitions_.size());
    if (is_new) unfolded_.push_back({.parts = {target}, .path = reference.get<std::string>().substr(0, 128)});
    return Json{{"$ref", absl::StrCat("#/$defs/d", entry->second)}};
  }

  absl::StatusOr<const Json*> Resolve(const Json& reference, const Conjunction& schema) const {
    const std::string_view pointer =
        reference.is_string() ? reference.get_ref<const std::string&>() : std::string_view();
    if (pointer == "#") return &root_;
    if (!pointer.starts_with("#/"))
      return schema.Refuse("$ref", "must point into this schema, as in #/$defs/Name");
    const Json* target = &root_;
    for (const std::string_view step : absl::StrSplit(pointer.substr(2), '/')) {
      size_t index = 0;
      const bool is_element = target->is_array() && absl::SimpleAtoi(step, &index) && index < target->size();
      target = is_element ? &(*target)[index] : Member(*target, DecodePointerStep(step));
      if (target == nullptr) return schema.Refuse("$ref", "points to nothing");
    }
    return target;
  }

  absl::Status Expand(Conjunction& schema) const {
    for (; schema.expanded < schema.parts.size(); ++schema.expanded) {
      const Json& part = *schema.parts[schema.expanded];
      if (!part.is_object() && !part.is_boolean()) {
        return InvalidArgument("the schema at ", RepairUtf8(schema.path), " must be an object");
      }
      if (const Json* reference = Member(part, "$ref")) {
        ABSL_ASSIGN_OR_RETURN(schema.parts.emplace_back(), Resolve(*reference, schema));
      }
      const Json* all = Member(part, "allOf");
      if (all != nullptr && !all->is_array()) return schema.Refuse("allOf", "must be an array");
      for (size_t i = 0; all != nullptr && i < all->size(); ++i) schema.parts.push_back(&(*all)[i]);
      if (schema.parts.size() > kMaxConjuncts) {
        return schema.Refuse(all != nullptr ? "allOf" : "$ref", "leads in a circle, or to too many schemas");
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Json> FoldBranches(const Conjunction& schema, std::string_view keyword, const Json& branches,
                                    bool must_inline) {
    if (!branches.is_array()) return schema.Refuse(keyword, "must be an array");
    Json folded = Json::array();
    for (size_t i = 0; i < branches.size(); ++i) {
      Conjunction branch = schema;
      branch.parts.push_back(&branches[i]);
      branch.resolved.push_back(&branches);
      absl::StrAppend(&branch.path, "/", keyword, "/", i);
      ++branch.depth;
      // Only branches that are spelled out can be compared.
      ABSL_ASSIGN_OR_RETURN(Json one, Fold(std::move(branch), must_inline || keyword == "oneOf"));
      if (one != false) folded.push_back(std::move(one));
    }
    if (keyword == "oneOf" && !AreExclusive(folded)) {
      return schema.Refuse(keyword, "has branches that one value may both satisfy; use anyOf");
    }
    return AnyOf(std::move(folded));
  }

  static Json AnyOf(Json branches) {
    if (branches.size() > 1) return {{"anyOf", std::move(branches)}};
    return branches.empty() ? Json(false) : std::move(branches.front());
  }

  absl::StatusOr<Json> FoldTypes(const Conjunction& schema) {
    if (std::ranges::none_of(schema.parts, [&](const Json* part) { return Asserts(*part, schema); }))
      return Json::object();
    ABSL_ASSIGN_OR_RETURN(const std::vector<std::string_view> types, TypesOf(schema));
    if (schema.FirstOf({"enum", "const"})) return FoldValues(schema, types);
    Json folded = Json::array();
    for (const std::string_view type : types) {
      ABSL_ASSIGN_OR_RETURN(Json one, FoldType(schema, type));
      if (one != false) folded.push_back(std::move(one));
    }
    return AnyOf(std::move(folded));
  }

  absl::StatusOr<Json> FoldType(const Conjunction& schema, std::string_view type) {
    if (type == "object") return FoldObject(schema);
    if (type == "array") return FoldArray(schema);
    if (type == "string") return FoldString(schema);
    if (type == "number" || type == "integer") return FoldNumber(schema, type);
    return Json{{"type", type}};
  }

  absl::StatusOr<Json> FoldValues(const Conjunction& schema, const std::vector<std::string_view>& types) {
    for (const Names keywords : {kOfObjects, kOfArrays, kOfStrings, kOfNumbers}) {
      const std::optional<std::string_view> other = schema.FirstOf(keywords);
      if (other && *other != "format") return schema.Refuse(*other, "cannot be combined with enum or const");
    }
    ABSL_ASSIGN_OR_RETURN(const Json* constant, schema.Only("const"));
    ABSL_ASSIGN_OR_RETURN(const Json* listed, schema.Only("enum"));
    if (listed != nullptr && !listed->is_array()) return schema.Refuse("enum", "must be an array");
    Json values = Json::array();
    for (const Json& value : listed != nullptr ? *listed : Json::array({*constant})) {
      const bool fits =
          std::ranges::any_of(types, [&](std::string_view type) { return HasType(value, type); });
      if (fits && (constant == nullptr || value == *constant)) values.push_back(value);
    }
    value_bytes_ += listed != nullptr ? listed->dump().size() : constant->dump().size();
    if (value_bytes_ > kMaxConstraintBytes) return schema.Refuse("enum", "has too many values");
    if (values.size() > 1) return Json{{"enum", std::move(values)}};
    return values.empty() ? Json(false) : Json{{"const", std::move(values.front())}};
  }

  absl::StatusOr<Json> FoldArray(const Conjunction& schema) {
    Json out = {{"type", "array"}};
    ABSL_RETURN_IF_ERROR(schema.CopyCounts({"minItems", "maxItems"}, out));
    std::vector<const Json*> items = schema.Values("items");
    std::vector<const Json*> tuples = schema.Values("prefixItems");
    // Before draft 2020, a tuple was an array in `items`.
    if (items.size() == 1 && items.front()->is_array() && tuples.empty()) {
      tuples = std::exchange(items, schema.Values("additionalItems"));
    }
    if (!tuples.empty()) {
      const auto lists_items = [](const Json* part) {
        return part->contains("items") || part->contains("prefixItems");
      };
      if (!tuples.front()->is_array() || std::ranges::count_if(schema.parts, lists_items) > 1) {
        return schema.Refuse("prefixItems", "must be one array, with any items beside it");
      }
      Json& tuple = out["prefixItems"] = Json::array();
      for (const Json& item : *tuples.front()) {
        ABSL_ASSIGN_OR_RETURN(Json one,
                              Fold(schema.Child({&item}, absl::StrCat("prefixItems/", tuple.size()))));
        tuple.push_back(std::move(one));
      }
      if (items.empty() && out.value("minItems", size_t{0}) <= tuple.size()) return out;
    }
    ABSL_ASSIGN_OR_RETURN(out["items"], Fold(schema.Child(items, "items")));
    return out;
  }

  absl::StatusOr<Json> FoldObject(const Conjunction& schema) {
    Json out = {{"type", "object"}, {"properties", Json::object()}, {"required", Json::array()}};
    ABSL_ASSIGN_OR_RETURN(const Properties properties, ListProperties(schema));
    bool is_open = !schema.FirstOf({"properties"}) || schema.FirstOf({"additionalProperties"});
    for (const auto& [name, is_required] : properties) {
      ABSL_ASSIGN_OR_RETURN(Json value,
                            Fold(schema.Child(SchemasOf(name, schema), absl::StrCat("properties/", name))));
      if (value == false && is_required) return Json(false);
      if (value == false) is_open = false;
      if (value != false) out["properties"][name] = std::move(value);
      if (is_required) out["required"].push_back(name);
    }
    out["additionalProperties"] = false;
    if (is_open) {
      ABSL_ASSIGN_OR_RETURN(
          out["additionalProperties"],
          Fold(schema.Child(schema.Values("additionalProperties"), "additionalProperties")));
    }
    if (const std::optional<std::string_view> keyword =
            schema.FirstOf({"patternProperties", "propertyNames"})) {
      if (!properties.empty()) return schema.Refuse(*keyword, "cannot be combined with named properties");
      ABSL_RETURN_IF_ERROR(FoldKeys(schema, out));
    }
    ABSL_RETURN_IF_ERROR(CountProperties(schema, out));
    return out;
  }

  // In their order, each with whether it is required.
  using Properties = std::vector<std::pair<std::string, bool>>;

  static absl::StatusOr<Properties> ListProperties(const Conjunction& schema) {
    Properties properties;
    std::map<std::string_view, size_t> places;
    const auto add = [&](const std::string& name) -> bool& {
      const auto [place, is_new] = places.try_emplace(name, properties.size());
      if (is_new) properties.emplace_back(name, false);
      return properties[place->second].second;
    };
    for (const Json* listed : schema.Values("properties")) {
      if (!listed->is_object()) return schema.Refuse("properties", "must be an object");
      for (const auto& member : listed->get_ref<const Json::object_t&>()) add(member.first);
    }
    for (const Json* names : schema.Values("required")) {
      if (!names->is_array() || !std::ranges::all_of(*names, &Json::is_string)) {
        return schema.Refuse("required", "must be an array of names");
      }
      for (const Json& name : *names) add(name.get_ref<const std::string&>()) = true;
    }
    return properties;
  }

  static std::vector<const Json*> SchemasOf(std::string_view property, const Conjunction& schema) {
    std::vector<const Json*> schemas;
    for (const Json* part : schema.parts) {
      const Json* listed = Member(*part, "properties");
      const Json* own = listed != nullptr ? Member(*listed, property) : nullptr;
      if (own == nullptr) own = Member(*part, "additionalProperties");
      if (own != nullptr) schemas.push_back(own);
    }
    return schemas;
  }

  // A key that matched two patterns would have to satisfy both schemas.
  absl::Status FoldKeys(const Conjunction& schema, Json& out) {
    ABSL_ASSIGN_OR_RETURN(const Json* patterns, schema.Only("patternProperties"));
    std::vector<const Json*> names = schema.Values("propertyNames");
    if (patterns == nullptr) {
      if (out["additionalProperties"] == false) return absl::OkStatus();
      static const auto* const kString = new Json{{"type", "string"}};
      names.push_back(kString);
      ABSL_ASSIGN_OR_RETURN(out["propertyNames"], Fold(schema.Child(names, "propertyNames")));
      return absl::OkStatus();
    }
    const auto is_of_objects = [](const Json* part) {
      return Conjunction{.parts = {part}}.FirstOf(kOfObjects).has_value();
    };
    if (!patterns->is_object() || patterns->size() != 1 ||
        patterns->begin().key().size() > kMaxPatternBytes || !names.empty() ||
        std::ranges::count_if(schema.parts, is_of_objects) > 1) {
      return schema.Refuse("patternProperties",
                           "must have one pattern, and no other rule on the keys beside it");
    }
    out["additionalProperties"] = false;
    ABSL_ASSIGN_OR_RETURN(Json value, Fold(schema.Child({&patterns->front()}, "patternProperties")));
    out["patternProperties"][patterns->begin().key()] = std::move(value);
    return absl::OkStatus();
  }

  static absl::Status CountProperties(const Conjunction& schema, Json& out) {
    ABSL_RETURN_IF_ERROR(schema.CopyCounts({"minProperties", "maxProperties"}, out));
    const size_t required = out["required"].size();
    const size_t least = out.value("minProperties", size_t{0});
    if (least <= required) out.erase("minProperties");
    // The grammar cannot keep a model from writing one key twice.
    if (least > required + 1 && (out["additionalProperties"] != false || out.contains("patternProperties"))) {
      return schema.Refuse("minProperties", "needs all the properties to be named");
    }
    for (const char* keyword : {"minProperties", "maxProperties"}) {
      if (out.contains(keyword) && out["properties"].size() > kMaxCountedProperties) {
        return schema.Refuse(keyword,
                             absl::StrCat("cannot count more than ", kMaxCountedProperties, " properties"));
      }
    }
    return absl::OkStatus();
  }

  const Json& root_;
  std::map<const Json*, size_t> definitions_;
  std::deque<Conjunction> unfolded_;  // The last of `definitions_`, in order.
  int schemas_ = 0;
  size_t value_bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::string> EnforceableSchema(const Json& schema) {
  if (const size_t bytes = schema.dump().size(); bytes > kMaxInputBytes) {
    return InvalidArgument("the schema has ", HumanBytes(bytes), " but the limit is ",
                           HumanBytes(kMaxInputBytes));
  }
  ABSL_ASSIGN_OR_RETURN(const Json folded, Folder(schema).FoldAll());
  if (folded == false) return InvalidArgument("the schema cannot be enforced: no value satisfies it");
  return folded.dump();
}

}  // namespace baton::router
