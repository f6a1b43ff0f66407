// Which of a model's matrices are in FP8, as each maker's config says it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace baton {

class JsonField;

// What shares one of a checkpoint's scales. kNone is a matrix that is not quantised.
enum class WeightScales : uint8_t { kNone, kTensor, kChannel, kBlock };

struct Quantization {
  struct Rule {
    std::function<bool(const std::string& module)> matches;
    WeightScales scales = WeightScales::kNone;
  };

  // The first rule that matches decides. There are none if the checkpoint's weights are not quantised.
  std::vector<Rule> rules;
  // --quantization fp8: quantise the layers' matrices as they load. Has no effect where there are rules.
  bool at_load = false;

  // `module` is a tensor's name without ".weight".
  WeightScales ScalesOf(const std::string& module) const;
  bool QuantizesAtLoad() const { return at_load && rules.empty(); }
};

// From `config`, which is the folder's config.json, or else from ModelOpt's hf_quant_config.json.
absl::StatusOr<Quantization> ReadQuantization(const std::filesystem::path& folder, const JsonField& config);

}  // namespace baton
