// Cross-origin requests: which web pages may call the HTTP API from a browser.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "services/common/http_server.h"

namespace baton::router {

class Cors {
 public:
  // Takes --allowed-origins: a JSON list as in vLLM, or origins with commas between. "*" stands for any, and
  // an empty text allows none.
  static absl::StatusOr<Cors> Parse(std::string_view allowed_origins);

  // For every reply to a request with this Origin header.
  HttpHeaders Headers(std::optional<std::string_view> origin) const;
  // Whether `request` is a browser's question if it may send another, and any origin is allowed at all.
  bool IsPreflight(const HttpRequest& request) const;
  // The answer, less Headers.
  absl::StatusOr<HttpResponse> Preflight(const HttpRequest& request) const;

 private:
  bool Allows(std::string_view origin) const;

  std::vector<std::string> origins_;
};

}  // namespace baton::router
