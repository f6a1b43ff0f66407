// JSON parsing that reports errors as a status. Headers name the type through this file; only sources that
// look inside a value include <nlohmann/json.hpp>, which is slow to compile.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton {

// Objects keep their keys in order, because chat templates print them.
using Json = nlohmann::ordered_json;

// Copying and printing a value recurse, so depth is bounded when it is parsed.
inline constexpr int kMaxJsonDepth = 128;

// An error says where the text went wrong, and is always valid UTF-8.
absl::StatusOr<Json> ParseJson(std::string_view text);

// An error also names the path, and is NotFound for a missing file.
absl::StatusOr<Json> ReadJsonFile(const std::filesystem::path& path);

}  // namespace baton
