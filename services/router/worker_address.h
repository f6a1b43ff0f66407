// The entries of --workers.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::router {

struct WorkerAddress {
  // From "host:port" or "[IPv6]:port".
  static absl::StatusOr<WorkerAddress> Parse(std::string_view text);

  // Every "ip:port" that the host stands for now. Blocks on DNS.
  absl::StatusOr<std::vector<std::string>> Resolve() const;
  std::string ToString() const;

  std::string host;
  int port = 0;
};

}  // namespace baton::router
