// Times a server's steps from outside, with requests that make steps of known shapes.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "services/cli/bench_plan/cost_fit.h"
#include "services/cli/bench_serve/client.h"
#include "services/cli/bench_serve/prompt.h"

namespace baton::planning {

struct ProbeOptions {
  WorkerSettings worker;   // The server's.
  bool hands_off = false;  // Whether every prompt goes to a prefill worker.
  bench::PromptStyle style;
  uint64_t prompt_key = 0;  // New to the server, so that its cache holds none of the prompts.
  // Probes grow until about this much time has gone. The smallest are sent however long they take.
  double seconds = 0;
  double timeout_seconds = 0;  // For one probe.
  // Called often, with the probe's title. False interrupts.
  std::function<bool(std::string_view)> on_tick;
};

struct Probes {
  std::vector<Timing> timings;
  std::vector<HandoffTiming> handoffs;
};

// The server has one decode worker, and no other client.
absl::StatusOr<Probes> RunProbes(bench::Client& client, const ProbeOptions& options);

}  // namespace baton::planning
