// What can be known about a template without running it.
#pragma once

#include <string_view>

#include "engine/text/jinja/syntax.h"

namespace baton::jinja {

// Throws Error, with a line, on a filter, test, method or function that is not supported, even in a branch
// that may never run: an operator should learn of it at start-up, and not from a client.
// What published templates use in such a branch, and transformers lacks as well, fails only when reached.
void CheckSupported(const Node& root);

// Whether the first mention of a variable in `block` reads it.
bool ReadsBeforeSetting(const Node& block, std::string_view name);

// Whether some `for` runs over a message's content, directly or through a variable or a macro's parameter.
bool LoopsOverContent(const Node& root);

}  // namespace baton::jinja
