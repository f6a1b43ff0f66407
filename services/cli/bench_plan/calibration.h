// Costs for a running server: what its /status says of it, the probes, and the fit.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "services/cli/bench_plan/options.h"
#include "services/cli/bench_plan/probes.h"

namespace baton::planning {

struct ServerFacts {
  std::string model;
  std::string device;
  WorkerSettings worker;
  bool hands_off = false;  // Whether every prompt goes to a prefill worker.
};

// Fails unless the probes would have one decode worker to themselves. `flags` give the scheduler's limits,
// which the page does not have.
absl::StatusOr<ServerFacts> ReadServerFacts(std::string_view status_page, const WorkerFlags& flags);

struct Calibration {
  Costs costs;
  std::vector<Timing> timings;
};

// Sets the rest of `options` from `server`.
absl::StatusOr<Calibration> Calibrate(bench::Client& client, const ServerFacts& server, ProbeOptions options);

}  // namespace baton::planning
