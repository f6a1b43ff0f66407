#include "kv_transfer/nccl_wire.h"

#include <cstring>

#include "base/status.h"
#include "kv_transfer/sealed_address.h"

namespace baton::nccl {
namespace {

constexpr std::string_view kTag = "baton-nccl-1:";

}  // namespace

std::string EncodeAddress(const PoolAddress& address) {
  return SealAddress(kTag, {reinterpret_cast<const char*>(&address), sizeof(address)});
}

absl::StatusOr<PoolAddress> DecodeAddress(std::string_view encoded) {
  ABSL_ASSIGN_OR_RETURN(const std::string_view body, UnsealAddress(kTag, encoded, sizeof(PoolAddress)));
  PoolAddress address;
  std::memcpy(&address, body.data(), sizeof(address));
  return address;
}

Want Want::Of(PullId pull, std::span<const ByteRange> merged_ranges) {
  return {pull, Sha256().AddValues(merged_ranges).Finish()};
}

}  // namespace baton::nccl
