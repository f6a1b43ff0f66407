#include "services/cli/endpoint_flags.h"

#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "services/common/tls_flags.h"

namespace baton::cli {
namespace {

// Also takes what OpenAI's clients call the base URL, and a bare host and port. Empty if there is no host.
std::string NormaliseUrl(std::string_view url) {
  url = absl::StripAsciiWhitespace(url);
  while (url.ends_with('/') && !url.ends_with("://")) url.remove_suffix(1);
  if (url.empty() || url.ends_with("://")) return "";
  absl::ConsumeSuffix(&url, "/v1");
  return absl::StrCat(absl::StrContains(url, "://") ? "" : "http://", url);
}

}  // namespace

EndpointFlags::EndpointFlags(FlagSet& flags)
    : url_(absl::StrCat("http://", router_.host, ":", router_.port)) {
  flags.Add("--url", &url_, "The router's HTTP address").Check([](std::string_view text) {
    if (!NormaliseUrl(text).empty()) return absl::OkStatus();
    return InvalidArgument("must be a router's HTTP address, such as http://127.0.0.1:8000");
  });
  flags.Add("--api-key", &router_.api_key, "The router's key; or set BATON_API_KEY");
  AddCallerTlsFlags(flags, tls_);
}

absl::StatusOr<Endpoint> EndpointFlags::Read() const {
  const std::string url = NormaliseUrl(url_);
  ABSL_RETURN_IF_ERROR(CheckCallerTls(tls_, url));
  return Endpoint{.url = url, .api_key = ResolveApiKey(router_), .tls = tls_};
}

}  // namespace baton::cli
