// A whole run: from options and costs to a prediction for each fleet that was tried.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "services/cli/bench_plan/options.h"
#include "services/cli/bench_plan/prediction.h"

namespace baton::planning {

struct Plan {
  Options options;
  Scenario scenario;
  std::vector<std::string> notes;
  std::vector<Prediction> predictions;

  bool has_limits() const { return !scenario.limits.empty(); }
  // Null if there are no limits, or no fleet meets them.
  const Prediction* Recommended() const {
    return has_limits() ? Recommend(predictions, options.search.attainment) : nullptr;
  }
};

// All but the predictions.
absl::StatusOr<Plan> PreparePlan(Options options, Costs costs);

// Cancelled once `on_tick` returns false.
absl::Status Simulate(Plan& plan, const std::function<bool(Fleet, const bench::Progress&)>& on_tick);

}  // namespace baton::planning
