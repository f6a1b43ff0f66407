// All that is reported of one generation request. It is filled in as the request goes along.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/time/time.h"
#include "services/common/log.h"
#include "services/router/generation/outcome.h"
#include "services/router/telemetry/trace_context.h"

namespace baton::router {

struct RequestRecord {
  // With the model's defaults applied.
  struct Sampling {
    int n = 1;
    int max_tokens = 0;
    float temperature = 0;
    float top_p = 0;
  };

  // On arrival.
  std::string id;
  std::string_view route;  // A constant: the HTTP path, or the gRPC method's.
  std::optional<TraceContext> trace;
  absl::Time arrival;  // By the monotonic clock.
  absl::Time wall_arrival;

  // As far as the request got.
  std::string model;  // The first of its names.
  std::string adapter;
  std::optional<Sampling> sampling;
  LogFields prompt;

  // At the end.
  Outcome outcome;
  Stages stages;
};

}  // namespace baton::router
