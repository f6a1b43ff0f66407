#include "services/router/telemetry/span_exporter.h"

#include <prometheus/counter.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "absl/log/log.h"
#include "services/router/telemetry/otlp_messages.h"

namespace baton::router {
namespace {

// Well under the 4 MiB that a collector takes by default.
constexpr size_t kBatchRequests = 256;
// Enough to outlast a collector's restart.
constexpr std::array kRetryDelays = {absl::Seconds(1), absl::Seconds(2), absl::Seconds(4)};

}  // namespace

SpanExporter::SpanExporter(const OtlpSettings& settings, std::unique_ptr<Collector> collector,
                           prometheus::Counter& dropped)
    : settings_(settings),
      collector_(std::move(collector)),
      dropped_(dropped),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

void SpanExporter::Add(RequestRecord record) {
  const int spans = CountSpans(record);
  const std::lock_guard lock(mutex_);
  if (unsent_spans_ > settings_.max_queued_spans - spans) return dropped_.Increment(spans);
  unsent_spans_ += spans;
  queue_.push_back(std::move(record));
  if (queue_.size() == 1 || queue_.size() == kBatchRequests) changed_.notify_all();
}

bool SpanExporter::Flush(absl::Duration timeout) {
  std::unique_lock lock(mutex_);
  flushing_ = true;
  changed_.notify_all();
  return changed_.wait_for(lock, absl::ToChronoNanoseconds(timeout), [this] { return unsent_spans_ == 0; });
}

void SpanExporter::Run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !queue_.empty(); })) {
    changed_.wait_for(lock, stop, absl::ToChronoNanoseconds(settings_.batch_delay),
                      [this] { return flushing_ || queue_.size() >= kBatchRequests; });
    if (stop.stop_requested()) break;
    std::vector<RequestRecord> batch;
    int spans = 0;
    for (; !queue_.empty() && batch.size() < kBatchRequests; queue_.pop_front()) {
      spans += CountSpans(batch.emplace_back(std::move(queue_.front())));
    }
    lock.unlock();
    Send(batch, spans, stop);
    batch.clear();
    lock.lock();
    unsent_spans_ -= spans;
    changed_.notify_all();
  }
  dropped_.Increment(unsent_spans_);
}

void SpanExporter::Send(const std::vector<RequestRecord>& batch, int spans, const std::stop_token& stop) {
  absl::StatusOr<int64_t> rejected = collector_->Export(batch, stop);
  for (const absl::Duration delay : kRetryDelays) {
    if (!absl::IsUnavailable(rejected.status())) break;
    std::unique_lock lock(mutex_);
    // A process that is ending has no time to wait.
    changed_.wait_for(lock, stop, absl::ToChronoNanoseconds(delay), [this] { return flushing_; });
    lock.unlock();
    if (!stop.stop_requested()) rejected = collector_->Export(batch, stop);
  }
  dropped_.Increment(static_cast<double>(std::clamp<int64_t>(rejected.value_or(spans), 0, spans)));

  const bool failed = !rejected.ok();
  if (std::exchange(failing_, failed) == failed) return;
  if (failed) {
    LOG(WARNING) << "spans are being dropped: cannot export to " << settings_.address << ": "
                 << rejected.status().message() << "; check --otlp-traces-endpoint";
  } else {
    LOG(INFO) << "spans reach " << settings_.address << " again";
  }
}

}  // namespace baton::router
