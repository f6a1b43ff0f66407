// Whole-file reads.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace baton {

// The file's bytes, less a UTF-8 byte-order mark. An error names the path, and is NotFound for a missing
// file.
absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path);

}  // namespace baton
