// The environment variables that huggingface_hub reads, with the meanings that it gives them.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton::hub {

struct Settings {
  std::filesystem::path cache;
  std::string endpoint;  // With no trailing slash.
  std::string token;     // Empty for none.
  bool offline = false;
  bool show_progress = true;

  // How long a request may go without receiving a byte.
  int metadata_timeout_seconds = 0;
  int download_timeout_seconds = 0;

  // Each is empty to leave libcurl's own choice.
  std::string proxy;
  std::string ca_file;
  std::string ca_folder;

  static absl::StatusOr<Settings> FromEnvironment();
};

// Replaces a leading "~", which a shell leaves alone in --model=~/folder.
std::filesystem::path ExpandHome(std::string_view path);

}  // namespace baton::hub
