#include "services/cli/bench_plan/prediction.h"

#include <utility>

#include "base/numbers.h"
#include "base/status.h"
#include "services/cli/bench_plan/simulated_cluster.h"

namespace baton::planning {
namespace {

// Each takes about 200 bytes: in its pool, in the single cache and in the router's index.
constexpr int64_t kMostBlocks = 1 << 25;

std::optional<Spread> SpreadOf(const bench::Distribution& values) {
  if (values.empty()) return std::nullopt;
  return Spread{values.mean(), values.Percentile(50), values.Percentile(90), values.Percentile(99)};
}

std::optional<Spread> Microseconds(std::vector<double> seconds) {
  for (double& value : seconds) value *= 1e6;
  return SpreadOf(bench::Distribution(std::move(seconds)));
}

void AddWorkers(const SimulatedCluster& cluster, Prediction& prediction) {
  const Fleet& fleet = prediction.fleet;
  for (int i = 0; i < fleet.size(); ++i) {
    const SimulatedWorker& worker = cluster.workers()[i];
    prediction.preemptions += worker.Stats().preemptions;
    const double busy = prediction.seconds > 0 ? worker.busy_seconds() / prediction.seconds : 0;
    if (i < fleet.prefill) {
      prediction.prefill_busy += busy / fleet.prefill;
    } else {
      prediction.decode_busy += busy / fleet.decode;
    }
  }
}

}  // namespace

absl::StatusOr<Prediction> Predict(const Scenario& scenario, Fleet fleet,
                                   const std::function<bool(const bench::Progress&)>& on_tick) {
  if (const int64_t blocks = int64_t{fleet.size()} * NumBlocksWithHost(scenario.costs.worker);
      blocks > kMostBlocks) {
    return InvalidArgument(fleet.Name(), " workers have ", WithCommas(blocks), " blocks but at most ",
                           WithCommas(kMostBlocks),
                           " can be simulated; lower --kv-cache-tokens or raise --block-size");
  }
  SimulatedCluster cluster(fleet, scenario.costs, scenario.routing);
  const bench::Measurement measurement = bench::Drive(cluster, scenario.conversations,
                                                      {.style = {.vocab_size = kVocabSize},
                                                       .max_concurrency = scenario.max_concurrency,
                                                       .think_seconds = scenario.think_seconds,
                                                       .on_tick = on_tick});
  if (measurement.interrupted) return absl::CancelledError("interrupted");

  const bench::Summary summary = bench::Summarise(measurement, scenario.limits, {});
  const SimulatedCluster::Counts& counts = cluster.counts();
  Prediction prediction{.fleet = fleet,
                        .seconds = summary.seconds,
                        .completed = summary.completed,
                        .good = summary.good.value_or(summary.completed),
                        .refusal = summary.failures.empty() ? "" : summary.failures.front().example,
                        .input_tokens = summary.input_tokens,
                        .output_tokens = summary.output_tokens,
                        .cached_tokens = summary.cached_tokens.value_or(0),
                        .single_cache_tokens = counts.single_cache_tokens,
                        .handed_off = counts.handed_off,
                        .hashing_us = Microseconds(counts.hashing_seconds),
                        .decision_us = Microseconds(counts.decision_seconds)};
  for (const bench::Conversation& conversation : scenario.conversations) {
    prediction.requests += std::ssize(conversation.turns);
  }
  std::ranges::transform(summary.latencies_ms, prediction.latencies_ms.begin(), SpreadOf);
  AddWorkers(cluster, prediction);
  return prediction;
}

}  // namespace baton::planning
