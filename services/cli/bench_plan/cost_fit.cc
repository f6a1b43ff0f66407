#include "services/cli/bench_plan/cost_fit.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

namespace baton::planning {
namespace {

constexpr int kSweeps = 20'000;
constexpr double kKneeStep = 1.1;

// The sum of terms[i] * x[i] should be `target`. An error counts in multiples of `scale`.
template <size_t N>
struct Equation {
  std::array<double, N> terms{};
  double target = 0;
  double scale = 1;
};

// Coordinate descent on the normal equations: slow to converge, but there are only a few unknowns.
template <size_t N>
std::array<double, N> SolveNonNegative(const std::vector<Equation<N>>& equations) {
  std::array<std::array<double, N>, N> products{};
  std::array<double, N> targets{};
  for (const auto& [terms, target, scale] : equations) {
    for (size_t i = 0; i < N; ++i) {
      targets[i] += terms[i] * target / (scale * scale);
      for (size_t j = 0; j < N; ++j) products[i][j] += terms[i] * terms[j] / (scale * scale);
    }
  }
  std::array<double, N> x{};
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (size_t i = 0; i < N; ++i) {
      if (products[i][i] == 0) continue;
      const double residual = targets[i] - std::inner_product(x.begin(), x.end(), products[i].begin(), 0.0);
      x[i] = std::max(0.0, x[i] + residual / products[i][i]);
    }
  }
  return x;
}

// Once the knee is fixed, a time is linear in these.
constexpr size_t kLinearCosts = 6;
std::array<double*, kLinearCosts> LinearCosts(Costs& costs) {
  return {&costs.request_seconds,     &costs.step.fixed_seconds,       &costs.step.row_seconds,
          &costs.step.sample_seconds, &costs.step.prompt_read_seconds, &costs.step.decode_read_seconds};
}

Costs FitAtKnee(std::span<const Timing> timings, double knee_rows) {
  std::vector<Equation<kLinearCosts>> equations;
  for (const Timing& timing : timings) {
    equations.push_back({.target = timing.seconds, .scale = timing.seconds});
    for (size_t i = 0; i < kLinearCosts; ++i) {
      Costs unit{.step = {.knee_rows = knee_rows}};
      *LinearCosts(unit)[i] = 1;
      equations.back().terms[i] = PredictSeconds(unit, timing);
    }
  }
  const std::array<double, kLinearCosts> solution = SolveNonNegative(equations);
  Costs costs{.step = {.knee_rows = knee_rows}};
  for (size_t i = 0; i < kLinearCosts; ++i) *LinearCosts(costs)[i] = solution[i];
  return costs;
}

}  // namespace

double PredictSeconds(const Costs& costs, const Timing& timing) {
  double seconds = timing.from_sending ? costs.request_seconds : 0;
  for (const StepShape& step : timing.steps) seconds += costs.step.Seconds(step);
  return seconds;
}

void FitSteps(std::span<const Timing> timings, Costs& costs) {
  double most_rows = 1;
  for (const Timing& timing : timings) most_rows = std::max(most_rows, timing.steps.front().rows);

  double least_error = std::numeric_limits<double>::infinity();
  for (int knee = 1; knee <= most_rows; knee = static_cast<int>(std::ceil(knee * kKneeStep))) {
    const Costs fitted = FitAtKnee(timings, knee);
    double error = 0;
    for (const Timing& timing : timings) {
      error += std::pow(PredictSeconds(fitted, timing) / timing.seconds - 1, 2);
    }
    if (error >= least_error) continue;
    least_error = error;
    costs.step = fitted.step;
    costs.request_seconds = fitted.request_seconds;
  }
}

CopyCosts FitTransfer(std::span<const HandoffTiming> timings) {
  std::vector<Equation<2>> equations;
  for (const auto& [tokens, seconds, step_seconds] : timings) {
    equations.push_back({{1, static_cast<double>(tokens)}, seconds - step_seconds, seconds});
  }
  const auto [latency_seconds, token_seconds] = SolveNonNegative(equations);
  return {latency_seconds, token_seconds};
}

}  // namespace baton::planning
