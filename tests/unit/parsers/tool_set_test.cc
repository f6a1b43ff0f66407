#include "engine/text/parsers/tool_set.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "tests/support/status_testing.h"

namespace baton {
namespace {

absl::StatusOr<ToolSet> Read(std::string_view tools) { return ToolSet::FromJson(ParseJson(tools).value()); }

// One tool, `f`.
ToolSet With(std::string_view parameters) {
  return Read(absl::StrCat(R"([{"function": {"name": "f", "parameters": )", parameters, "}}]")).value();
}

TEST(ToolSet, ErrorsNameTheField) {
  EXPECT_TRUE(Read("null")->empty());
  EXPECT_THAT(Read("{}"), FailsWith("tools must be an array, not object"));
  EXPECT_THAT(Read(R"([{"function": {"name": "f"}}, 3])"), FailsWith("tools[1].function.name"));
  EXPECT_THAT(Read(R"([{"type": "web_search"}])"), FailsWith("tools[0].type"));
  EXPECT_THAT(Read(R"([{"function": {"name": "f", "parameters": []}}])"), FailsWith("parameters must be"));
  EXPECT_THAT(ToolSet().RequiredSchema(true), FailsWith("there are no tools"));
  EXPECT_THAT(With("{}").NamedSchema("g"), FailsWith("'g', which is not in `tools`"));
  EXPECT_THAT(With(R"({"type": "string"})").NamedSchema("f"), FailsWith("must have the type \"object\""));
}

TEST(ToolSet, NamedArgumentsAreAlwaysAnObject) {
  EXPECT_EQ(With("null").NamedSchema("f").value(),
            R"({"type":"object","properties":{},"additionalProperties":false})");
  EXPECT_EQ(With(R"({"required": ["a"]})").NamedSchema("f").value(), R"({"required":["a"],"type":"object"})");
  EXPECT_EQ(With(R"({"type": ["object", "null"]})").NamedSchema("f").value(), R"({"type":"object"})");
}

TEST(ToolSet, RequiredKeepsEachToolsDefinitionsApart) {
  const ToolSet tools = Read(R"([
    {"function": {"name": "f", "parameters": {"$id": "urn:f", "$defs": {"T": {"type": "string"}},
      "properties": {"const": {"$ref": "#/$defs/T"}, "data": {"const": {"$ref": "#"}}}}}},
    {"function": {"name": "g", "parameters": {"$defs": {"T": {"anyOf": [{"$ref": "#"}]}}}}}])")
                            .value();
  const Json schema = ParseJson(tools.RequiredSchema(/*parallel_calls=*/true).value()).value();
  const auto at = [&](const char* pointer) { return schema.at(Json::json_pointer(pointer)); };
  EXPECT_EQ(at("/items/anyOf/1/properties/name/enum/0"), "g");
  EXPECT_EQ(at("/items/anyOf/1/properties/parameters/$ref"), "#/$defs/tool_1");
  EXPECT_EQ(at("/$defs/tool_0/properties/const/$ref"), "#/$defs/tool_0/$defs/T");
  EXPECT_EQ(at("/$defs/tool_0/properties/data/const/$ref"), "#");
  EXPECT_EQ(at("/$defs/tool_1/$defs/T/anyOf/0/$ref"), "#/$defs/tool_1");
  EXPECT_FALSE(at("/$defs/tool_0").contains("$id"));
  EXPECT_EQ(at("/minItems"), 1);
  EXPECT_FALSE(schema.contains("maxItems"));
  EXPECT_EQ(ParseJson(tools.RequiredSchema(/*parallel_calls=*/false).value())->at("maxItems"), 1);
}

TEST(ToolSet, FindsTypesThroughReferencesAndAlternatives) {
  const ToolSet tools = With(R"({"$ref": "#/$defs/Root", "$defs": {
    "a/b": {"enum": ["1", "2"]}, "Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}, {"$ref": "#/$defs/Loop"}]},
    "Root": {"properties": {"optional": {"anyOf": [{"$ref": "#/$defs/a~1b"}, {"type": "null"}]},
      "number": {"const": 1}, "loop": {"$ref": "#/$defs/Loop"}, "lost": {"$ref": "#/nowhere/x"}}}}})");
  const auto types = [&](std::string_view parameter) {
    const auto [string, null, other] = tools.ParameterTypes("f", parameter);
    return absl::StrCat(string ? "s" : "", null ? "n" : "", other ? "o" : "");
  };
  EXPECT_EQ(types("optional"), "sn");
  EXPECT_EQ(types("number"), "o");
  for (const std::string_view parameter : {"loop", "lost", "undeclared"}) EXPECT_EQ(types(parameter), "");
}

}  // namespace
}  // namespace baton
