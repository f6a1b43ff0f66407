// Turns a model's name into a folder, through the standard Hugging Face cache. docs/models.md lists the
// environment variables.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton {

enum class ModelFiles : uint8_t {
  kMetadata,  // Configs, the tokenizer and the chat template: all that a router needs.
  kWeights,   // Those, and the safetensors files.
  kAdapter,   // The two files of a PEFT adapter, which has none of the others.
};

// A folder that exists is returned as it is. Otherwise downloads what the cache lacks, with progress on
// stderr, and returns the snapshot's folder. A complete cache serves without the hub.
//
// A process resolves each model and revision once, so that a caller can fetch kMetadata, refuse the config,
// and only then fetch kWeights into the same snapshot. Safe from any number of threads and processes.
absl::StatusOr<std::filesystem::path> FetchModel(std::string_view name_or_folder, std::string_view revision,
                                                 ModelFiles files);

}  // namespace baton
