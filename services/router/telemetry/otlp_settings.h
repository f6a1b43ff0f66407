// Where spans go, and how: --otlp-traces-endpoint and OpenTelemetry's environment variables.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace baton::router {

struct OtlpSettings {
  enum class Protocol : uint8_t { kGrpc, kHttpProtobuf };
  using Pairs = std::map<std::string, std::string>;
  // Null for a variable that is not set.
  using Environment = std::function<const char*(const char* name)>;

  // An error never shows the value of a header.
  static absl::StatusOr<OtlpSettings> Read(std::string_view endpoint, const Environment& environment);

  Protocol protocol = Protocol::kGrpc;
  bool tls = false;
  std::string address;      // host:port.
  std::string path;         // For HTTP.
  std::string authorities;  // A PEM file. Empty for the system's.
  Pairs headers;            // Names are in lower case.
  Pairs resource;           // Has service.name.

  int max_queued_spans = 32768;
  absl::Duration batch_delay = absl::Seconds(1);
  absl::Duration timeout = absl::Seconds(10);
};

}  // namespace baton::router
