// Finds the smallest fleets, unsplit and split, that keep enough requests within the limits.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "services/cli/bench_plan/prediction.h"

namespace baton::planning {

struct SearchOptions {
  double attainment = 0.9;  // The share of the requests that must be good.
  int max_workers = 64;
  bool split = true;  // Whether split fleets are candidates.
};

using Predictor = std::function<absl::StatusOr<Prediction>(Fleet)>;

// Every fleet that was tried, each once, smallest first. The search takes it that a further worker never does
// harm, and that among split fleets of one size there is one best share of prefill workers.
absl::StatusOr<std::vector<Prediction>> SearchFleets(const SearchOptions& options, const Predictor& predict);

bool Meets(const Prediction& prediction, double attainment);
// Whether `a` has more good requests; or as many, and completes more, or sooner.
bool ServesBetter(const Prediction& a, const Prediction& b);

// The smallest that meets `attainment`, and of those the best, or null. `split` keeps to one kind.
const Prediction* Recommend(std::span<const Prediction> predictions, double attainment,
                            std::optional<bool> split = std::nullopt);

}  // namespace baton::planning
