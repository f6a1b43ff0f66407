// A router and its workers on a simulated clock, behind the interface that `baton bench serve` has to a real
// one. The same driver therefore plays the same workloads against both.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "services/cli/bench_plan/costs.h"
#include "services/cli/bench_plan/fleet.h"
#include "services/cli/bench_plan/simulated_worker.h"
#include "services/cli/bench_plan/single_cache.h"
#include "services/cli/bench_plan/timeline.h"
#include "services/cli/bench_serve/client.h"
#include "services/router/dispatch/dispatcher.h"

namespace baton::planning {

// Prompts are token ids below kVocabSize, and fit a worker together with their answers.
class SimulatedCluster final : public bench::Client, private SimulatedWorker::Surroundings {
 public:
  // Of the requests that the router has taken.
  struct Counts {
    int64_t single_cache_tokens = 0;  // What one cache as large as all the workers' would have had.
    int64_t handed_off = 0;
    // For each request, in real processor time.
    std::vector<double> hashing_seconds;
    std::vector<double> decision_seconds;
  };

  // A split fleet needs `costs.transfer`.
  SimulatedCluster(Fleet fleet, Costs costs, router::DispatcherOptions routing);

  double Now() const override { return timeline_.now(); }
  void Send(size_t id, const bench::Request& request, bench::Reply& reply) override;
  void Cancel(size_t id) override;
  void Poll(double deadline, std::vector<size_t>& ended) override;

  const Counts& counts() const { return counts_; }
  // Prefill workers first.
  const std::deque<SimulatedWorker>& workers() const { return workers_; }

 private:
  struct Exchange {
    bench::Reply* reply = nullptr;
    std::vector<TokenId> quoted_prompt;  // Empty unless a later turn quotes the reply.
  };

  SimulatedWorker& WorkerAt(PeerId peer) override { return workers_[static_cast<size_t>(peer)]; }
  void OnReport(PeerId from, router::WorkerLoad load, const CacheEvents& events,
                std::vector<RequestOutput> outputs) override;

  void CarryOutEffects();
  void Deliver(const RequestOutput& output);
  absl::Time RouterTime() const;

  const Costs costs_;
  Timeline timeline_;
  router::Dispatcher dispatcher_;
  std::deque<SimulatedWorker> workers_;
  std::vector<std::optional<uint64_t>> next_cache_events_;  // By worker. Unset unless the router watches it.
  SingleCache single_cache_;

  absl::flat_hash_map<RequestId, Exchange> exchanges_;
  std::vector<size_t> ended_;
  Counts counts_;
};

}  // namespace baton::planning
