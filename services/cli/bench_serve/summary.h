// From records to figures. docs/benchmarking.md defines each.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "services/cli/bench_serve/driver.h"

namespace baton::bench {

enum class Metric : uint8_t { kTtft, kTpot, kItl, kChunkGap, kE2el, kClientQueue };

struct MetricName {
  Metric metric;
  std::string_view key;  // In flags and JSON.
  std::string_view title;
};

inline constexpr std::array kMetrics = {
    MetricName{Metric::kTtft, "ttft", "Time to first token"},
    MetricName{Metric::kTpot, "tpot", "Time per output token"},
    MetricName{Metric::kItl, "itl", "Between tokens"},
    MetricName{Metric::kChunkGap, "chunk_gap", "Between chunks"},
    MetricName{Metric::kE2el, "e2el", "End to end"},
    MetricName{Metric::kClientQueue, "client_queue_time", "Wait before sending"},
};

// Keeps every sample, so its percentiles are exact. Only `empty` may be asked of an empty one.
class Distribution {
 public:
  Distribution() = default;
  explicit Distribution(std::vector<double> samples);

  bool empty() const { return sorted_.empty(); }
  double mean() const { return mean_; }
  double deviation() const { return deviation_; }  // Of the population.
  double max() const { return sorted_.back(); }
  // Interpolates between the nearest ranks, as NumPy does.
  double Percentile(double percent) const;

 private:
  std::vector<double> sorted_;
  double mean_ = 0;
  double deviation_ = 0;
};

// A request meets a limit if none of its samples of the metric is above it.
struct Limit {
  Metric metric;
  double milliseconds = 0;
};

// Requests whose errors differ only in their numbers.
struct Failure {
  std::string example;
  int64_t count = 0;
};

struct Summary {
  double seconds = 0;
  int64_t completed = 0;
  int64_t failed = 0;
  int64_t unfinished = 0;
  std::optional<int64_t> good;  // Completed within the limits, if there are any.
  int64_t peak_concurrency = 0;

  // Failed requests add nothing to these, or to the latencies.
  int64_t input_tokens = 0;
  int64_t output_tokens = 0;
  std::optional<int64_t> cached_tokens;
  int64_t chunks = 0;

  std::array<Distribution, kMetrics.size()> latencies_ms;
  Distribution send_lag_ms;
  std::vector<Failure> failures;  // Commonest first.

  bool generator_was_bottleneck = false;
  std::vector<std::string> warnings;  // Reasons to doubt the figures.

  const Distribution& latency_ms(Metric metric) const { return latencies_ms[static_cast<size_t>(metric)]; }
  double PerSecond(int64_t count) const { return seconds > 0 ? static_cast<double>(count) / seconds : 0; }
};

// What the workload was meant to do. A run that departs from it gets a warning.
struct Expectations {
  bool full_answers = false;
  bool no_cache_hits = false;
};

Summary Summarise(const Measurement& measurement, std::span<const Limit> limits,
                  const Expectations& expectations);

}  // namespace baton::bench
