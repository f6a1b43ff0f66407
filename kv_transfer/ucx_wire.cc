#include "kv_transfer/ucx_wire.h"

#include <cstring>

#include "base/status.h"
#include "kv_transfer/sealed_address.h"

namespace baton::ucx {
namespace {

constexpr std::string_view kTag = "baton-ucx-2:";

// The worker's address and the remote key follow.
struct Header {
  uint64_t token;
  uint64_t base;
  uint64_t bytes;
  PoolExport exported;
  uint64_t worker_bytes;
};

}  // namespace

std::string EncodeAddress(const PoolAddress& address) {
  const Header header{address.token, address.base, address.bytes, address.exported, address.worker.size()};
  const std::string_view header_bytes(reinterpret_cast<const char*>(&header), sizeof(header));
  return SealAddress(kTag, absl::StrCat(header_bytes, address.worker, address.remote_key));
}

absl::StatusOr<PoolAddress> DecodeAddress(std::string_view encoded) {
  ABSL_ASSIGN_OR_RETURN(std::string_view body, UnsealAddress(kTag, encoded, sizeof(Header)));
  Header header{};
  std::memcpy(&header, body.data(), sizeof(header));
  body.remove_prefix(sizeof(header));
  if (header.worker_bytes >= body.size()) return InvalidArgument("the peer's address has no remote key");
  return PoolAddress{.token = header.token,
                     .base = header.base,
                     .bytes = header.bytes,
                     .exported = header.exported,
                     .worker = std::string(body.substr(0, header.worker_bytes)),
                     .remote_key = std::string(body.substr(header.worker_bytes))};
}

}  // namespace baton::ucx
