#include "engine/runtime/speculation.h"

#include <filesystem>

#include "base/file.h"
#include "base/sha256.h"
#include "base/status.h"
#include "engine/hub/hub.h"
#include "engine/runtime/model_weights.h"

namespace baton {

absl::Status Speculation::Read(const EngineOptions& options, bool on_gpu) {
  ABSL_ASSIGN_OR_RETURN(config_, ReadSpeculativeConfig(options.speculative_config));
  dummy_weights_ = options.dummy_weights;
  if (config_.options.synthetic_acceptance && !dummy_weights_)
    return InvalidArgument(
        "--speculative-config: the synthetic method gives wrong answers, so it needs --load-format dummy");
  // About how many rows are computed in the time that the weights take to read.
  config_.options.fixed_rows = on_gpu ? 128 : 6;
  config_.options.tile_rows = on_gpu ? 64 : 1;
  // A GPU would idle between a model's guesses for about as long as one takes.
  if (on_gpu && config_.create_model != nullptr) config_.options.may_wait = false;
  if (config_.model.empty()) {
    config_.model = options.model;
    config_.revision = options.revision;
  }
  return absl::OkStatus();
}

absl::Status Speculation::Blame(const absl::Status& status) const {
  return WithContext(status, "--speculative-config: drafting with " + config_.model);
}

absl::Status Speculation::PlanModel(const ModelConfig& target, DType kv_type) {
  if (config_.create_model == nullptr) return absl::OkStatus();
  return Blame([&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const std::filesystem::path folder,
                          FetchModel(config_.model, config_.revision, ModelFiles::kMetadata));
    ABSL_ASSIGN_OR_RETURN(model_, config_.create_model(target, folder));
    config_.options.model_cost = CostOfGuessing(target, model_->config());
    return CheckSupported(model_->config(), kv_type);
  }());
}

absl::Status Speculation::LoadModel(int max_positions, Backend& backend,
                                    std::map<std::string, std::string>& fingerprint) {
  if (model_ == nullptr) return absl::OkStatus();
  return Blame([&]() -> absl::Status {
    ABSL_ASSIGN_OR_RETURN(const ModelWeights weights,
                          FetchWeights(config_.model, config_.revision, dummy_weights_));
    ABSL_RETURN_IF_ERROR(model_->Load(weights.checkpoint.get(), max_positions, backend));
    ABSL_ASSIGN_OR_RETURN(auto own,
                          ModelFingerprint(weights.folder, model_->config(), weights.checkpoint.get()));
    ABSL_ASSIGN_OR_RETURN(const std::string config, ReadTextFile(weights.folder / "config.json"));
    fingerprint["drafter"] = Sha256().Add(own["weights"]).Add(own["shape"]).Add(config).FinishHex();
    return absl::OkStatus();
  }());
}

ForwardPass Speculation::DescribePasses(const Model& target, Backend& backend) const {
  const DraftModel* const drafter = model_.get();
  if (drafter == nullptr) return [&target](Ops& ops) { target.Forward(ops); };
  backend.SetGuessingPass([drafter, &target](Ops& ops) { drafter->Guess(ops, target); });
  return [drafter, &target](Ops& ops) { drafter->Follow(ops, target); };
}

}  // namespace baton
