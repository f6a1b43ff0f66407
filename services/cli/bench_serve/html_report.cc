#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/numbers.h"
#include "services/cli/bench_serve/chart.h"
#include "services/cli/bench_serve/reports.h"
#include "services/cli/bench_serve/tables.h"
#include "services/common/process.h"

namespace baton::bench {
namespace {

// These keep the page small, whatever the run's size.
constexpr size_t kMaxTimelineRows = 300;
constexpr size_t kMaxPausesInRow = 20;

// A pause is a gap of so many times the mean.
constexpr int kPauseFactor = 5;

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"/>
<meta name="viewport" content="width=device-width, initial-scale=1"/>
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'"/>
<style>
:root { color-scheme: light dark; --ink: #1c2430; --faint: #5b6675; --rule: #dfe3e8; --paper: #fff; }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --faint: #9aa5b3; --rule: #333b46; --paper: #14181e; } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 1000px;
  margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere; }
h1 { font-size: 1.5em; } h2 { font-size: 1.2em; margin-top: 2em; }
table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums; }
th, td { padding: .25em 1.4em .25em 0; text-align: left; vertical-align: top; border-bottom: 1px solid var(--rule); }
th { overflow-wrap: normal; }
.figures td, .figures th + th { text-align: right; }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)); }
.legend { color: var(--faint); font-size: .9em; }
.legend i { display: inline-block; width: .8em; height: .8em; margin-right: .35em; background: var(--color); }
.legend span { margin-right: 1.2em; white-space: nowrap; }
.warning { border-left: 4px solid #e69f00; padding-left: .7em; }
svg { width: 100%; } svg text { font-size: 12px; fill: var(--faint); } .grid { stroke: var(--rule); }
rect, circle { fill: var(--color); } polyline { fill: none; stroke: var(--color); stroke-width: 2; }
.median, .streaming { --color: #2b83c6; } .tail, .waiting { --color: #e69f00; }
.queued { --color: #b4bcc6; } .pause { --color: var(--ink); } .failed { --color: #d1343c; }
</style>
)";

enum class Layout : uint8_t { kNamedValues, kHeadedText, kHeadedFigures };

std::string Element(std::string_view tag, std::string_view text) {
  return absl::StrCat("<", tag, ">", EscapeHtml(text), "</", tag, ">");
}

std::string Warning(std::string_view text) {
  return absl::StrCat("<p class=\"warning\">", EscapeHtml(text), "</p>\n");
}

std::string HtmlTable(const Table& table, Layout layout) {
  if (table.empty()) return "";
  std::string html = layout == Layout::kHeadedFigures ? "<table class=\"figures\">\n" : "<table>\n";
  for (size_t row = 0; row < table.size(); ++row) {
    html += "<tr>";
    for (size_t column = 0; column < table[row].size(); ++column) {
      const bool heading = column == 0 || (row == 0 && layout != Layout::kNamedValues);
      html += Element(heading ? "th" : "td", table[row][column]);
    }
    html += "</tr>\n";
  }
  return html + "</table>\n";
}

// Each entry is a class and its meaning.
std::string Legend(const KeyValues& entries) {
  std::string html = "<p class=\"legend\">";
  for (const auto& [style, text] : entries) {
    absl::StrAppend(&html, "<span><i class=\"", style, "\"></i>", EscapeHtml(text), "</span> ");
  }
  return html + "</p>\n";
}

double Throughput(const Point& point) { return point.summary.PerSecond(point.summary.output_tokens); }

std::string LatencyChart(const Run& run, Metric metric) {
  const std::string_view title = kMetrics[static_cast<size_t>(metric)].title;
  Axis x{"Output tokens/s"};
  Axis y{absl::StrCat(title, ", ms")};
  std::vector<const Point*> points;
  for (const Point& point : run.points) {
    if (point.summary.latency_ms(metric).empty()) continue;
    points.push_back(&point);
    x.max = std::max(x.max, Throughput(point));
    y.max = std::max(y.max, point.summary.latency_ms(metric).Percentile(99));
  }
  if (points.empty()) return "";

  Chart chart(500, 300, x, y);
  for (const auto& [percent, style] : {std::pair(50, "median"), std::pair(99, "tail")}) {
    std::vector<Position> line;
    for (const Point* point : points) {
      const Position& at =
          line.emplace_back(Throughput(*point), point->summary.latency_ms(metric).Percentile(percent));
      chart.AddDot(at, style,
                   absl::StrCat(point->title, ": ", Figure(at.y), " ms at ", Figure(at.x), " tokens/s"));
      if (percent == 99) chart.AddLabel(at, point->title);
    }
    chart.AddLine(line, style);
  }
  return chart.Svg(absl::StrCat(title, " against throughput"));
}

std::string DescribeRequest(size_t index, const Record& record) {
  const Reply& reply = record.reply;
  std::string text =
      absl::StrCat("Request ", index, ": ", WithCommas(reply.prompt_tokens.value_or(record.prompt_tokens)),
                   " tokens in, ", WithCommas(reply.output_tokens), " out");
  if (!reply.chunks.empty()) {
    absl::StrAppend(&text, ", the first after ", Figure((reply.chunks.front().time - record.sent) * 1e3),
                    " ms");
  }
  if (record.outcome == Outcome::kFailed) absl::StrAppend(&text, "; ", reply.status.message());
  return text;
}

// The longest, each as its length and its end.
std::vector<std::pair<double, double>> Pauses(const std::vector<Chunk>& chunks, double least_seconds) {
  std::vector<std::pair<double, double>> pauses;
  for (size_t i = 1; i < chunks.size(); ++i) {
    const double gap = chunks[i].time - chunks[i - 1].time;
    if (gap > least_seconds) pauses.emplace_back(gap, chunks[i].time);
  }
  std::ranges::sort(pauses, std::greater());
  pauses.resize(std::min(pauses.size(), kMaxPausesInRow));
  return pauses;
}

std::string Timeline(const Point& point) {
  const std::deque<Record>& records = point.measurement.records;
  if (records.empty()) return "";
  const size_t stride = CeilDiv(records.size(), kMaxTimelineRows);
  const size_t rows = CeilDiv(records.size(), stride);
  const Distribution& gaps = point.summary.latency_ms(Metric::kChunkGap);
  // Anything shorter would be drawn longer than it was.
  const double pause_seconds =
      std::max(point.summary.seconds / 900, gaps.empty() ? 0 : kPauseFactor * gaps.mean() / 1e3);

  Chart chart(1000, 64 + std::clamp(8 * static_cast<int>(rows), 80, 450), {"Seconds", point.summary.seconds},
              {"Request", static_cast<double>(rows * stride), /*counts_rows=*/true});
  for (size_t i = 0; i < records.size(); i += stride) {
    const Record& record = records[i];
    const std::vector<Chunk>& chunks = record.reply.chunks;
    const auto top = static_cast<double>(i);
    const auto bar = [&](double from, double to, std::string_view style) {
      chart.AddBar({from, top}, {to, top + 0.85 * static_cast<double>(stride)}, style);
    };
    chart.BeginTooltip(DescribeRequest(i, record));
    if (point.measurement.open_loop && record.due > record.arrival)
      bar(record.arrival, record.sent, "queued");
    if (record.outcome == Outcome::kFailed) {
      bar(record.sent, record.ended, "failed");
    } else {
      bar(record.sent, chunks.empty() ? record.ended : chunks.front().time, "waiting");
      if (!chunks.empty()) bar(chunks.front().time, chunks.back().time, "streaming");
      for (const auto& [length, end] : Pauses(chunks, pause_seconds)) bar(end - length, end, "pause");
    }
    chart.EndTooltip();
  }
  return absl::StrCat(chart.Svg("Timeline of the requests"),
                      Legend({{"queued", "held by --max-concurrency"},
                              {"waiting", "before the first token"},
                              {"streaming", "streaming"},
                              {"pause", absl::StrCat("a pause of over ", Figure(pause_seconds * 1e3), " ms")},
                              {"failed", "failed"}}),
                      stride > 1 ? Element("p", absl::StrCat("One request in ", stride, " is drawn.")) : "");
}

std::string PointSection(const Run& run, const Point& point) {
  std::string html = Element("h2", "Load: " + point.title);
  for (const std::string& warning : point.summary.warnings) html += Warning("Warning: " + warning);
  return absl::StrCat(html, HtmlTable(TotalsTable(run, point), Layout::kNamedValues),
                      HtmlTable(LatencyTable(run, point), Layout::kHeadedFigures),
                      HtmlTable(FailureTable(point), Layout::kHeadedText), Timeline(point));
}

}  // namespace

std::string HtmlReport(const Run& run) {
  const std::string title = "Serving benchmark: " + run.options.report.label;
  Table setup = SetupTable(run);
  setup.push_back(
      {"Measured", absl::StrCat(absl::FormatTime("%Y-%m-%d %H:%M UTC", run.started, absl::UTCTimeZone()),
                                " by Baton ", Version())});
  std::string html = absl::StrCat(kHead, Element("title", title), "</head><body>\n", Element("h1", title),
                                  HtmlTable(setup, Layout::kNamedValues));
  if (run.interrupted()) html += Warning("The run was interrupted, so its last point is partial.");

  absl::StrAppend(&html, Element("h2", "Latency against throughput"), "<div class=\"charts\">\n",
                  LatencyChart(run, Metric::kTtft), LatencyChart(run, Metric::kItl), "</div>\n",
                  Legend({{"median", "median"}, {"tail", "99th percentile"}}),
                  HtmlTable(SweepTable(run), Layout::kHeadedFigures));
  for (const Point& point : run.points) html += PointSection(run, point);
  return html + "</body></html>\n";
}

}  // namespace baton::bench
