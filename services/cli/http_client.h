// Blocking HTTP requests to one server.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "services/common/tls_files.h"

namespace baton::cli {

struct Endpoint {
  std::string url;  // With a scheme, and with no trailing slash.
  std::optional<std::string> api_key;
  bool bypass_proxy = false;  // Loopback addresses always do.
  TlsFiles tls;               // With no authorities, the system's are trusted.
  bool verify_certificate = true;
};

// Gets the status code and the next piece of the body, at least once. An error ends the request.
using BodyHandler = std::function<absl::Status(int code, std::string_view piece)>;

// A GET, or a POST if there is a `json_body`. Only a POST may take as long as it likes. Cancelled once
// StopRequested.
absl::Status SendRequest(const Endpoint& endpoint, std::string_view path,
                         const std::optional<std::string>& json_body, const BodyHandler& on_body);

}  // namespace baton::cli
