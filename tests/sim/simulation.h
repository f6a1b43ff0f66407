// A whole cluster in one thread: the production Dispatcher and WorkerCores, over a fake model, network and
// clock. The seed chooses the cluster's shape, its traffic and its faults.
#pragma once

#include <cstdint>
#include <ostream>

#include "absl/status/status.h"
#include "tests/sim/world.h"

namespace baton::sim {

struct Outcome {
  absl::Status verdict;  // The first promise that was broken.
  uint64_t trace_hash = 0;
  Tallies tallies;
};

// Serves requests through a storm of faults, lets the faults heal, and demands that every request ends
// rightly and that nothing is left behind. Writes each event to `log`, unless that is null.
Outcome Simulate(uint64_t seed, std::ostream* log = nullptr);

}  // namespace baton::sim
