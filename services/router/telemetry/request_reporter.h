// Tells operators of each generation request, when it ends: in the log, and as spans.
#pragma once

#include <memory>
#include <optional>

#include "absl/time/time.h"
#include "services/router/telemetry/otlp_settings.h"
#include "services/router/telemetry/request_log.h"
#include "services/router/telemetry/request_record.h"
#include "services/router/telemetry/span_exporter.h"

namespace prometheus {
class Registry;
}  // namespace prometheus

namespace baton::router {

// Thread-safe.
class RequestReporter {
 public:
  // Without `otlp` there are no spans. `registry` must outlive this.
  RequestReporter(RequestLogOptions log, const std::optional<OtlpSettings>& otlp,
                  prometheus::Registry& registry);

  const RequestLogOptions& log_options() const { return log_; }

  // Never waits.
  void Report(RequestRecord record);
  // For the end of the process. Gives the collector so long to take the last spans.
  void Flush(absl::Duration timeout);

 private:
  const RequestLogOptions log_;
  std::unique_ptr<SpanExporter> exporter_;
};

}  // namespace baton::router
