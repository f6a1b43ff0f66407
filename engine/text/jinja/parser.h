// A template's text to its syntax tree.
#pragma once

#include <string_view>

#include "engine/text/jinja/syntax.h"

namespace baton::jinja {

// Returns a kBlock. Throws Error, with a line, on bad syntax or an unsupported tag.
Node Parse(std::string_view source);

}  // namespace baton::jinja
