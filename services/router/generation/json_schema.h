// Turns a client's JSON Schema into one that the workers' grammar enforces in full.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "base/json.h"

namespace baton::router {

// Whatever the result accepts, `schema` accepts. It may accept less: an object that lists its properties gets
// no others unless it asks for them. An error is InvalidArgument, and names the keyword and its place.
//
// The grammar library reads one keyword of a schema and overlooks its neighbours, so this folds `$ref`,
// `allOf` and whatever stands beside `anyOf` into plain schemas of one type each.
absl::StatusOr<std::string> EnforceableSchema(const Json& schema);

}  // namespace baton::router
