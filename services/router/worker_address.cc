#include "services/router/worker_address.h"

#include <netdb.h>

#include <array>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "base/status.h"
#include "services/common/net.h"

namespace baton::router {

absl::StatusOr<WorkerAddress> WorkerAddress::Parse(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  int port = 0;
  if (colon == std::string_view::npos || !absl::SimpleAtoi(text.substr(colon + 1), &port) || port < 1 ||
      port > 65535 || host.empty() || host.find_first_of(bracketed ? "/" : ":/") != std::string_view::npos) {
    return InvalidArgument("--workers holds '", text,
                           "' but each entry must be host:port, with a port from 1 to 65535");
  }
  return WorkerAddress{.host = std::string(host), .port = port};
}

absl::StatusOr<std::vector<std::string>> WorkerAddress::Resolve() const {
  const addrinfo hints{.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found); error != 0) {
    return absl::UnavailableError(absl::StrCat("cannot resolve ", host, ": ", gai_strerror(error)));
  }
  const absl::Cleanup release = [found] { freeaddrinfo(found); };
  std::vector<std::string> addresses;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    std::array<char, NI_MAXHOST> ip{};
    if (getnameinfo(entry->ai_addr, entry->ai_addrlen, ip.data(), ip.size(), nullptr, 0, NI_NUMERICHOST) ==
        0) {
      addresses.push_back(JoinHostPort(ip.data(), port));
    }
  }
  return addresses;
}

std::string WorkerAddress::ToString() const { return JoinHostPort(host, port); }

}  // namespace baton::router
