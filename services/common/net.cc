#include "services/common/net.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <system_error>

#include "base/status.h"

namespace baton {
namespace {

struct Address {
  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);

  sockaddr* raw() { return reinterpret_cast<sockaddr*>(&storage); }
  bool ipv6() const { return storage.ss_family == AF_INET6; }
  in_port_t& port() {
    return ipv6() ? reinterpret_cast<sockaddr_in6&>(storage).sin6_port
                  : reinterpret_cast<sockaddr_in&>(storage).sin_port;
  }
  bool operator==(const Address& other) const {
    return size == other.size && std::memcmp(&storage, &other.storage, size) == 0;
  }
};

std::string_view WithoutBrackets(std::string_view host) {
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

absl::StatusOr<std::vector<Address>> Resolve(std::string_view host) {
  const addrinfo hints{.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(std::string(WithoutBrackets(host)).c_str(), "0", &hints, &found)) {
    return InvalidArgument("cannot resolve --host '", host, "': ", gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  std::vector<Address> addresses;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    Address address{.size = entry->ai_addrlen};
    std::memcpy(&address.storage, entry->ai_addr, entry->ai_addrlen);
    if (std::ranges::find(addresses, address) == addresses.end()) addresses.push_back(address);
  }
  return addresses;
}

// Returns 0 or an errno.
int BindAndListen(const ListeningSocket& socket, Address address, int port) {
  // A restart must not wait for the last run's connections to time out. Two listeners still conflict.
  const int on = 1;
  setsockopt(socket.descriptor(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  address.port() = htons(static_cast<in_port_t>(port));
  if (bind(socket.descriptor(), address.raw(), address.size) != 0) return errno;
  // The kernel cuts this to its own limit. SOMAXCONN is 128 in older headers, which a burst of clients
  // overflows.
  constexpr int kBacklog = 65535;
  return listen(socket.descriptor(), kBacklog) == 0 ? 0 : errno;
}

bool IsForeignAddress(int error) { return error == EADDRNOTAVAIL || error == EAFNOSUPPORT; }

absl::Status ListenError(int error, std::string_view host, int port, std::string_view port_flag) {
  const std::string problem = absl::StrCat("cannot listen on ", JoinHostPort(host, port), ": ");
  if (error == EADDRINUSE) {
    return absl::AlreadyExistsError(
        absl::StrCat(problem, "port ", port,
                     " is already in use; stop what is using it or choose another with ", port_flag));
  }
  if (IsForeignAddress(error)) {
    return InvalidArgument(problem, host, " is not an address of this machine; choose another with --host");
  }
  return absl::FailedPreconditionError(
      absl::StrCat(problem, std::generic_category().message(error), "; check --host and ", port_flag));
}

}  // namespace

std::string JoinHostPort(std::string_view host, int port) {
  host = WithoutBrackets(host);
  if (host.find(':') == std::string_view::npos) return absl::StrCat(host, ":", port);
  return absl::StrCat("[", host, "]:", port);
}

ListeningSocket::~ListeningSocket() {
  if (descriptor_ >= 0) close(descriptor_);
}

int ListeningSocket::port() const {
  Address address;
  getsockname(descriptor_, address.raw(), &address.size);
  return ntohs(address.port());
}

absl::StatusOr<std::vector<ListeningSocket>> Listen(std::string_view host, int port,
                                                    std::string_view port_flag) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<Address> addresses, Resolve(host));
  std::vector<ListeningSocket> sockets;
  for (const Address& address : addresses) {
    ListeningSocket candidate(socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0),
                              address.ipv6());
    const int error = candidate.descriptor() < 0 ? errno : BindAndListen(candidate, address, port);
    // "localhost" often names ::1 on machines that have no IPv6.
    if (IsForeignAddress(error)) continue;
    if (error != 0) return ListenError(error, host, port, port_flag);
    port = candidate.port();
    sockets.push_back(std::move(candidate));
  }
  if (sockets.empty()) return ListenError(EADDRNOTAVAIL, host, port, port_flag);
  return sockets;
}

}  // namespace baton
