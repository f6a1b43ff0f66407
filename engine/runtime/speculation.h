// A worker's --speculative-config, from the flag to a drafting model on the back end.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "engine/api/engine_options.h"
#include "engine/backend/backend.h"
#include "engine/draft/draft_model.h"
#include "engine/draft/speculative_config.h"
#include "engine/model/model.h"

namespace baton {

// The steps of start-up are in the order of the methods, and do nothing about a model if the method has none.
class Speculation {
 public:
  absl::Status Read(const EngineOptions& options, bool on_gpu);
  absl::Status PlanModel(const ModelConfig& target, DType kv_type);
  // Also adds the field "drafter" to `fingerprint`.
  absl::Status LoadModel(int max_positions, Backend& backend,
                         std::map<std::string, std::string>& fingerprint);
  // Sets any guessing pass, and returns the other. The target outlives the back end's last step, as this
  // does.
  ForwardPass DescribePasses(const Model& target, Backend& backend) const;

  const Speculator::Options& options() const { return config_.options; }
  // Null if there is no drafting model.
  const ModelConfig* model_config() const { return model_ != nullptr ? &model_->config() : nullptr; }

 private:
  absl::Status Blame(const absl::Status& status) const;

  SpeculativeConfig config_;
  bool dummy_weights_ = false;
  std::unique_ptr<DraftModel> model_;
};

}  // namespace baton
