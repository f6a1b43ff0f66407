// Single HTTP requests to the hub and to wherever it redirects.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "engine/hub/settings.h"

namespace baton::hub {

struct HttpResponse {
  int code = 0;
  std::map<std::string, std::string, std::less<>> headers;  // Names are in lower case.

  // Empty if there is no such header.
  std::string_view Header(std::string_view name) const;
};

struct HttpRequest {
  std::string url;
  int timeout_seconds = 0;  // To connect, and then between bytes.
  uint64_t first_byte = 0;  // If not 0, asks for a range. A server may ignore that, and answer 200.
  // Takes the body of a successful response, piece by piece; an error ends the request. Null makes it a HEAD.
  std::function<absl::Status(const HttpResponse&, std::string_view)> receive;
  // Sees each redirect, and returns whether to follow it. Null follows all.
  std::function<bool(const HttpResponse&)> follow;
};

// Keeps connections open between requests. Sends the token only to the endpoint's own scheme, host and port.
class HttpClient {
 public:
  // `settings` must outlive the client.
  explicit HttpClient(const Settings& settings);

  // Any whole response is a success here. A failure is Unavailable if another try may help.
  absl::StatusOr<HttpResponse> Send(const HttpRequest& request);

 private:
  absl::StatusOr<HttpResponse> SendOnce(const HttpRequest& request, const std::string& url);

  const Settings& settings_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

// Percent-encodes all but letters, digits, "-._~" and the characters of `keep`.
std::string EscapeUrl(std::string_view text, std::string_view keep = "");

// "host" or "host:port", for messages: the rest of a URL may hold a password or a signature.
std::string_view HostOf(std::string_view url);

}  // namespace baton::hub
