// Runs a syntax tree.
#pragma once

#include <string>
#include <vector>

#include "engine/text/jinja/syntax.h"
#include "engine/text/jinja/value.h"

namespace baton::jinja {

// The template's output. `root` is only read, so threads may share it. The caller holds a Budget. Throws
// Error.
std::string Interpret(const Node& root, std::vector<Entry> variables);

}  // namespace baton::jinja
