#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "services/cli/bench_plan/cost_file.h"
#include "services/cli/bench_plan/reports.h"
#include "services/cli/bench_plan/tables.h"
#include "services/common/process.h"

namespace baton::planning {
namespace {

// Goes up when a field is removed or changes its meaning.
constexpr int kFormatVersion = 1;

void AddSpread(std::string_view name, const std::optional<Spread>& spread, Json& out) {
  for (const auto& [statistic, field] :
       {std::pair("mean", &Spread::mean), std::pair("median", &Spread::median),
        std::pair("p90", &Spread::p90), std::pair("p99", &Spread::p99)}) {
    out[absl::StrCat(statistic, "_", name)] = spread ? Json(*spread.*field) : Json();
  }
}

Json Describe(const Fleet& fleet) {
  return {{"simulated", true}, {"prefill_workers", fleet.prefill}, {"decode_workers", fleet.decode}};
}

Json Describe(const Prediction& prediction) {
  Json out = Describe(prediction.fleet);
  out.update({{"duration", prediction.seconds},
              {"requests", prediction.requests},
              {"completed", prediction.completed},
              {"good", prediction.good},
              {"attainment", prediction.attainment()},
              {"refusal", prediction.refusal.empty() ? Json() : Json(prediction.refusal)},
              {"total_input_tokens", prediction.input_tokens},
              {"total_cached_tokens", prediction.cached_tokens},
              {"total_output_tokens", prediction.output_tokens},
              {"hit_rate", prediction.hit_rate()},
              {"single_cache_hit_rate", prediction.single_cache_hit_rate()},
              {"handoffs", prediction.handed_off},
              {"preemptions", prediction.preemptions},
              {"prefill_busy", prediction.fleet.is_split() ? Json(prediction.prefill_busy) : Json()},
              {"decode_busy", prediction.decode_busy}});
  for (const bench::MetricName& name : bench::kMetrics) {
    AddSpread(absl::StrCat(name.key, "_ms"), prediction.latency_ms(name.metric), out);
  }
  AddSpread("decision_us", prediction.decision_us, out["router"]);
  AddSpread("hashing_us", prediction.hashing_us, out["router"]);
  return out;
}

}  // namespace

std::string JsonReport(const Plan& plan) {
  const Scenario& scenario = plan.scenario;
  const Prediction* const recommended = plan.Recommended();
  Json out = {{"simulated", true},
              {"notice", kSimulatedNotice},
              {"format_version", kFormatVersion},
              {"baton_version", Version()},
              {"costs", CostsToJson(scenario.costs)},
              {"workload", bench::DescribeWorkload(plan.options.bench.workload)},
              {"rate_scale", plan.options.rate_scale},
              {"seed", plan.options.bench.seed},
              {"prefix_caching", scenario.costs.worker.enable_prefix_caching},
              {"host_cache_tokens", scenario.costs.worker.host_cache_tokens},
              {"routing_policy", Name(scenario.routing.placement.policy)},
              {"disaggregation", Name(scenario.routing.disaggregation)},
              {"goodput_limits_ms", Json::object()},
              {"attainment", plan.options.search.attainment},
              {"notes", plan.notes},
              {"recommended", recommended != nullptr ? Describe(recommended->fleet) : Json()},
              {"fleets", Json::array()}};
  for (const bench::Limit& limit : scenario.limits) {
    out["goodput_limits_ms"][bench::kMetrics[static_cast<size_t>(limit.metric)].key] = limit.milliseconds;
  }
  for (const Prediction& prediction : plan.predictions) out["fleets"].push_back(Describe(prediction));
  return out.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace baton::planning
