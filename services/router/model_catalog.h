// The models behind one router. Each has a fleet of its own, which dials every worker and uses those that
// serve it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "services/common/router_flags.h"
#include "services/router/fleet.h"
#include "services/router/generation/router_metrics.h"
#include "services/router/generation/served_model.h"

namespace baton::router {

struct HostedModel {
  HostedModel(ServedModel served, const DispatcherOptions& options, std::vector<WorkerAddress> workers,
              const TlsFiles& cluster_tls, prometheus::Registry& registry);

  const std::string& name() const { return model.names.front(); }

  const ServedModel model;
  const WorkerTable matcher;  // Holds no worker, and tells any thread which of them serve the model.
  RouterMetrics metrics;
  Fleet fleet;
};

// Thread-safe.
class ModelCatalog {
 public:
  // `workers` are the dispatcher's, less those that another model accounts for. So each worker is reported by
  // the model that it serves, and by the first if it serves none.
  using Inspector = std::function<void(HostedModel& hosted, const Dispatcher& dispatcher,
                                       std::span<const Worker* const> workers)>;

  // Fetches each model's small files, and starts dialling. `registry` must outlive the catalog.
  static absl::StatusOr<std::unique_ptr<ModelCatalog>> Load(const RouterOptions& options,
                                                            prometheus::Registry& registry);
  ~ModelCatalog() { Stop(); }

  // In the order of the flags, and at least one.
  const std::vector<std::unique_ptr<HostedModel>>& all() const { return models_; }
  // What a client's name stands for: a model or, failing that, a LoRA adapter of one. An empty name means the
  // only model.
  struct Target {
    HostedModel* hosted = nullptr;
    std::optional<AdapterInfo> adapter;  // As in AdaptersByName.
  };
  absl::StatusOr<Target> Resolve(std::string_view name) const;
  absl::StatusOr<HostedModel*> Find(std::string_view name) const;

  // Runs `inspect` on each fleet's thread in turn, and then `done` on the last one's.
  void Inspect(Inspector inspect, absl::AnyInvocable<void()> done) const {
    InspectFrom(0, std::move(inspect), std::move(done));
  }
  // An error if any fleet is stuck.
  absl::Status Liveness() const;
  // For a request that failed before it had a generation. `name` is a model's, or empty if that is not known.
  void CountRefusal(std::string_view name, absl::StatusCode code);

  // Fleets post to each other, so all stop before any is destroyed.
  void Stop();

 private:
  void InspectFrom(size_t index, Inspector inspect, absl::AnyInvocable<void()> done) const;
  bool Reports(size_t index, const Worker& worker) const;

  std::vector<std::unique_ptr<HostedModel>> models_;
  std::optional<RequestCounter> unassigned_requests_;  // With several models.
};

}  // namespace baton::router
