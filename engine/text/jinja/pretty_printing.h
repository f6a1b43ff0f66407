// Python's pprint.pformat.
#pragma once

#include <string>

#include "engine/text/jinja/value.h"

namespace baton::jinja {

// repr(value) with dicts sorted by key, broken into lines of 80 characters where it can be.
std::string PrettyPrint(const Value& value);

}  // namespace baton::jinja
