// Python's two languages for putting values into text.
#pragma once

#include "engine/text/jinja/value.h"

namespace baton::jinja {

// pattern % operand.
Value FormatPercent(const Value& pattern, const Value& operand);

// pattern.format(...).
Value FormatBraces(const Value& pattern, const Arguments& arguments);

}  // namespace baton::jinja
