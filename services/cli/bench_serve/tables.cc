#include "services/cli/bench_serve/tables.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/numbers.h"

namespace baton::bench {
namespace {

constexpr size_t kMaxFailureRows = 10;

std::string Describe(const RandomWorkload& workload) {
  std::string text = absl::StrCat("random, ", WithCommas(workload.input_tokens), " tokens in and ",
                                  WithCommas(workload.output_tokens), " out");
  if (workload.range_ratio > 0) absl::StrAppend(&text, ", give or take ", 100 * workload.range_ratio, "%");
  if (workload.prefix_tokens > 0)
    absl::StrAppend(&text, ", after ", WithCommas(workload.prefix_tokens), " shared");
  if (workload.turns > 1) absl::StrAppend(&text, ", in ", workload.turns, " turns");
  if (workload.later_input_tokens > 0)
    absl::StrAppend(&text, " that add ", WithCommas(workload.later_input_tokens));
  return text;
}

std::string Describe(const SharedPrefixWorkload& workload) {
  return absl::StrCat(WithCommas(workload.prefixes), " shared prefixes of ",
                      WithCommas(workload.prefix_tokens), " tokens, then ",
                      WithCommas(workload.suffix_tokens), " in and ", WithCommas(workload.output_tokens),
                      " out");
}

std::string Describe(const TraceWorkload& workload) {
  return absl::StrCat("a trace of ", WithCommas(std::ssize(workload.rows)), " requests over ",
                      Figure(workload.rows.back().seconds - workload.rows.front().seconds), " s");
}

std::string PercentileOrDash(const Distribution& distribution, double percent) {
  return distribution.empty() ? "-" : Figure(distribution.Percentile(percent));
}

}  // namespace

std::string Figure(double value) {
  if (value == 0 || value >= 99.95) return WithCommas(std::llround(value));
  return absl::StrFormat("%.*f", std::clamp(2 - static_cast<int>(std::floor(std::log10(value))), 1, 4),
                         value);
}

std::string DescribeWorkload(const Workload& workload) {
  return std::visit([](const auto& kind) { return Describe(kind); }, workload);
}

std::string DescribeLimits(const std::vector<Limit>& limits) {
  return absl::StrJoin(limits, ", ", [](std::string* out, const Limit& limit) {
    absl::StrAppend(out, kMetrics[static_cast<size_t>(limit.metric)].key, " ", limit.milliseconds, " ms");
  });
}

Table SetupTable(const Run& run) {
  const Options& options = run.options;
  Table table = {{"Server", absl::StrCat(options.server.address.Url(), " (", options.server.backend, ")")}};
  if (!run.model.empty()) table.push_back({"Model", run.model});
  table.push_back({"Workload", DescribeWorkload(options.workload)});
  table.push_back({"Prompts", run.style.text ? "text" : "token ids"});
  for (const auto& [key, value] : options.report.metadata) table.push_back({key, value});
  for (const std::string& note : run.notes) table.push_back({"Note", note});
  return table;
}

Table TotalsTable(const Run& run, const Point& point) {
  const Summary& summary = point.summary;
  const auto rate = [&](int64_t count) { return Figure(summary.PerSecond(count)); };
  const auto part = [](bool shown, int64_t count, std::string_view what) {
    return shown ? absl::StrCat(", ", WithCommas(count), " ", what) : "";
  };
  Table table = {
      {"Requests",
       absl::StrCat(WithCommas(summary.completed), " completed", part(true, summary.failed, "failed"),
                    part(summary.unfinished > 0, summary.unfinished, "unfinished"), " in ",
                    Figure(summary.seconds), " s, at most ", WithCommas(summary.peak_concurrency),
                    " at once")},
      {"Tokens",
       absl::StrCat(WithCommas(summary.input_tokens), " in",
                    part(summary.cached_tokens > 0, summary.cached_tokens.value_or(0), "of them cached"),
                    part(true, summary.output_tokens, "out in "), WithCommas(summary.chunks), " chunks")},
      {"Throughput", absl::StrCat(rate(summary.completed), " requests/s, ", rate(summary.output_tokens),
                                  " output tokens/s, ", rate(summary.input_tokens + summary.output_tokens),
                                  " tokens/s in all")}};
  if (summary.good) {
    table.push_back({"Goodput", absl::StrCat(rate(*summary.good), " requests/s: ", WithCommas(*summary.good),
                                             " within ", DescribeLimits(run.options.report.limits))});
  }
  table.push_back(
      {"Generator",
       absl::StrCat(Figure(point.measurement.cpu_seconds), " s of CPU, 99% of requests sent within ",
                    PercentileOrDash(summary.send_lag_ms, 99), " ms of their time")});
  return table;
}

Table LatencyTable(const Run& run, const Point& point) {
  const ReportOptions& options = run.options.report;
  Table table = {{"Latency, ms", "Mean", "Median"}};
  for (const double percent : options.percentiles) table.front().push_back(absl::StrCat("P", percent));
  table.front().emplace_back("Max");
  // Otherwise every request has waited from the start, which says nothing.
  const bool queue_has_meaning = point.measurement.open_loop && point.load.max_concurrency;
  for (const MetricName& name : options.metrics) {
    const Distribution& values = point.summary.latency_ms(name.metric);
    if (values.empty() || (name.metric == Metric::kClientQueue && !queue_has_meaning)) continue;
    std::vector<std::string> row = {std::string(name.title), Figure(values.mean()),
                                    Figure(values.Percentile(50))};
    for (const double percent : options.percentiles) row.push_back(Figure(values.Percentile(percent)));
    row.push_back(Figure(values.max()));
    table.push_back(std::move(row));
  }
  return table.size() > 1 ? table : Table();
}

Table FailureTable(const Point& point) {
  if (point.summary.failures.empty()) return {};
  Table table = {{"Failed", "Because"}};
  int64_t unlisted = point.summary.failed;
  for (const Failure& failure : point.summary.failures) {
    if (table.size() > kMaxFailureRows) break;
    table.push_back({WithCommas(failure.count), failure.example});
    unlisted -= failure.count;
  }
  if (unlisted > 0) table.push_back({WithCommas(unlisted), "other causes, which the JSON lists"});
  return table;
}

Table SweepTable(const Run& run) {
  Table table = {
      {"Load", "Failed", "Requests/s", "Output tokens/s", "TTFT P50 ms", "P99", "ITL P50 ms", "P99"}};
  if (!run.options.report.limits.empty()) table.front().emplace_back("Goodput/s");
  for (const Point& point : run.points) {
    const Summary& summary = point.summary;
    std::vector<std::string> row = {point.title, WithCommas(summary.failed),
                                    Figure(summary.PerSecond(summary.completed)),
                                    Figure(summary.PerSecond(summary.output_tokens))};
    for (const Metric metric : {Metric::kTtft, Metric::kItl}) {
      for (const double percent : {50, 99})
        row.push_back(PercentileOrDash(summary.latency_ms(metric), percent));
    }
    if (summary.good) row.push_back(Figure(summary.PerSecond(*summary.good)));
    table.push_back(std::move(row));
  }
  return table;
}

}  // namespace baton::bench
