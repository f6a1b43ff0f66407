// Turns Python's literals into JSON as they arrive.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "engine/text/parsers/reader.h"

namespace baton::parsers {

// The JSON for a number, or for true, false or null in either language's spelling.
std::optional<std::string> ScalarAsJson(std::string_view word);

// Reads the list or dict that the input starts with, or a call's `(name=value, ...)`, which becomes an
// object. JSON is read too. What is no literal, such as `1 + x`, is passed on as it is. If the model leaves a
// bracket open, one of `stops` outside a string ends the value, and is not consumed.
class PythonLiteral final : public Reader {
 public:
  explicit PythonLiteral(Markers stops) : stops_(stops) {}

 private:
  Progress Step(Input& input, EventWriter& out) override;
  Progress StepInString(Input& input, EventWriter& out);
  std::string EatToken(Cursor& cursor, std::string_view& quote) const;
  std::string Nest(char bracket);

  Markers stops_;
  std::string closers_;     // In JSON, for each open bracket.
  std::string_view quote_;  // What ends the string that is open, if one is.
  bool comma_due_ = false;  // Python allows a comma before a closing bracket, so each waits for a value.
  bool space_due_ = false;  // Keeps apart two words that nothing else separates.
};

}  // namespace baton::parsers
