// The defaults that a model's makers chose for sampling.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "base/ids.h"

namespace baton {

// As in vLLM, each value that is set replaces the server's default for requests that leave it unset, whatever
// `do_sample` says. Every value is within the range that a request may use.
struct GenerationConfig {
  // Those of generation_config.json, then those of config.json: distinct, and within the vocabulary. The
  // tokenizer may name one more.
  std::vector<TokenId> eos_token_ids;

  std::optional<float> temperature;
  std::optional<int> top_k;  // 0 keeps every token.
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
  std::optional<int> max_new_tokens;
};

// The folder need not have a generation_config.json.
absl::StatusOr<GenerationConfig> LoadGenerationConfig(const std::filesystem::path& folder);

}  // namespace baton
