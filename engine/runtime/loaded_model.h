// A worker's start-up: from a model's name to a back end that is ready for steps.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/api/engine_options.h"
#include "engine/backend/backend.h"
#include "engine/model/model.h"
#include "engine/ranks/group.h"
#include "engine/runtime/adapter_store.h"
#include "engine/runtime/device.h"
#include "engine/runtime/memory_plan.h"
#include "engine/runtime/speculation.h"
#include "kv_transfer/transport.h"

namespace baton {

// One rank's share.
struct LoadedModel {
  std::unique_ptr<ranks::Group> group;  // First, so that the others are dismissed last.
  std::filesystem::path folder;
  Device device;
  std::unique_ptr<StreamExchange> stream_exchange;  // For several ranks on GPUs.
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Model> model;
  std::unique_ptr<AdapterStore> adapters;
  Speculation speculation;
  int vocab_size = 0;
  StepLimits limits;
  PoolPlan pool;
  std::vector<int> kv_heads;  // Of each cache group, on all ranks together.
  int host_tokens = 0;        // The size of the host tier.
  std::map<std::string, std::string> fingerprint;
  std::string numerics_id;
};

// Whatever can be refused from the config alone is refused before any weight is downloaded. Every rank calls
// this, and an error on one ends all. `on_waiting` is the leader's Engine::Listener::OnAwaitingRanks.
absl::StatusOr<LoadedModel> LoadAndStart(const EngineOptions& options,
                                         ranks::Group::FailureHandler on_failure,
                                         std::function<absl::Status(int port)> on_waiting = nullptr);

// Over this rank's pool.
absl::StatusOr<std::unique_ptr<Transport>> CreateRankTransport(const EngineOptions& options,
                                                               const LoadedModel& loaded,
                                                               Transport::Listener* listener);

}  // namespace baton
