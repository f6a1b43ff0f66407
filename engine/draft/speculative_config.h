// --speculative-config, with vLLM's keys.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/core/speculator.h"
#include "engine/draft/draft_model.h"

namespace baton {

struct SpeculativeConfig {
  // Lacks the costs of rows and of guesses, which depend on the device and the models.
  Speculator::Options options;

  // For a method that drafts with a model.
  DraftModelOr (*create_model)(const ModelConfig& target, const std::filesystem::path& folder) = nullptr;
  std::string model;  // A name or a folder. Empty for the target's own.
  std::string revision;
};

// Empty `text` turns speculation off. A method that Baton lacks is Unimplemented.
absl::StatusOr<SpeculativeConfig> ReadSpeculativeConfig(std::string_view text);

}  // namespace baton
