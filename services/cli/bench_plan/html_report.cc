#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "services/cli/bench_plan/reports.h"
#include "services/cli/bench_plan/tables.h"
#include "services/cli/bench_serve/chart.h"
#include "services/cli/bench_serve/html_page.h"

namespace baton::planning {
namespace {

using bench::Layout;
using bench::Position;

// Classes of the page's style sheet, chosen for their colours.
constexpr const char* kUnsplitStyle = "median";
constexpr const char* kSplitStyle = "tail";
constexpr const char* kLimitStyle = "queued";

// An overloaded fleet's latency would leave no room to tell the others apart.
constexpr double kMostTimesTheReference = 3;

struct Plot {
  std::string title;
  std::function<std::optional<double>(const Prediction&)> value;
  std::optional<double> limit;
  double max = 0;  // Larger values are left out.
};

// A line joins the best fleets of each size.
void AddFleets(const Plan& plan, const Plot& plot, bool split, bench::Chart& chart) {
  const char* const style = split ? kSplitStyle : kUnsplitStyle;
  std::map<int, std::pair<const Prediction*, Position>> best;
  for (const Prediction& each : plan.predictions) {
    const std::optional<double> value = plot.value(each);
    if (each.fleet.is_split() != split || !value || *value > plot.max) continue;
    const Position at{static_cast<double>(each.fleet.size()), *value};
    chart.AddDot(at, style, absl::StrCat(each.fleet.Name(), ": ", bench::Figure(at.y), ", simulated"));
    if (&each == plan.Recommended()) chart.AddLabel(at, each.fleet.Name());
    auto& leader = best[each.fleet.size()];
    if (leader.first == nullptr || ServesBetter(each, *leader.first)) leader = {&each, at};
  }
  std::vector<Position> line;
  line.reserve(best.size());
  for (const auto& [size, leader] : best) line.push_back(leader.second);
  chart.AddLine(line, style);
}

std::string Draw(const Plan& plan, const Plot& plot, int width) {
  double workers = 0;
  for (const Prediction& each : plan.predictions) workers = std::max<double>(workers, each.fleet.size());
  // With fewer than six, the ticks would fall between whole workers.
  workers = std::max(workers, 6.0);
  bench::Chart chart(width, 320, {"Workers in all (simulated)", workers}, {plot.title, plot.max});
  if (plot.limit) chart.AddLine({{Position{0, *plot.limit}, Position{workers, *plot.limit}}}, kLimitStyle);
  for (const bool split : {false, true}) AddFleets(plan, plot, split, chart);
  return chart.Svg(absl::StrCat("Simulated: ", plot.title, ", by the number of workers"));
}

std::string AttainmentChart(const Plan& plan) {
  if (!plan.has_limits()) return "";
  return Draw(plan,
              {.title = "Requests within the limits, %",
               .value = [](const Prediction& each) { return 100 * each.attainment(); },
               .limit = 100 * plan.options.search.attainment,
               .max = 100},
              1000);
}

std::string LatencyChart(const Plan& plan, bench::Metric metric) {
  Plot plot{.title = absl::StrCat(bench::kMetrics[static_cast<size_t>(metric)].title, ", P90, ms"),
            .value = [metric](const Prediction& each) {
              return each.latency_ms(metric) ? std::optional(each.latency_ms(metric)->p90) : std::nullopt;
            }};
  for (const bench::Limit& limit : plan.scenario.limits) {
    if (limit.metric == metric) plot.limit = limit.milliseconds;
  }
  std::vector<double> values;
  for (const Prediction& each : plan.predictions) {
    if (const std::optional<double> value = plot.value(each)) values.push_back(*value);
  }
  if (values.empty()) return "";
  const bench::Distribution all(std::move(values));
  const double reference = std::max(plot.limit.value_or(all.Percentile(50)), all.Percentile(0));
  plot.max = std::max(plot.limit.value_or(0), std::min(all.max(), kMostTimesTheReference * reference));
  return Draw(plan, plot, 500);
}

}  // namespace

std::string HtmlReport(const Plan& plan) {
  std::string html = bench::Warning(kSimulatedNotice) + HtmlTable(SetupTable(plan), Layout::kNamedValues);
  if (plan.has_limits()) {
    absl::StrAppend(
        &html, bench::Element("h2", "Recommendation"),
        bench::Element("p", absl::StrCat(plan.Recommended() ? "" : "None: ", Verdict(plan), ".")));
  }
  absl::StrAppend(&html, HtmlTable(DetailTable(plan), Layout::kNamedValues),
                  bench::Element("h2", "Simulated fleets"), AttainmentChart(plan), "<div class=\"charts\">\n",
                  LatencyChart(plan, bench::Metric::kTtft), LatencyChart(plan, bench::Metric::kTpot),
                  "</div>\n",
                  bench::Legend({{kUnsplitStyle, "unsplit"},
                                 {kSplitStyle, "split, with a line through the best of each size"},
                                 {kLimitStyle, "the goal"}}),
                  bench::Element("p", "Latencies far above the rest are only in the table."),
                  HtmlTable(FleetTable(plan), Layout::kHeadedFigures));
  return bench::HtmlPage("Simulated capacity plan", html);
}

}  // namespace baton::planning
