// XGrammar's conversion of a JSON Schema, mended where it would let through text that is not JSON.
#pragma once

#include <xgrammar/grammar.h>

#include <string_view>

namespace baton {

// Throws, as the library does.
xgrammar::Grammar GrammarOfSchema(std::string_view schema_text);

}  // namespace baton
