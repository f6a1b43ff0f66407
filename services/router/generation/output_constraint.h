// What a request's structured output, or its forced tool call, demands of the workers.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "engine/core/request.h"
#include "engine/text/parsers/formats.h"
#include "engine/text/tokenizer.h"

namespace baton::router {

// Reads `response_format`, `structured_outputs` and the `guided_*` fields of a request's body.
absl::StatusOr<std::optional<Constraint>> ReadConstraint(const Json& body);

Constraint JsonObjectConstraint();
absl::StatusOr<Constraint> SchemaConstraint(std::string_view schema_text);
absl::StatusOr<Constraint> ChoiceConstraint(std::span<const std::string> choices);
// GBNF, or Lark if no rule is written with "::=".
Constraint GrammarConstraint(std::string grammar);

// Lets the model reason before the constraint applies, as far as its prompt leaves that open.
absl::Status AllowReasoning(OutputFormat format, ReasoningStart start, const Tokenizer& tokenizer,
                            Constraint& constraint);

}  // namespace baton::router
