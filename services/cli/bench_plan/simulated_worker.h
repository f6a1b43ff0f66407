// A worker's own logic, with costs in place of its device and its transport. Nothing ever fails.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "engine/core/worker_core.h"
#include "services/cli/bench_plan/costs.h"
#include "services/cli/bench_plan/timeline.h"
#include "services/router/dispatch/worker_table.h"

namespace baton::planning {

inline constexpr int kVocabSize = 32000;

KvCache::Options CacheOptions(const WorkerSettings& settings);
// Of the pool, and of the pool and the host tier together.
int NumBlocks(const WorkerSettings& settings);
int NumBlocksWithHost(const WorkerSettings& settings);

class SimulatedWorker {
 public:
  // The rest of the fleet. A worker has one number, as a peer and to the router.
  class Surroundings {
   public:
    virtual ~Surroundings() = default;

    virtual SimulatedWorker& WorkerAt(PeerId peer) = 0;
    virtual void OnReport(PeerId from, router::WorkerLoad load, const CacheEvents& events,
                          std::vector<RequestOutput> outputs) = 0;
  };

  // All three outlive it.
  SimulatedWorker(PeerId id, const Costs* costs, Timeline* timeline, Surroundings* surroundings);

  void Submit(RequestId id, Request request, std::optional<PeerId> prefill_peer);
  void Cancel(RequestId id);

  WorkerStats Stats() const { return core_.Stats(); }
  double busy_seconds() const { return busy_seconds_; }  // Of its device.

 private:
  void Meet(PeerId peer);
  void Advance();
  void Launch(const StepPlan& plan);
  void Pull(const Effects::Transfer& pull);
  void Copy(const HostCopies& copies);
  void Send(PeerId peer, HandoffMessage message);
  void Report(const CacheEvents& events, std::vector<RequestOutput> outputs);

  const PeerId id_;
  const Costs& costs_;
  Timeline& timeline_;
  Surroundings& surroundings_;
  WorkerCore core_;

  std::deque<StepResult> results_;  // Of the steps in flight.
  // The device runs one step at a time, and each link carries one copy.
  double device_free_at_ = 0;
  double peer_link_free_at_ = 0;
  double host_link_free_at_ = 0;
  double busy_seconds_ = 0;
  bool heartbeat_is_set_ = false;
};

}  // namespace baton::planning
