// A LoRA adapter as PEFT saves it: adapter_config.json and adapter_model.safetensors.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/model/adapter_layout.h"
#include "engine/model/checkpoint.h"

namespace baton {

struct PackedAdapter {
  std::vector<uint16_t> slot;
  // Of all that decides the adapter's effect, and so not of its files' spelling or of the layout.
  std::string digest;
};

class PeftAdapter {
 public:
  // Whatever PEFT would compute otherwise than as plain LoRA is Unimplemented, and named. Reads no weights.
  static absl::StatusOr<PeftAdapter> Open(const std::filesystem::path& folder);

  int max_rank() const;
  // Fails unless the layout has a place for every module, with its shape and rank.
  absl::StatusOr<PackedAdapter> Pack(const AdapterLayout& layout) const;

 private:
  struct Module {
    HostTensor down;  // lora_A, [rank][inputs]
    HostTensor up;    // lora_B, [outputs][rank]
    float scale = 0;
  };

  explicit PeftAdapter(Checkpoint checkpoint) : checkpoint_(std::move(checkpoint)) {}

  absl::Status FindModules();
  absl::Status CheckFit(const AdapterLayout& layout) const;

  Checkpoint checkpoint_;
  std::map<std::string, Module> modules_;  // By the base model's names.
};

}  // namespace baton
