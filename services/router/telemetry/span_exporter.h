// Sends ended requests to a collector in batches, from a thread of its own.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

#include "absl/time/time.h"
#include "services/router/telemetry/collector.h"
#include "services/router/telemetry/otlp_settings.h"
#include "services/router/telemetry/request_record.h"

namespace prometheus {
class Counter;
}  // namespace prometheus

namespace baton::router {

// Thread-safe. Every span either reaches the collector or is counted in `dropped`, which must outlive this.
class SpanExporter {
 public:
  SpanExporter(const OtlpSettings& settings, std::unique_ptr<Collector> collector,
               prometheus::Counter& dropped);

  // Never waits. Drops the spans if the queue is full.
  void Add(RequestRecord record);
  // Sends what is queued, and whatever is added later, at once. Returns whether all was dealt with in time.
  bool Flush(absl::Duration timeout);

 private:
  void Run(const std::stop_token& stop);
  void Send(const std::vector<RequestRecord>& batch, int spans, const std::stop_token& stop);

  const OtlpSettings settings_;
  const std::unique_ptr<Collector> collector_;
  prometheus::Counter& dropped_;
  bool failing_ = false;  // The thread's own.

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<RequestRecord> queue_;
  int unsent_spans_ = 0;  // Those on their way included.
  bool flushing_ = false;
  std::jthread thread_;
};

}  // namespace baton::router
