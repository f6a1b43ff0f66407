// Chooses a transport by --kv-transport.
#pragma once

#include <memory>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kv_transfer/transport.h"

namespace baton {

// What can be known to go wrong before there is a pool, and so before a long load.
absl::Status CheckTransport(std::string_view name, bool on_gpu);

absl::StatusOr<std::unique_ptr<Transport>> CreateTransport(std::string_view name, PoolMemory pool,
                                                           const TransportOptions& options,
                                                           Transport::Listener* listener);

}  // namespace baton
