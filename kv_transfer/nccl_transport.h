// The transport over NCCL: sends and receives on one communicator for each reader and source.
#pragma once

#include <memory>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kv_transfer/nccl_library.h"
#include "kv_transfer/transport.h"

namespace baton {

// Fails for a pool in host memory, and if NCCL is not installed.
absl::Status CheckNccl(bool on_gpu);

// Sets NCCL's environment variables, loads its kernels and listens for readers. `listener` outlives the
// transport.
absl::StatusOr<std::unique_ptr<Transport>> CreateNcclTransport(PoolMemory pool,
                                                               const TransportOptions& options,
                                                               Transport::Listener* listener);

// The same over any `library`, and leaving the environment alone.
absl::StatusOr<std::unique_ptr<Transport>> CreateNcclTransportOver(const nccl::Library& library,
                                                                   PoolMemory pool,
                                                                   const TransportOptions& options,
                                                                   Transport::Listener* listener);

}  // namespace baton
