#include "services/cli/bench_plan/search.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "base/status.h"

namespace baton::planning {
namespace {

// The least size from `least` to `most` that is enough, if there is one. Looks around `guess` first, in steps
// that double, and then bisects.
absl::StatusOr<std::optional<int>> LeastEnough(int least, int most, int guess,
                                               const std::function<absl::StatusOr<bool>(int)>& is_enough) {
  int too_few = least - 1;
  int enough = most + 1;
  for (int size = guess, step = 1; enough - too_few > 1; step = std::min(2 * step, most)) {
    size = std::clamp(size, too_few + 1, enough - 1);
    ABSL_ASSIGN_OR_RETURN(const bool meets, is_enough(size));
    (meets ? enough : too_few) = size;
    const bool bracketed = too_few >= least && enough <= most;
    size = bracketed ? (too_few + enough) / 2 : size + (meets ? -step : step);
  }
  return enough <= most ? std::optional(enough) : std::nullopt;
}

class Search {
 public:
  Search(const SearchOptions& options, const Predictor& predict) : options_(options), predict_(predict) {}

  absl::StatusOr<std::vector<Prediction>> Run() && {
    const int most = options_.max_workers;
    ABSL_ASSIGN_OR_RETURN(const std::optional<int> unsplit,
                          LeastEnough(1, most, 1, [&](int size) { return IsEnoughUnsplit(size); }));
    ABSL_ASSIGN_OR_RETURN(const bool try_split, IsWorthSplitting(unsplit.has_value()));
    if (try_split) {
      ABSL_ASSIGN_OR_RETURN(
          const std::optional<int> split,
          LeastEnough(2, most, unsplit.value_or(2), [&](int size) { return Divide(size, /*best=*/false); }));
      if (split) {
        ABSL_RETURN_IF_ERROR(Divide(*split, /*best=*/true).status());
      }
    }
    std::vector<Prediction> predictions;
    predictions.reserve(tried_.size());
    for (auto& [fleet, prediction] : tried_) predictions.push_back(std::move(prediction));
    std::ranges::stable_sort(predictions, {}, [](const Prediction& each) { return each.fleet.size(); });
    return predictions;
  }

 private:
  absl::StatusOr<const Prediction*> Try(Fleet fleet) {
    if (!tried_.contains(fleet)) {
      ABSL_ASSIGN_OR_RETURN(tried_[fleet], predict_(fleet));
    }
    return &tried_.at(fleet);
  }

  absl::StatusOr<bool> IsEnoughUnsplit(int size) {
    ABSL_ASSIGN_OR_RETURN(const Prediction* prediction, Try({.decode = size}));
    return Meets(*prediction, options_.attainment);
  }

  // Limits that no fleet can meet would otherwise be found out only after every size had been divided.
  absl::StatusOr<bool> IsWorthSplitting(bool limits_can_be_met) {
    const int most = options_.max_workers - 1;  // Of either role.
    if (!options_.split || most == 0) return false;
    if (limits_can_be_met) return true;
    ABSL_ASSIGN_OR_RETURN(const Prediction ample, predict_({most, most}));
    return Meets(ample, options_.attainment);
  }

  // Moves workers from one role to the other while that helps, and returns whether `size` is enough. Unless
  // it wants the `best` division, it stops as soon as it knows.
  absl::StatusOr<bool> Divide(int size, bool best) {
    const int first = std::clamp(static_cast<int>(std::lround(size * prefill_share_)), 1, size - 1);
    ABSL_ASSIGN_OR_RETURN(const Prediction* leader, Try({first, size - first}));
    // Steps grow while they help, since the last size's share is usually about right.
    for (int step = 1; step != 0 && (best || !Meets(*leader, options_.attainment));) {
      const Prediction* const before = leader;
      for (const int move : {step, -step}) {
        const int prefill = before->fleet.prefill + move;
        if (prefill < 1 || prefill >= size || leader != before) continue;
        ABSL_ASSIGN_OR_RETURN(const Prediction* rival, Try({prefill, size - prefill}));
        if (ServesBetter(*rival, *leader)) leader = rival;
      }
      step = leader == before ? step / 2 : 2 * (leader->fleet.prefill - before->fleet.prefill);
    }
    prefill_share_ = static_cast<double>(leader->fleet.prefill) / size;
    return Meets(*leader, options_.attainment);
  }

  const SearchOptions& options_;
  const Predictor& predict_;
  std::map<Fleet, Prediction> tried_;
  double prefill_share_ = 0.5;  // The best at the last size.
};

}  // namespace

absl::StatusOr<std::vector<Prediction>> SearchFleets(const SearchOptions& options, const Predictor& predict) {
  return Search(options, predict).Run();
}

bool Meets(const Prediction& prediction, double attainment) { return prediction.attainment() >= attainment; }

bool ServesBetter(const Prediction& a, const Prediction& b) {
  const auto merit = [](const Prediction& each) {
    return std::tuple(each.good, each.completed,
                      -each.latency_ms(bench::Metric::kE2el).value_or(Spread{}).mean);
  };
  return merit(a) > merit(b);
}

const Prediction* Recommend(std::span<const Prediction> predictions, double attainment,
                            std::optional<bool> split) {
  const Prediction* best = nullptr;
  for (const Prediction& each : predictions) {
    if (!Meets(each, attainment) || (split && each.fleet.is_split() != *split)) continue;
    if (best == nullptr || each.fleet.size() < best->fleet.size() ||
        (each.fleet.size() == best->fleet.size() && ServesBetter(each, *best))) {
      best = &each;
    }
  }
  return best;
}

}  // namespace baton::planning
