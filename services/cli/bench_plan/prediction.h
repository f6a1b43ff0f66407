// One fleet under one workload: the simulation, and the figures that are kept of it.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "services/cli/bench_plan/costs.h"
#include "services/cli/bench_plan/fleet.h"
#include "services/cli/bench_serve/summary.h"
#include "services/router/dispatch/dispatcher.h"

namespace baton::planning {

// All but the fleet.
struct Scenario {
  Costs costs;
  router::DispatcherOptions routing;
  std::vector<bench::Conversation> conversations;
  std::optional<int> max_concurrency;
  double think_seconds = 0;
  std::vector<bench::Limit> limits;
};

struct Spread {
  double mean = 0;
  double median = 0;
  double p90 = 0;
  double p99 = 0;
};

struct Prediction {
  Fleet fleet;
  double seconds = 0;
  int64_t requests = 0;  // Planned, with the turns that a refusal kept from being sent.
  int64_t completed = 0;
  int64_t good = 0;     // Completed within the limits.
  std::string refusal;  // Why the router turned the first request away, if it did.
  int64_t input_tokens = 0;
  int64_t output_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t single_cache_tokens = 0;
  int64_t handed_off = 0;
  int64_t preemptions = 0;
  // The share of the time in which a device of each role ran a step.
  double prefill_busy = 0;
  double decode_busy = 0;
  std::array<std::optional<Spread>, bench::kMetrics.size()> latencies_ms;

  // The router's own code, timed on the machine that simulates. Unset if it took no request.
  std::optional<Spread> hashing_us;
  std::optional<Spread> decision_us;

  const std::optional<Spread>& latency_ms(bench::Metric metric) const {
    return latencies_ms[static_cast<size_t>(metric)];
  }
  double attainment() const { return Share(good, requests); }
  double hit_rate() const { return Share(cached_tokens, input_tokens); }
  double single_cache_hit_rate() const { return Share(single_cache_tokens, input_tokens); }

 private:
  static double Share(int64_t part, int64_t whole) {
    return whole > 0 ? static_cast<double>(part) / static_cast<double>(whole) : 0;
  }
};

// The same in every run, but for the router's times. Cancelled once `on_tick` returns false.
absl::StatusOr<Prediction> Predict(const Scenario& scenario, Fleet fleet,
                                   const std::function<bool(const bench::Progress&)>& on_tick = {});

}  // namespace baton::planning
