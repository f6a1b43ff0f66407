// usage: hub_fetch_tool MODEL REVISION metadata|weights...
// Fetches each set of files in turn and prints its folder. Waits for a line on stdin between two fetches.
#include <filesystem>
#include <iostream>
#include <string>
#include <string_view>

#include "engine/hub/hub.h"

int main(int argc, char** argv) {
  for (int i = 3; i < argc; ++i) {
    if (std::string line; i > 3) std::getline(std::cin, line);
    const bool weights = std::string_view(argv[i]) == "weights";
    const absl::StatusOr<std::filesystem::path> folder = baton::FetchModel(
        argv[1], argv[2], weights ? baton::ModelFiles::kWeights : baton::ModelFiles::kMetadata);
    if (!folder.ok()) {
      std::cerr << folder.status() << '\n';
      return 1;
    }
    std::cout << folder->string() << '\n' << std::flush;
  }
  return 0;
}
