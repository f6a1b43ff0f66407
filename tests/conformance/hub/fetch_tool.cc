// usage: hub_fetch_tool MODEL REVISION metadata|weights|adapter...
// Fetches each set of files in turn and prints its folder. Waits for a line on stdin between two fetches.
#include <filesystem>
#include <iostream>
#include <map>
#include <string>
#include <string_view>

#include "engine/hub/hub.h"

int main(int argc, char** argv) {
  using enum baton::ModelFiles;
  const std::map<std::string_view, baton::ModelFiles> files = {
      {"metadata", kMetadata}, {"weights", kWeights}, {"adapter", kAdapter}};
  for (int i = 3; i < argc; ++i) {
    if (std::string line; i > 3) std::getline(std::cin, line);
    const absl::StatusOr<std::filesystem::path> folder =
        baton::FetchModel(argv[1], argv[2], files.at(argv[i]));
    if (!folder.ok()) {
      std::cerr << folder.status() << '\n';
      return 1;
    }
    std::cout << folder->string() << '\n' << std::flush;
  }
  return 0;
}
