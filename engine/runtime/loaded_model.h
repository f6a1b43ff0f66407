// A worker's start-up: from a model's name to a back end that is ready for steps.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "engine/api/engine_options.h"
#include "engine/backend/backend.h"
#include "engine/model/model.h"
#include "engine/runtime/adapter_store.h"
#include "engine/runtime/device.h"
#include "engine/runtime/memory_plan.h"

namespace baton {

struct LoadedModel {
  std::filesystem::path folder;
  Device device;
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Model> model;
  std::unique_ptr<AdapterStore> adapters;
  int vocab_size = 0;
  StepLimits limits;
  PoolPlan pool;
  int host_tokens = 0;  // The size of the host tier.
  std::map<std::string, std::string> fingerprint;
};

// Whatever can be refused from the config alone is refused before any weight is downloaded.
absl::StatusOr<LoadedModel> LoadAndStart(const EngineOptions& options);

}  // namespace baton
