#include "services/cli/bench_serve/summary.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "base/numbers.h"

namespace baton::bench {
namespace {

constexpr double kBusyCpuShare = 0.9;
constexpr double kLongSendLagMs = 20;
constexpr double kLongStallSeconds = 0.1;

// Appends what one request that has not failed adds to a metric, in milliseconds.
void AddSamples(const Record& record, Metric metric, std::vector<double>& samples) {
  const auto add = [&](double seconds, int copies = 1) {
    samples.insert(samples.end(), copies, seconds * 1e3);
  };
  if (metric == Metric::kClientQueue) return add(record.sent - record.arrival);
  const std::vector<Chunk>& chunks = record.reply.chunks;
  if (chunks.empty()) return;
  const bool completed = record.outcome == Outcome::kCompleted;
  const int later_tokens = record.reply.output_tokens - 1;

  if (metric == Metric::kTtft) return add(chunks.front().time - record.sent);
  if (metric == Metric::kE2el && completed) return add(chunks.back().time - record.sent);
  if (metric == Metric::kTpot && completed && later_tokens > 0) {
    return add((chunks.back().time - chunks.front().time) / later_tokens);
  }
  if (metric != Metric::kItl && metric != Metric::kChunkGap) return;
  for (size_t i = 1; i < chunks.size(); ++i) {
    const int shares = metric == Metric::kItl ? chunks[i].tokens : 1;
    add((chunks[i].time - chunks[i - 1].time) / shares, shares);
  }
}

bool MeetsLimits(const Record& record, std::span<const Limit> limits) {
  return record.outcome == Outcome::kCompleted && std::ranges::all_of(limits, [&](const Limit& limit) {
           std::vector<double> samples;
           AddSamples(record, limit.metric, samples);
           return samples.empty() || std::ranges::max(samples) <= limit.milliseconds;
         });
}

int64_t PeakConcurrency(const std::deque<Record>& records) {
  std::vector<std::pair<double, int>> changes;
  for (const Record& record : records) changes.insert(changes.end(), {{record.sent, 1}, {record.ended, -1}});
  std::ranges::sort(changes);
  int64_t running = 0;
  int64_t peak = 0;
  for (const auto& [time, change] : changes) peak = std::max(peak, running += change);
  return peak;
}

std::vector<Failure> GroupFailures(const std::deque<Record>& records) {
  std::vector<Failure> failures;
  absl::flat_hash_map<std::pair<absl::StatusCode, std::string>, size_t> places;
  for (const Record& record : records) {
    if (record.outcome != Outcome::kFailed) continue;
    const absl::Status& error = record.reply.status;
    // The start stays, since it may be "HTTP 503".
    std::string kind(error.message().substr(0, 8));
    for (const char c : error.message()) {
      if (!absl::ascii_isdigit(c) && c != ',') kind += c;
    }
    const auto [place, is_new] =
        places.try_emplace(std::pair(error.code(), std::move(kind)), failures.size());
    if (is_new) failures.push_back({std::string(error.message())});
    ++failures[place->second].count;
  }
  std::ranges::stable_sort(failures, std::greater(), &Failure::count);
  return failures;
}

void AddTotals(const Record& record, Summary& summary) {
  const Reply& reply = record.reply;
  if (record.outcome == Outcome::kFailed) {
    ++summary.failed;
    return;
  }
  ++(record.outcome == Outcome::kCompleted ? summary.completed : summary.unfinished);
  if (reply.chunks.empty()) return;
  summary.input_tokens += reply.prompt_tokens.value_or(record.prompt_tokens);
  summary.output_tokens += reply.output_tokens;
  summary.chunks += std::ssize(reply.chunks);
  if (reply.cached_tokens) summary.cached_tokens = summary.cached_tokens.value_or(0) + *reply.cached_tokens;
}

void JudgeGenerator(const Measurement& measurement, Summary& summary) {
  const auto warn = [&](const std::string& evidence) {
    summary.generator_was_bottleneck = true;
    summary.warnings.push_back("the load generator was a bottleneck: " + evidence);
  };
  if (measurement.peak_cpu_share >= kBusyCpuShare) {
    warn(absl::StrFormat("it used %.0f%% of a core for a second; split the load among several",
                         100 * measurement.peak_cpu_share));
  }
  if (measurement.longest_stall >= kLongStallSeconds) {
    warn(absl::StrFormat("it did not run for %.0f ms; give it a core of its own",
                         1e3 * measurement.longest_stall));
  }
  // In a closed loop a late request is still the next one, so the load keeps its meaning.
  if (measurement.open_loop && !summary.send_lag_ms.empty() &&
      summary.send_lag_ms.Percentile(99) >= kLongSendLagMs) {
    warn(absl::StrFormat("it sent 1%% of the requests over %.0f ms late; give it a core of its own",
                         summary.send_lag_ms.Percentile(99)));
  }
}

void JudgeReplies(const Measurement& measurement, const Expectations& expectations, Summary& summary) {
  int64_t estimated = 0;
  int64_t cut_short = 0;
  int64_t too_long = 0;
  for (const Record& record : measurement.records) {
    if (record.outcome != Outcome::kCompleted) continue;
    estimated += static_cast<int>(record.reply.chunk_sizes_estimated);
    cut_short += static_cast<int>(record.reply.output_tokens < record.max_tokens);
    too_long += static_cast<int>(record.reply.output_tokens > record.max_tokens);
  }
  if (estimated > 0) {
    summary.warnings.push_back(absl::StrFormat(
        "in %s of the answers the server did not say how many tokens each chunk held, so the time between "
        "tokens is an estimate",
        WithCommas(estimated)));
  }
  if (cut_short > 0 && expectations.full_answers) {
    summary.warnings.push_back(absl::StrFormat(
        "%s of the answers had fewer tokens than were asked for; the server may not honour ignore_eos",
        WithCommas(cut_short)));
  }
  if (too_long > 0) {
    summary.warnings.push_back(
        absl::StrFormat("%s of the answers had more tokens than were asked for; the server may not know "
                        "max_completion_tokens, "
                        "so try --backend openai",
                        WithCommas(too_long)));
  }
  // A chat template gives every prompt the same few first tokens.
  if (expectations.no_cache_hits && summary.cached_tokens > summary.input_tokens / 2) {
    summary.warnings.emplace_back(
        "most prompt tokens came from the server's cache, though no two prompts are alike; if an earlier run "
        "had the same --seed, change it or leave it out");
  }
}

}  // namespace

Distribution::Distribution(std::vector<double> samples) : sorted_(std::move(samples)) {
  if (sorted_.empty()) return;
  std::ranges::sort(sorted_);
  const auto count = static_cast<double>(sorted_.size());
  mean_ = std::accumulate(sorted_.begin(), sorted_.end(), 0.0) / count;
  double squares = 0;
  for (const double sample : sorted_) squares += (sample - mean_) * (sample - mean_);
  deviation_ = std::sqrt(squares / count);
}

double Distribution::Percentile(double percent) const {
  const double rank = percent / 100 * static_cast<double>(sorted_.size() - 1);
  const auto below = static_cast<size_t>(rank);
  const size_t above = std::min(below + 1, sorted_.size() - 1);
  return std::lerp(sorted_[below], sorted_[above], rank - static_cast<double>(below));
}

Summary Summarise(const Measurement& measurement, std::span<const Limit> limits,
                  const Expectations& expectations) {
  const std::deque<Record>& records = measurement.records;
  Summary summary{.seconds = measurement.seconds,
                  .peak_concurrency = PeakConcurrency(records),
                  .failures = GroupFailures(records)};
  std::vector<double> lags;
  for (const Record& record : records) {
    AddTotals(record, summary);
    lags.push_back((record.sent - record.due) * 1e3);
  }
  summary.send_lag_ms = Distribution(std::move(lags));
  if (!limits.empty()) {
    summary.good =
        std::ranges::count_if(records, [&](const Record& record) { return MeetsLimits(record, limits); });
  }
  for (const MetricName& name : kMetrics) {
    std::vector<double> samples;
    for (const Record& record : records) {
      if (record.outcome != Outcome::kFailed) AddSamples(record, name.metric, samples);
    }
    summary.latencies_ms[static_cast<size_t>(name.metric)] = Distribution(std::move(samples));
  }
  JudgeGenerator(measurement, summary);
  JudgeReplies(measurement, expectations, summary);
  return summary;
}

}  // namespace baton::bench
