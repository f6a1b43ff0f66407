// Whoever takes the spans of ended requests.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <stop_token>

#include "absl/status/statusor.h"
#include "services/router/telemetry/otlp_settings.h"
#include "services/router/telemetry/request_record.h"

namespace baton::router {

// For one thread.
class Collector {
 public:
  // A client of OTLP, which connects when first used and ignores proxy variables.
  static std::unique_ptr<Collector> Create(OtlpSettings settings);
  virtual ~Collector() = default;

  // Waits for the answer, or until soon after a stop is requested, and returns how many spans the collector
  // has rejected. An error is Unavailable if another try may help.
  virtual absl::StatusOr<int64_t> Export(std::span<const RequestRecord> records,
                                         const std::stop_token& stop) = 0;
};

}  // namespace baton::router
