#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/numbers.h"
#include "services/cli/bench_serve/chart.h"
#include "services/cli/bench_serve/html_page.h"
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
  std::string html = HtmlTable(setup, Layout::kNamedValues);
  if (run.interrupted()) html += Warning("The run was interrupted, so its last point is partial.");

  absl::StrAppend(&html, Element("h2", "Latency against throughput"), "<div class=\"charts\">\n",
                  LatencyChart(run, Metric::kTtft), LatencyChart(run, Metric::kItl), "</div>\n",
                  Legend({{"median", "median"}, {"tail", "99th percentile"}}),
                  HtmlTable(SweepTable(run), Layout::kHeadedFigures));
  for (const Point& point : run.points) html += PointSection(run, point);
  return HtmlPage(title, html);
}

}  // namespace baton::bench
