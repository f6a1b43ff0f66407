// The transport over UCX: one-sided gets, on the fastest path that UCX finds to each peer.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "kv_transfer/transport.h"

namespace baton {

// Registers `pool`, without touching its pages, and starts the transport's thread. `listener` outlives the
// transport. UCX_* environment variables override every setting that the transport chooses.
absl::StatusOr<std::unique_ptr<Transport>> CreateUcxTransport(PoolMemory pool,
                                                              const TransportOptions& options,
                                                              Transport::Listener* listener);

}  // namespace baton
