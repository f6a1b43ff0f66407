#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "base/status.h"
#include "services/cli/bench_serve/flag_groups.h"

namespace baton::bench {
namespace {

std::string MetricKeys() {
  return absl::StrJoin(kMetrics, ", ", [](std::string* out, const MetricName& name) { *out += name.key; });
}

absl::StatusOr<MetricName> FindMetric(std::string_view flag, std::string_view key) {
  const auto* const found = std::ranges::find(kMetrics, key, &MetricName::key);
  if (found != kMetrics.end()) return *found;
  return InvalidArgument(flag, " names '", key, "' but the metrics are ", MetricKeys());
}

absl::StatusOr<Limit> ReadLimit(std::string_view text) {
  const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(text, absl::MaxSplits(':', 1));
  double milliseconds = 0;
  if (!absl::SimpleAtod(parts.second, &milliseconds) || !std::isfinite(milliseconds) || milliseconds < 0) {
    return InvalidArgument("--goodput is '", text, "' but must be a metric and milliseconds, as in ttft:500");
  }
  ABSL_ASSIGN_OR_RETURN(const MetricName name, FindMetric("--goodput", parts.first));
  return Limit{name.metric, milliseconds};
}

absl::StatusOr<double> ReadPercentile(std::string_view text) {
  double percent = 0;
  if (absl::SimpleAtod(text, &percent) && percent >= 0 && percent <= 100) return percent;
  return InvalidArgument("--metric-percentiles holds '", text, "' but each must be between 0 and 100");
}

}  // namespace

ReportFlags::ReportFlags(FlagSet& flags) {
  flags.Section("Results");
  flags.Add("--goodput", &limits_, "Limits in milliseconds for a good request, as in ttft:500 tpot:50");
  flags.Add("--percentile-metrics", &metrics_, "The latencies to show (default all): " + MetricKeys());
  flags.Add("--metric-percentiles", &percentiles_, "The percentiles to give beside the median");
  flags.Add("--json", &options_.print_json, "Print JSON instead of tables");
  flags.Add("--html", &html_file_, "Write a report with charts to this file");
  flags.Add("--plot-timeline", &plot_, "Write that report under the JSON file's name");
  flags.Add("--save-result", &save_, "Write the JSON to a file");
  flags.Add("--save-detailed", &options_.detailed, "Add every request's times to the JSON");
  flags.Add("--result-dir", &folder_, "The JSON file's folder");
  flags.Add("--result-filename", &file_name_, "The JSON file (default LABEL-DATE-TIME.json)");
  flags.Add("--label", &options_.label, "A name for the run (default: the backend)");
  flags.Add("--metadata", &metadata_, "KEY=VALUE, to keep with the results");
  flags.Add("--disable-tqdm", &no_progress_, "Show no progress bar");
}

void ReportFlags::ChooseFiles(ReportOptions& options) const {
  std::string name = file_name_;
  if (name.empty()) {
    name = options.label;
    std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c) && c != '-'; }, '_');
    name += absl::FormatTime("-%Y%m%d-%H%M%S.json", absl::Now(), absl::LocalTimeZone());
  }
  std::filesystem::path file = std::filesystem::path(folder_) / name;
  // Whoever names a file wants it, and details are too long for anywhere else.
  if (save_ || !file_name_.empty() || (!folder_.empty() && !plot_) ||
      (options.detailed && !options.print_json)) {
    options.json_file = file;
  }
  if (plot_) options.html_file = file.replace_extension(".html");
  if (!html_file_.empty()) options.html_file = html_file_;
}

absl::StatusOr<ReportOptions> ReportFlags::Read(std::string_view backend) const {
  ReportOptions options = options_;
  if (metrics_.empty()) options.metrics.assign(kMetrics.begin(), kMetrics.end());
  for (const std::string& key : metrics_) {
    ABSL_ASSIGN_OR_RETURN(options.metrics.emplace_back(), FindMetric("--percentile-metrics", key));
  }
  for (const std::string& text : percentiles_) {
    ABSL_ASSIGN_OR_RETURN(options.percentiles.emplace_back(), ReadPercentile(text));
  }
  for (const std::string& item : limits_) {
    for (const std::string_view text : absl::StrSplit(item, ' ', absl::SkipEmpty())) {
      ABSL_ASSIGN_OR_RETURN(options.limits.emplace_back(), ReadLimit(text));
    }
  }
  ABSL_ASSIGN_OR_RETURN(options.metadata, ReadKeyValues("--metadata", metadata_));
  if (options.label.empty()) options.label = backend;
  options.show_progress = !no_progress_;
  ChooseFiles(options);
  if (!options.html_file.empty() && options.html_file == options.json_file) {
    return InvalidArgument("the JSON and the HTML would both go to ", options.json_file.string(),
                           "; rename one");
  }
  return options;
}

}  // namespace baton::bench
