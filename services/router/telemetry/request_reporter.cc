#include "services/router/telemetry/request_reporter.h"

#include <prometheus/counter.h>
#include <prometheus/registry.h>

#include <utility>

#include "absl/log/log.h"

namespace baton::router {

RequestReporter::RequestReporter(RequestLogOptions log, const std::optional<OtlpSettings>& otlp,
                                 prometheus::Registry& registry)
    : log_(log) {
  prometheus::Counter& dropped =
      prometheus::BuildCounter()
          .Name("baton_dropped_spans_total")
          .Help("Spans that the collector did not take, or that found the queue full.")
          .Register(registry)
          .Add({});
  if (otlp) exporter_ = std::make_unique<SpanExporter>(*otlp, Collector::Create(*otlp), dropped);
}

void RequestReporter::Report(RequestRecord record) {
  if (exporter_ && !record.trace) record.trace = StartTrace();
  LogRequest(record, log_);
  if (!exporter_ || !record.trace || !record.trace->sampled) return;
  record.prompt = {};  // Spans have no use for it, and the queue is bounded by their number.
  exporter_->Add(std::move(record));
}

void RequestReporter::Flush(absl::Duration timeout) {
  if (exporter_ && !exporter_->Flush(timeout)) {
    LOG(WARNING) << "the collector has not taken the last spans in " << timeout << ", and they are dropped";
  }
}

}  // namespace baton::router
