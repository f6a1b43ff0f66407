// JSON to values. The only part of the interpreter that pays for compiling the JSON library.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "engine/text/jinja/value.h"

namespace baton::jinja {

Value FromJson(const Json& json);

// The JSON object in a file, as a dict, which is empty if there is no such file.
absl::StatusOr<Value> ReadOptionalJsonObject(const std::filesystem::path& path);

}  // namespace baton::jinja
