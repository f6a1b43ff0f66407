#include "services/cli/bench_plan/tables.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/numbers.h"

namespace baton::planning {
namespace {

using bench::Figure;
using bench::Metric;
using bench::Table;

std::string DescribeLoad(const Plan& plan) {
  const bench::Load& load = plan.options.bench.loads.front();
  std::string text = bench::DescribeWorkload(plan.options.bench.workload);
  if (std::isfinite(load.rate)) absl::StrAppend(&text, ", ", load.rate, " a second");
  if (plan.options.rate_scale != 1)
    absl::StrAppend(&text, ", played ", plan.options.rate_scale, " times as fast");
  if (load.max_concurrency)
    absl::StrAppend(&text, ", at most ", WithCommas(*load.max_concurrency), " at once");
  return text;
}

std::string DescribeWorkers(const WorkerSettings& worker) {
  const std::string host =
      worker.host_cache_tokens > 0
          ? absl::StrCat(", and ", WithCommas(worker.host_cache_tokens), " in host memory")
          : "";
  return absl::StrCat(WithCommas(worker.kv_cache_tokens), " tokens of KV each", host, "; steps of at most ",
                      WithCommas(worker.max_num_batched_tokens), " tokens and ",
                      WithCommas(worker.max_num_seqs), " sequences",
                      worker.enable_prefix_caching ? "" : "; no prefix cache");
}

std::string DescribeGoal(const Plan& plan) {
  return absl::StrCat(100 * plan.options.search.attainment, "% of the requests within ",
                      bench::DescribeLimits(plan.scenario.limits));
}

std::string DescribeCache(const Prediction& prediction) {
  std::string text = Percent(prediction.hit_rate()) + " of the prompts' tokens";
  if (prediction.single_cache_tokens == 0) return text;
  return absl::StrCat(text, ", which is ",
                      Percent(prediction.hit_rate() / prediction.single_cache_hit_rate()),
                      " of what one cache of the fleet's total size finds");
}

std::string DescribeTimes(const Spread& microseconds) {
  return absl::StrCat(Figure(microseconds.median), " us (P99 ", Figure(microseconds.p99), ")");
}

}  // namespace

std::string Percent(double share) { return absl::StrFormat("%.1f%%", 100 * share); }

Table SetupTable(const Plan& plan) {
  const Costs& costs = plan.scenario.costs;
  const router::DispatcherOptions& routing = plan.scenario.routing;
  Table table = {
      {"Costs", absl::StrCat(costs.fitted ? "fitted to measurements" : "derived, not fitted to measurements",
                             costs.description.empty() ? "" : ": ", costs.description)},
      {"Workload", DescribeLoad(plan)},
      {"Workers", DescribeWorkers(costs.worker)},
      {"Routing",
       absl::StrCat(Name(routing.placement.policy), ", disaggregation ", Name(routing.disaggregation))}};
  if (plan.has_limits()) table.push_back({"Goal", DescribeGoal(plan)});
  for (const std::string& note : plan.notes) table.push_back({"Note", note});
  return table;
}

Table DetailTable(const Plan& plan) {
  const Prediction* const shown = plan.predictions.size() == 1 ? plan.predictions.data() : plan.Recommended();
  if (shown == nullptr) return {};
  const auto rate = [&](int64_t count) {
    return shown->seconds > 0 ? Figure(static_cast<double>(count) / shown->seconds) : "-";
  };
  Table table = {
      {"Simulated", shown->fleet.Name()},
      {"Requests", absl::StrCat(WithCommas(shown->completed), " completed in ", Figure(shown->seconds),
                                " s, with ", WithCommas(shown->handed_off), " hand-offs and ",
                                WithCommas(shown->preemptions), " preemptions")},
      {"Throughput",
       absl::StrCat(rate(shown->completed), " requests/s, ", rate(shown->output_tokens), " output tokens/s")},
      {"Cache hits", DescribeCache(*shown)}};
  if (!shown->refusal.empty()) table.push_back({"Refused", shown->refusal});
  if (shown->decision_us && shown->hashing_us) {
    table.push_back(
        {"Router", absl::StrCat("on this machine, a decision took ", DescribeTimes(*shown->decision_us),
                                " and hashing a prompt ", DescribeTimes(*shown->hashing_us))});
  }
  return table;
}

Table FitTable(const Calibration& calibration) {
  Table table = {{"Timing", "Measured ms", "Fitted ms", "Error"}};
  for (const Timing& timing : calibration.timings) {
    const double fitted = PredictSeconds(calibration.costs, timing);
    table.push_back({timing.title, Figure(1e3 * timing.seconds), Figure(1e3 * fitted),
                     absl::StrFormat("%+.1f%%", 100 * (fitted / timing.seconds - 1))});
  }
  return table;
}

Table FleetTable(const Plan& plan) {
  Table table = {{"Simulated fleet", plan.has_limits() ? "Good" : "Completed", "TTFT P50 ms", "P99",
                  "TPOT P50 ms", "P99", "ITL P99 ms", "Cache hits", "One cache", "Prefill busy"}};
  for (const Prediction& each : plan.predictions) {
    const auto latency = [&](Metric metric, double Spread::* field) {
      return each.latency_ms(metric) ? Figure(*each.latency_ms(metric).*field) : "-";
    };
    table.push_back({each.fleet.Name(), Percent(each.attainment()), latency(Metric::kTtft, &Spread::median),
                     latency(Metric::kTtft, &Spread::p99), latency(Metric::kTpot, &Spread::median),
                     latency(Metric::kTpot, &Spread::p99), latency(Metric::kItl, &Spread::p99),
                     Percent(each.hit_rate()), Percent(each.single_cache_hit_rate()),
                     each.fleet.is_split() ? Percent(each.prefill_busy) : "-"});
  }
  return table;
}

std::string Verdict(const Plan& plan) {
  if (!plan.has_limits()) return "";
  const Options& options = plan.options;
  const bool searched = options.fleets.empty();
  const Prediction* const best = plan.Recommended();
  if (best == nullptr) {
    const Prediction& nearest = *std::ranges::min_element(plan.predictions, ServesBetter);
    return absl::StrCat(
        "in simulation, ",
        searched ? absl::StrCat("no fleet of up to ", WithCommas(options.search.max_workers), " workers")
                 : "none of these fleets",
        " keeps ", DescribeGoal(plan), ". The best one tried, ", nearest.fleet.Name(), ", keeps ",
        Percent(nearest.attainment()), searched ? "; loosen --goodput or raise --max-workers" : "");
  }
  std::string text = absl::StrCat(best->fleet.Name(), ", which in simulation keeps ",
                                  Percent(best->attainment()), " of the requests within the limits");
  const bool other_is_split = !best->fleet.is_split();
  const char* const other_kind = other_is_split ? "split" : "unsplit";
  if (const Prediction* other = Recommend(plan.predictions, options.search.attainment, other_is_split)) {
    absl::StrAppend(&text, ". The smallest ", other_kind, " fleet that meets them is ", other->fleet.Name());
  } else if (searched && options.search.split) {
    absl::StrAppend(&text, ". No ", other_kind, " fleet of up to ", WithCommas(options.search.max_workers),
                    " workers meets them");
  }
  return text;
}

}  // namespace baton::planning
