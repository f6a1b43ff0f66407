// Addresses and listening sockets.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

namespace baton {

// "host:port", with brackets around an IPv6 address.
std::string JoinHostPort(std::string_view host, int port);

// Closes its descriptor unless that has been released.
class ListeningSocket {
 public:
  ListeningSocket(int descriptor, bool ipv6) : descriptor_(descriptor), ipv6_(ipv6) {}
  ListeningSocket(ListeningSocket&& other) noexcept : descriptor_(other.Release()), ipv6_(other.ipv6_) {}
  ~ListeningSocket();

  int descriptor() const { return descriptor_; }
  bool ipv6() const { return ipv6_; }
  int port() const;
  int Release() { return std::exchange(descriptor_, -1); }

 private:
  int descriptor_;
  bool ipv6_;
};

// One socket for each of this machine's addresses that `host` stands for, all on one port, which the system
// picks if `port` is 0. An error names the address and the flag to change.
absl::StatusOr<std::vector<ListeningSocket>> Listen(std::string_view host, int port,
                                                    std::string_view port_flag);

}  // namespace baton
