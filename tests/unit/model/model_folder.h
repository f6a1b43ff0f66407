// Model folders for tests: the recorded ones, and scratch ones to edit.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "absl/log/check.h"
#include "base/file.h"

namespace baton {

inline std::filesystem::path RecordedCase(std::string_view name) {
  return std::filesystem::path("tests/reference/cases") / name;
}

// Removed on destruction.
class ScratchFolder {
 public:
  ScratchFolder() {
    std::string pattern = testing::TempDir() + "baton-model-XXXXXX";
    CHECK(mkdtemp(pattern.data()) != nullptr);
    path_ = pattern;
  }
  explicit ScratchFolder(const std::filesystem::path& original) : ScratchFolder() {
    std::filesystem::copy(original, path_);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() { std::filesystem::remove_all(path_); }

  const std::filesystem::path& path() const { return path_; }

  std::string Read(std::string_view name) const { return ReadTextFile(path_ / name).value(); }
  void Write(std::string_view name, std::string_view bytes) const {
    std::ofstream(path_ / name, std::ios::binary) << bytes;
  }
  // Appends `members` to a JSON object. A repeated key takes its last value.
  void Override(std::string_view name, std::string_view members) const {
    std::string text = Read(name);
    Write(name, text.insert(text.rfind('}'), "," + std::string(members)));
  }

 private:
  std::filesystem::path path_;
};

}  // namespace baton
