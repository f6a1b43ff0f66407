#include "services/router/generation/output_constraint.h"

#include <array>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "services/router/generation/json_fields.h"
#include "services/router/generation/json_schema.h"

namespace baton::router {
namespace {

// One field that asks for a constraint.
struct Demand {
  std::string field;
  std::string_view kind;  // As in structured_outputs.
  const Json* value;
};

absl::StatusOr<Constraint> FromSchema(const Json& schema) {
  ABSL_ASSIGN_OR_RETURN(std::string text, EnforceableSchema(schema));
  return Constraint{.kind = Constraint::Kind::kJsonSchema, .text = std::move(text)};
}

absl::Status AddResponseFormat(const Json& format, std::vector<Demand>& demands) {
  JsonFields fields(format, "response_format");
  std::string type;
  fields.ReadRequired("type", type);
  if (!fields.status().ok() || type == "text") return fields.status();
  if (type != "json_object" && type != "json_schema") {
    return InvalidArgument("response_format.type must be text, json_object or json_schema");
  }
  const Json* schema = nullptr;
  if (const Json* named = type == "json_schema" ? fields.Require("json_schema") : nullptr) {
    JsonFields inner(*named, "response_format.json_schema");
    schema = inner.Require("schema");
    fields.Check(inner.status());
  }
  demands.push_back({"response_format", schema != nullptr ? "json" : "json_object", schema});
  return fields.status();
}

// vLLM names the same kinds with the prefix "guided_", and with none inside structured_outputs.
absl::Status AddKinds(const JsonFields& fields, std::string_view prefix, std::vector<Demand>& demands) {
  for (const std::string_view kind : {"json", "regex", "choice", "grammar", "json_object"}) {
    const std::string name = absl::StrCat(prefix, kind);
    const Json* value = fields.Find(name);
    if (value != nullptr && *value != false) demands.push_back({fields.Path(name), kind, value});
  }
  for (const std::string_view option : {"structural_tag", "whitespace_pattern", "disable_any_whitespace"}) {
    const std::string name = absl::StrCat(prefix, option);
    const Json* value = fields.Find(name);
    if (value != nullptr && *value != false)
      return InvalidArgument(fields.Path(name), " is not supported; leave it out");
  }
  return fields.status();
}

absl::StatusOr<Constraint> Read(const Demand& demand) {
  if (demand.kind == "json_object") return JsonObjectConstraint();
  const Json& value = *demand.value;
  if (demand.kind == "json") {
    return value.is_string() ? SchemaConstraint(value.get_ref<const std::string&>()) : FromSchema(value);
  }
  if (demand.kind == "choice") {
    if (!value.is_array()) return WrongType("it", value, "an array of strings");
    std::vector<std::string> choices;
    for (const Json& choice : value)
      ABSL_RETURN_IF_ERROR(Convert(choice, "a choice", choices.emplace_back()));
    return ChoiceConstraint(choices);
  }
  std::string text;
  ABSL_RETURN_IF_ERROR(Convert(value, "it", text));
  if (demand.kind == "grammar") return GrammarConstraint(std::move(text));
  return Constraint{.kind = Constraint::Kind::kRegex, .text = std::move(text)};
}

void AppendQuoted(std::string_view text, std::string& grammar) {
  grammar += '"';
  for (const char byte : text) {
    if (byte == '"' || byte == '\\' || absl::ascii_iscntrl(byte)) {
      absl::StrAppendFormat(&grammar, "\\u%04x", byte);
    } else {
      grammar += byte;
    }
  }
  grammar += '"';
}

}  // namespace

absl::StatusOr<std::optional<Constraint>> ReadConstraint(const Json& body) {
  const JsonFields fields(body);
  std::vector<Demand> demands;
  if (const Json* format = fields.Find("response_format")) {
    ABSL_RETURN_IF_ERROR(AddResponseFormat(*format, demands));
  }
  if (const Json* outputs = fields.Find("structured_outputs")) {
    ABSL_RETURN_IF_ERROR(AddKinds(JsonFields(*outputs, "structured_outputs"), "", demands));
  }
  ABSL_RETURN_IF_ERROR(AddKinds(fields, "guided_", demands));
  if (demands.empty()) return std::nullopt;
  if (demands.size() > 1)
    return InvalidArgument(demands[0].field, " and ", demands[1].field, " are both set; give one");
  absl::StatusOr<Constraint> constraint = Read(demands.front());
  if (!constraint.ok()) return WithContext(constraint.status(), demands.front().field);
  return *std::move(constraint);
}

Constraint JsonObjectConstraint() {
  return {.kind = Constraint::Kind::kJsonSchema, .text = R"({"type":"object","additionalProperties":true})"};
}

absl::StatusOr<Constraint> SchemaConstraint(std::string_view schema_text) {
  const absl::StatusOr<Json> schema = ParseJson(schema_text);
  return schema.ok() ? FromSchema(*schema) : WithContext(schema.status(), "the schema");
}

absl::StatusOr<Constraint> ChoiceConstraint(std::span<const std::string> choices) {
  if (choices.empty()) return InvalidArgument("there must be at least one choice");
  std::string grammar = "root ::= ";
  for (const std::string& choice : choices) {
    if (&choice != &choices.front()) grammar += " | ";
    AppendQuoted(choice, grammar);
  }
  return Constraint{.kind = Constraint::Kind::kEbnf, .text = std::move(grammar)};
}

Constraint GrammarConstraint(std::string grammar) {
  const bool is_ebnf = absl::StrContains(grammar, "::=");
  return {.kind = is_ebnf ? Constraint::Kind::kEbnf : Constraint::Kind::kLark, .text = std::move(grammar)};
}

absl::Status AllowReasoning(OutputFormat format, ReasoningStart start, const Tokenizer& tokenizer,
                            Constraint& constraint) {
  const ReasoningMarkers markers = MarkersOfReasoning(format);
  if (markers.close.empty() || start == ReasoningStart::kAfter) return absl::OkStatus();
  const auto encode = [&](std::string_view text) {
    return tokenizer.Encode(text, /*add_special_tokens=*/false);
  };
  constraint.reasoning_close = tokenizer.FindToken(markers.close);
  if (!constraint.reasoning_close) {
    // The workers could not tell where reasoning ends, so there is none.
    if (start == ReasoningStart::kBefore) return absl::OkStatus();
    ABSL_ASSIGN_OR_RETURN(constraint.answer_header,
                          encode(absl::StrCat(markers.close, markers.answer_header)));
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(constraint.answer_header, encode(markers.answer_header));
  if (start == ReasoningStart::kBefore) {
    ABSL_ASSIGN_OR_RETURN(constraint.reasoning_open, encode(markers.open));
  }
  return absl::OkStatus();
}

}  // namespace baton::router
