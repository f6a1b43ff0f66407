#include "services/cli/bench_serve/address.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "services/common/net.h"

namespace baton::bench {
namespace {

int DefaultPort(std::string_view scheme) {
  if (scheme == "grpc") return 50051;
  return scheme == "https" ? 443 : 80;
}

absl::Status Malformed() {
  return InvalidArgument("must be an address such as http://127.0.0.1:8000 or grpc://127.0.0.1:50051");
}

}  // namespace

std::string Address::HostAndPort() const { return JoinHostPort(host, port); }

std::string Address::Url() const { return absl::StrCat(scheme, "://", HostAndPort(), prefix); }

absl::StatusOr<Address> ParseAddress(std::string_view url, std::string_view default_scheme) {
  url = absl::StripAsciiWhitespace(url);
  if (!std::ranges::all_of(url, absl::ascii_isgraph) || url.find_first_of("@?#") != std::string_view::npos) {
    return Malformed();
  }

  Address address{.scheme = std::string(default_scheme)};
  if (const size_t end = url.find("://"); end != std::string_view::npos) {
    address.scheme = absl::AsciiStrToLower(url.substr(0, end));
    url.remove_prefix(end + 3);
  }
  if (address.scheme != "http" && address.scheme != "https" && address.scheme != "grpc") return Malformed();

  while (url.ends_with('/')) url.remove_suffix(1);
  absl::ConsumeSuffix(&url, "/v1");
  std::string_view host = url.substr(0, url.find('/'));
  address.prefix = url.substr(host.size());

  address.port = DefaultPort(address.scheme);
  if (const size_t colon = host.rfind(':'); colon != std::string_view::npos && !host.ends_with(']')) {
    if (!absl::SimpleAtoi(host.substr(colon + 1), &address.port) || address.port < 1 ||
        address.port > 65535) {
      return InvalidArgument("its port must be between 1 and 65535");
    }
    host = host.substr(0, colon);
  }
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (absl::StrContains(host, ':')) {
    return InvalidArgument("an IPv6 address must be in brackets, as in http://[::1]:8000");
  }
  if (host.empty()) return Malformed();
  address.host = host;
  return address;
}

}  // namespace baton::bench
