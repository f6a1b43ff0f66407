// Carries a client's order to load or unload a LoRA adapter to every worker, and gathers their answers.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "engine/core/adapters.h"
#include "services/router/dispatch/worker_table.h"

namespace baton::router {

// Has no threads or I/O. It remembers no adapter, so that routers cannot disagree: the workers are the
// record.
class AdapterUpdates {
 public:
  struct Send {
    WorkerId worker{};
    uint64_t id = 0;
    AdapterOrder order;
  };
  using Done = absl::AnyInvocable<void(const absl::Status&)>;

  explicit AdapterUpdates(const WorkerTable& workers) : workers_(workers) {}

  // What has succeeded on some workers stays, even if others fail. Giving an order again does no harm.
  void Start(AdapterOrder order, Done done);
  // Gives a worker that has just joined the orders under way, and what the others were given at run time.
  void CatchUp(WorkerId newcomer);
  void OnResult(WorkerId worker, uint64_t id, const absl::Status& status);

  // Also ends the updates that wait for no worker but lost ones.
  std::vector<Send> Advance();

 private:
  struct Update {
    AdapterOrder order;
    Done done;
    std::set<WorkerId> awaited;
    int successes = 0;
    absl::Status error;  // The first.
  };

  bool TakesOrders(WorkerId id) const;
  void Ask(WorkerId worker, uint64_t id, Update& update);
  static absl::Status Outcome(const Update& update);

  const WorkerTable& workers_;
  std::map<uint64_t, Update> updates_;
  uint64_t last_id_ = 0;
  std::vector<Send> sends_;
};

}  // namespace baton::router
