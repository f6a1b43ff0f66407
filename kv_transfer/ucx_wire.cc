#include "kv_transfer/ucx_wire.h"

#include <cstring>
#include <tuple>

#include "base/sha256.h"
#include "base/status.h"

namespace baton::ucx {
namespace {

// An address is this tag, a Header, the worker's address, the remote key, and a digest of all those.
constexpr std::string_view kTag = "baton-ucx-1:";

struct Header {
  uint64_t token;
  uint64_t base;
  uint64_t bytes;
  uint64_t worker_bytes;
};

constexpr size_t kDigestBytes = std::tuple_size_v<Sha256::Digest>;

std::string Digest(std::string_view bytes) {
  const Sha256::Digest digest = Sha256().Add(bytes).Finish();
  return {digest.begin(), digest.end()};
}

}  // namespace

std::string EncodeAddress(const PoolAddress& address) {
  const Header header{address.token, address.base, address.bytes, address.worker.size()};
  const std::string_view header_bytes(reinterpret_cast<const char*>(&header), sizeof(header));
  const std::string body = absl::StrCat(kTag, header_bytes, address.worker, address.remote_key);
  return body + Digest(body);
}

absl::StatusOr<PoolAddress> DecodeAddress(std::string_view encoded) {
  if (!encoded.starts_with(kTag)) {
    return InvalidArgument(
        "the peer's address is not that of a UCX transport; start both workers with the same --kv-transport");
  }
  absl::Status damaged = InvalidArgument("the peer's address of ", encoded.size(), " bytes is damaged");
  if (encoded.size() < kTag.size() + sizeof(Header) + kDigestBytes) return damaged;
  std::string_view body = encoded.substr(0, encoded.size() - kDigestBytes);
  if (!encoded.ends_with(Digest(body))) return damaged;

  Header header{};
  std::memcpy(&header, &body[kTag.size()], sizeof(header));
  body.remove_prefix(kTag.size() + sizeof(header));
  if (header.worker_bytes >= body.size()) return damaged;
  return PoolAddress{.token = header.token,
                     .base = header.base,
                     .bytes = header.bytes,
                     .worker = std::string(body.substr(0, header.worker_bytes)),
                     .remote_key = std::string(body.substr(header.worker_bytes))};
}

}  // namespace baton::ucx
