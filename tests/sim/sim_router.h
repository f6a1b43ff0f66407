// A router process: the production Dispatcher, with a stand-in for the streams of services/router. It keeps
// its own account of workers and placements, by which it judges whether an error was justified.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "services/router/dispatch/dispatcher.h"
#include "tests/sim/clients.h"
#include "tests/sim/network.h"
#include "tests/sim/sim_worker.h"

namespace baton::sim {

class SimRouter final : public Process {
 public:
  // `workers` holds the latest process at each address.
  SimRouter(World* world, Network* network, Clients* clients, const std::vector<SimWorker*>* workers,
            router::DispatcherOptions options);

  // What clients do. Each must be posted.
  void SubmitRequest();
  void CancelARequest();
  void CancelAChoice();

  // Whether every worker that runs now is attached and ready.
  bool KnowsEveryWorker() const;
  bool GaugesAreZero() const;

 private:
  struct Link {
    SimWorker* worker = nullptr;
    Stream* stream = nullptr;
    bool greeted = false;
  };

  struct Journey {
    router::WorkerId worker{};  // The last to get the request.
    int counted_moves = 0;      // Leaving a draining worker does not count.
  };

  void Tick();
  void Dial(SimWorker& worker);
  void OnReport(router::WorkerId id, router::WorkerLoad load, std::vector<RequestOutput> outputs);
  void Disconnect(router::WorkerId id);
  void CarryOutEffects();
  void Send(router::Effects::Submit submit);
  void JudgePlacement(const router::Effects::Submit& submit);
  void JudgeError(RequestId id, const absl::Status& error);
  // Whether the request would pass the bound by leaving its worker.
  bool IsOutOfMoves(RequestId id) const;
  absl::Time Now() const;

  Network& network_;
  Clients& clients_;
  const std::vector<SimWorker*>& workers_;
  router::Dispatcher dispatcher_;
  std::map<router::WorkerId, Link> links_;
  std::map<std::string, SimWorker*> incarnations_;
  std::set<router::WorkerId> draining_;  // Those that said so, lost or not.
  std::map<RequestId, Journey> journeys_;
  uint64_t last_link_ = 0;
};

}  // namespace baton::sim
