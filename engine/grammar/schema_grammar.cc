#include "engine/grammar/schema_grammar.h"

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "base/json.h"
#include "engine/grammar/grammar.h"
#include "engine/text/utf8.h"

namespace baton {
namespace {

xgrammar::Grammar Convert(const Json& schema) {
  return xgrammar::Grammar::FromJSONSchema(schema.dump(), /*any_whitespace=*/true, /*indent=*/std::nullopt,
                                           /*separators=*/std::nullopt, /*strict_mode=*/true,
                                           kMaxJsonWhitespace);
}

// The library keeps quotes and control characters out of a pattern's matches only if it can make an automaton
// of it, and only tries with one in printable ASCII.
std::string SafePattern(const std::string& pattern) {
  std::string ascii;
  bool is_escaped = false;
  for (const Character character : Characters(pattern)) {
    if (character.code_point >= ' ' && character.code_point <= '~') {
      ascii += character.bytes;
    } else {
      absl::StrAppendFormat(&ascii, "%su{%x}", is_escaped ? "" : "\\", uint32_t{character.code_point});
    }
    is_escaped = !is_escaped && character.code_point == '\\';
  }
  const std::string rules = Convert({{"type", "string"}, {"pattern", ascii}}).ToString();
  if (absl::StrContains(rules, "json_string=true)\n")) return ascii;
  throw std::invalid_argument(absl::StrCat(
      "'pattern' needs a quote, a backslash or a control character, or is too complex: ", pattern));
}

void MakePatternsSafe(Json& schema) {
  if (!schema.is_object()) return;
  for (auto& [keyword, value] : schema.get_ref<Json::object_t&>()) {
    if (keyword == "pattern" && value.is_string()) value = SafePattern(value.get<std::string>());
    if (keyword == "patternProperties" && value.is_object()) {
      Json safe = Json::object();
      for (auto& [pattern, member] : value.get_ref<Json::object_t&>())
        safe[SafePattern(pattern)] = std::move(member);
      value = std::move(safe);
    }
    const bool has_names = keyword == "properties" || keyword == "patternProperties" || keyword == "$defs";
    if (keyword == "const" || keyword == "enum") continue;
    if (!has_names && !value.is_array()) {
      MakePatternsSafe(value);
      continue;
    }
    for (Json& member : value) MakePatternsSafe(member);
  }
}

}  // namespace

xgrammar::Grammar GrammarOfSchema(std::string_view schema_text) {
  absl::StatusOr<Json> schema = ParseJson(schema_text);
  if (!schema.ok()) throw std::invalid_argument(std::string(schema.status().message()));
  MakePatternsSafe(*schema);
  xgrammar::Grammar grammar = Convert(*schema);
  // It also lets control characters into a string of bounded length. A quote or a backslash in the schema's
  // own text is printed escaped, so only that class can match.
  std::string rules = grammar.ToString();
  const int replaced = absl::StrReplaceAll({{R"([^\"\\\r\n])", R"([^\"\\\0-\x1f])"}}, &rules);
  return replaced == 0 ? grammar : xgrammar::Grammar::FromEBNF(rules);
}

}  // namespace baton
