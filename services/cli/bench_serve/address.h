// Where the server is.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace baton::bench {

struct Address {
  std::string scheme;  // http, https or grpc.
  std::string host;    // Without brackets.
  int port = 0;
  std::string prefix;  // What precedes /v1 in a route: empty, or a path with no trailing slash.

  std::string HostAndPort() const;
  std::string Url() const;
};

// Also takes a bare host and port, and what OpenAI's clients call the base URL. The error's message completes
// "--url is 'text' but ...".
absl::StatusOr<Address> ParseAddress(std::string_view url, std::string_view default_scheme);

}  // namespace baton::bench
