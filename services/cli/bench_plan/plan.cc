#include "services/cli/bench_plan/plan.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/numbers.h"
#include "base/status.h"

namespace baton::planning {
namespace {

// The time of every token is kept, and the driver ticks ten times in each simulated second.
constexpr int64_t kMostOutputTokens = 100'000'000;
constexpr int kMostDays = 30;
constexpr double kSecondsPerDay = 86400;

constexpr const char* kNoTransferCosts =
    "the costs have no transfer, which is fitted only to a server with a prefill worker and "
    "--disaggregation always";

absl::Status ApplyFlags(const WorkerFlags& flags, Costs& costs) {
  WorkerSettings& worker = costs.worker;
  worker.block_size = flags.block_size.value_or(worker.block_size);
  worker.kv_cache_tokens = flags.kv_cache_tokens.value_or(worker.kv_cache_tokens);
  worker.max_model_len = flags.max_model_len.value_or(std::min(worker.max_model_len, worker.kv_cache_tokens));
  worker.max_num_seqs = flags.max_num_seqs.value_or(worker.max_num_seqs);
  worker.max_num_batched_tokens = flags.max_num_batched_tokens.value_or(worker.max_num_batched_tokens);
  worker.enable_prefix_caching = flags.enable_prefix_caching;
  worker.host_cache_tokens = flags.host_cache_tokens;
  if (flags.host_tokens_per_second) costs.host_token_seconds = 1 / *flags.host_tokens_per_second;
  if (worker.max_model_len <= worker.kv_cache_tokens) return absl::OkStatus();
  return InvalidArgument("--max-model-len is ", WithCommas(worker.max_model_len), " but a pool holds ",
                         WithCommas(worker.kv_cache_tokens), " tokens; lower it or raise --kv-cache-tokens");
}

absl::Status CheckSize(const Scenario& scenario) {
  int64_t output_tokens = 0;
  double seconds = 0;
  for (const bench::Conversation& conversation : scenario.conversations) {
    for (const bench::Turn& turn : conversation.turns) output_tokens += turn.output_tokens;
    const auto pauses = static_cast<double>(conversation.turns.size() - 1);
    seconds = std::max(seconds, conversation.arrival + pauses * scenario.think_seconds);
  }
  if (output_tokens > kMostOutputTokens) {
    return InvalidArgument("the workload has ", WithCommas(output_tokens), " output tokens but at most ",
                           WithCommas(kMostOutputTokens), " can be simulated; lower --num-prompts");
  }
  if (seconds <= kMostDays * kSecondsPerDay) return absl::OkStatus();
  return InvalidArgument("the workload lasts ", std::ceil(seconds / kSecondsPerDay), " days but at most ",
                         kMostDays,
                         " can be simulated; check its rate, or a trace's --timed-trace-sec-multiplier");
}

absl::Status PlanLoad(Plan& plan) {
  bench::Options& bench = plan.options.bench;
  const bench::Load& load = bench.loads.front();
  const int limit = plan.scenario.costs.worker.max_model_len;
  ABSL_ASSIGN_OR_RETURN(const int skipped, FitToContext(bench.workload, limit, load.conversations));
  if (skipped > 0) {
    plan.notes.push_back(absl::StrCat(WithCommas(skipped),
                                      " of the trace's rows are skipped, as longer than ", WithCommas(limit),
                                      " tokens"));
  }
  if (auto* const trace = std::get_if<bench::TraceWorkload>(&bench.workload)) {
    trace->rows.resize(std::min<size_t>(trace->rows.size(), load.conversations));
  }
  plan.scenario.conversations = PlanConversations(bench.workload, load, bench.seed, bench.seed);
  for (bench::Conversation& conversation : plan.scenario.conversations) {
    conversation.arrival /= plan.options.rate_scale;
  }
  plan.scenario.max_concurrency = load.max_concurrency;
  plan.scenario.think_seconds = bench.think_seconds;
  return CheckSize(plan.scenario);
}

}  // namespace

absl::StatusOr<Plan> PreparePlan(Options given, Costs costs) {
  Plan plan{.options = std::move(given)};
  Options& options = plan.options;
  plan.notes = options.bench.workload_notes;
  ABSL_RETURN_IF_ERROR(ApplyFlags(options.worker, costs));
  if (!costs.transfer) {
    if (std::ranges::any_of(options.fleets, &Fleet::is_split)) {
      return InvalidArgument("--prefill-workers must be 0, because ", kNoTransferCosts);
    }
    if (options.fleets.empty() && std::exchange(options.search.split, false)) {
      plan.notes.push_back(absl::StrCat("split fleets are left out, because ", kNoTransferCosts));
    }
  }
  plan.scenario = {
      .costs = std::move(costs), .routing = options.routing, .limits = options.bench.report.limits};
  ABSL_RETURN_IF_ERROR(PlanLoad(plan));
  return plan;
}

absl::Status Simulate(Plan& plan, const std::function<bool(Fleet, const bench::Progress&)>& on_tick) {
  const Predictor predict = [&](Fleet fleet) {
    return Predict(plan.scenario, fleet,
                   [&](const bench::Progress& progress) { return on_tick(fleet, progress); });
  };
  if (plan.options.fleets.empty()) {
    ABSL_ASSIGN_OR_RETURN(plan.predictions, SearchFleets(plan.options.search, predict));
  }
  for (const Fleet fleet : plan.options.fleets) {
    ABSL_ASSIGN_OR_RETURN(plan.predictions.emplace_back(), predict(fleet));
  }
  return absl::OkStatus();
}

}  // namespace baton::planning
