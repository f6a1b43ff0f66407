// The transport over UCX: one-sided gets, on the fastest path that UCX finds to each peer.
#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "kv_transfer/transport.h"

namespace baton {

// Registers `pool`, without touching its pages, and starts the transport's thread. `listener` outlives the
// transport.
//
// `host` is the address that the worker listens on. If it is a loopback address, UCX listens on no other
// network interface. UCX_* environment variables override every setting that the transport chooses.
absl::StatusOr<std::unique_ptr<Transport>> CreateUcxTransport(PoolMemory pool, std::string_view host,
                                                              Transport::Listener* listener);

}  // namespace baton
