// Model folders for tests: the recorded ones, and scratch ones to edit.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/file.h"
#include "engine/model/checkpoint.h"
#include "engine/model/config.h"

namespace baton {

inline std::filesystem::path RecordedCase(std::string_view name) {
  return std::filesystem::path("tests/reference/cases") / name;
}

inline std::string Safetensors(std::string_view header, std::string_view data) {
  const uint64_t length = header.size();
  return absl::StrCat(std::string_view(reinterpret_cast<const char*>(&length), sizeof(length)), header, data);
}

// One file that holds them all.
inline std::string JoinTensors(const Checkpoint::Tensors& tensors) {
  std::vector<std::string> entries;
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    entries.push_back(absl::StrCat("\"", name, R"(": {"dtype": ")", tensor.dtype, R"(", "shape": [)",
                                   absl::StrJoin(tensor.shape, ","), R"(], "data_offsets": [)", data.size(),
                                   ",", data.size() + tensor.bytes.size(), "]}"));
    data.append(reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size());
  }
  return Safetensors("{" + absl::StrJoin(entries, ",") + "}", data);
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
    std::filesystem::copy(original, path_, std::filesystem::copy_options::recursive);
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

// A recorded case's config, with the head sizes of the real model if there is a file of them.
inline absl::StatusOr<ModelConfig> LoadWithPublishedWidths(const std::string& name) {
  const ScratchFolder folder(RecordedCase(name));
  if (const auto widths = ReadTextFile(RecordedCase("../published_widths") / (name + ".json")); widths.ok())
    folder.Override("config.json", widths->substr(1, widths->rfind('}') - 1));
  return LoadModelConfig(folder.path());
}

}  // namespace baton
