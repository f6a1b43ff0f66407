#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/json.h"
#include "services/cli/bench_serve/reports.h"
#include "services/common/process.h"

namespace baton::bench {
namespace {

// Goes up when a field is removed or changes its meaning.
constexpr int kFormatVersion = 1;

template <typename T>
Json OrNull(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json FiniteOrNull(double value) { return std::isfinite(value) ? Json(value) : Json(); }

Json Describe(const RandomWorkload& workload) {
  return {{"name", "random"},
          {"input_len", workload.input_tokens},
          {"output_len", workload.output_tokens},
          {"range_ratio", workload.range_ratio},
          {"prefix_len", workload.prefix_tokens},
          {"turns", workload.turns},
          {"per_turn_input_len", workload.later_input_tokens}};
}

Json Describe(const SharedPrefixWorkload& workload) {
  return {{"name", "prefix_repetition"},
          {"prefix_len", workload.prefix_tokens},
          {"suffix_len", workload.suffix_tokens},
          {"num_prefixes", workload.prefixes},
          {"output_len", workload.output_tokens}};
}

Json Describe(const TraceWorkload& workload) {
  return {{"name", "timed_trace"},
          {"rows", workload.rows.size()},
          {"chunk_hash_size", workload.block_tokens},
          {"self_timed", workload.self_timed}};
}

Json Describe(const Record& record) {
  constexpr const char* kOutcomes[] = {"unfinished", "completed", "failed"};
  const Reply& reply = record.reply;
  Json times = Json::array();
  Json sizes = Json::array();
  for (const Chunk& chunk : reply.chunks) {
    times.push_back(chunk.time);
    sizes.push_back(chunk.tokens);
  }
  return {{"conversation", record.conversation},
          {"turn", record.turn},
          {"outcome", kOutcomes[static_cast<size_t>(record.outcome)]},
          {"error", reply.status.ok() ? Json() : Json(reply.status.message())},
          {"input_tokens", reply.prompt_tokens.value_or(record.prompt_tokens)},
          {"cached_tokens", OrNull(reply.cached_tokens)},
          {"max_tokens", record.max_tokens},
          {"output_tokens", reply.output_tokens},
          {"arrival", record.arrival},
          {"sent", record.sent},
          {"ended", record.ended},
          {"chunk_times", std::move(times)},
          {"chunk_tokens", std::move(sizes)}};
}

void AddLatency(std::string_view key, const Distribution& values, const std::vector<double>& percentiles,
                Json& out) {
  const auto add = [&](std::string_view statistic, const auto& compute) {
    out[absl::StrCat(statistic, "_", key, "_ms")] = values.empty() ? Json() : Json(compute());
  };
  add("mean", [&] { return values.mean(); });
  add("median", [&] { return values.Percentile(50); });
  add("std", [&] { return values.deviation(); });
  for (const double percent : percentiles) {
    add(absl::StrCat("p", percent), [&] { return values.Percentile(percent); });
  }
  add("max", [&] { return values.max(); });
}

Json Describe(const Point& point, const ReportOptions& options) {
  const Summary& summary = point.summary;
  const Measurement& measurement = point.measurement;
  Json out = {{"request_rate", FiniteOrNull(point.load.rate)},
              {"burstiness", FiniteOrNull(point.load.burstiness)},
              {"max_concurrency", OrNull(point.load.max_concurrency)},
              {"num_prompts", point.load.conversations},
              {"duration", summary.seconds},
              {"completed", summary.completed},
              {"failed", summary.failed},
              {"unfinished", summary.unfinished},
              {"good", OrNull(summary.good)},
              {"max_concurrent_requests", summary.peak_concurrency},
              {"total_input_tokens", summary.input_tokens},
              {"total_cached_tokens", OrNull(summary.cached_tokens)},
              {"total_output_tokens", summary.output_tokens},
              {"total_chunks", summary.chunks},
              {"request_throughput", summary.PerSecond(summary.completed)},
              {"request_goodput", summary.good ? Json(summary.PerSecond(*summary.good)) : Json()},
              {"output_throughput", summary.PerSecond(summary.output_tokens)},
              {"total_token_throughput", summary.PerSecond(summary.input_tokens + summary.output_tokens)}};
  for (const MetricName& name : kMetrics) {
    AddLatency(name.key, summary.latency_ms(name.metric), options.percentiles, out);
  }
  out["failures"] = Json::array();
  for (const Failure& failure : summary.failures) {
    out["failures"].push_back({{"count", failure.count}, {"example", failure.example}});
  }
  out["warnings"] = summary.warnings;
  out["generator"] = {{"was_bottleneck", summary.generator_was_bottleneck},
                      {"cpu_seconds", measurement.cpu_seconds},
                      {"peak_cpu_share", measurement.peak_cpu_share},
                      {"longest_stall_ms", measurement.longest_stall * 1e3}};
  AddLatency("send_lag", summary.send_lag_ms, {99}, out["generator"]);
  if (options.detailed) {
    Json& requests = out["requests"] = Json::array();
    for (const Record& record : measurement.records) requests.push_back(Describe(record));
  }
  return out;
}

}  // namespace

std::string JsonReport(const Run& run) {
  const Options& options = run.options;
  Json out = {{"format_version", kFormatVersion},
              {"baton_version", Version()},
              {"date", absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", run.started, absl::UTCTimeZone())},
              {"label", options.report.label},
              {"metadata", Json::object()},
              {"url", options.server.address.Url()},
              {"backend", options.server.backend},
              {"model_id", run.model.empty() ? Json() : Json(run.model)},
              {"workload", std::visit([](const auto& kind) { return Describe(kind); }, options.workload)},
              {"skipped_rows", run.skipped_rows},
              {"prompt_format", run.style.text ? "text" : "ids"},
              {"ignore_eos", options.server.requests.sampling.ignore_eos},
              {"seed", options.seed},
              {"goodput_limits_ms", Json::object()},
              {"notes", run.notes},
              {"interrupted", run.interrupted()},
              {"points", Json::array()}};
  for (const auto& [key, value] : options.report.metadata) out["metadata"][key] = value;
  for (const Limit& limit : options.report.limits) {
    out["goodput_limits_ms"][kMetrics[static_cast<size_t>(limit.metric)].key] = limit.milliseconds;
  }
  for (const Point& point : run.points) out["points"].push_back(Describe(point, options.report));
  // Indenting would give each chunk two lines.
  const int indent = options.report.detailed ? -1 : 2;
  return out.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n";
}

}  // namespace baton::bench
