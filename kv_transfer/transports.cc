#include "kv_transfer/transports.h"

#include "base/status.h"
#include "kv_transfer/nccl_transport.h"
#include "kv_transfer/ucx_transport.h"

namespace baton {

absl::Status CheckTransport(std::string_view name, bool on_gpu) {
  if (name == "ucx") return absl::OkStatus();
  if (name == "nccl") return CheckNccl(on_gpu);
  return InvalidArgument("--kv-transport is '", name, "' but must be ucx or nccl");
}

absl::StatusOr<std::unique_ptr<Transport>> CreateTransport(std::string_view name, PoolMemory pool,
                                                           const TransportOptions& options,
                                                           Transport::Listener* listener) {
  ABSL_RETURN_IF_ERROR(CheckTransport(name, pool.on_gpu));
  return name == "ucx" ? CreateUcxTransport(pool, options, listener)
                       : CreateNcclTransport(pool, options, listener);
}

}  // namespace baton
