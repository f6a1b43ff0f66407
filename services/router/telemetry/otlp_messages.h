// The spans of ended requests. docs/logs-and-traces.md lists their attributes.
#pragma once

#include <span>

#include "opentelemetry/otlp_traces.pb.h"
#include "services/router/telemetry/otlp_settings.h"
#include "services/router/telemetry/request_record.h"

namespace baton::router {

namespace otlp = opentelemetry::proto::collector::trace::v1;

// The same records always give the same spans, so a collector can tell a repeat. Records without a trace are
// left out.
otlp::ExportTraceServiceRequest ToOtlp(std::span<const RequestRecord> records,
                                       const OtlpSettings::Pairs& resource);

// How many spans ToOtlp makes of `record`.
int CountSpans(const RequestRecord& record);

}  // namespace baton::router
