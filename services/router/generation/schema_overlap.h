// Whether the branches of a `oneOf` can be told apart, so that it can be enforced as an `anyOf`.
#pragma once

#include <string_view>

#include "base/json.h"

namespace baton::router {

// `type` is one of JSON Schema's.
bool HasType(const Json& value, std::string_view type);

// `branches` is an array of folded schemas (see json_schema.h), whose types were all stated and not inferred.
// False unless it is certain that no value generated for one satisfies another.
bool AreExclusive(const Json& branches);

}  // namespace baton::router
