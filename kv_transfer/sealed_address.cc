#include "kv_transfer/sealed_address.h"

#include <tuple>

#include "base/sha256.h"
#include "base/status.h"

namespace baton {
namespace {

constexpr size_t kDigestBytes = std::tuple_size_v<Sha256::Digest>;

}  // namespace

std::string SealAddress(std::string_view tag, std::string_view body) {
  const Sha256::Digest digest = Sha256().Add(tag).Add(body).Finish();
  return absl::StrCat(tag, body, std::string(digest.begin(), digest.end()));
}

absl::StatusOr<std::string_view> UnsealAddress(std::string_view tag, std::string_view address,
                                               size_t min_body_bytes) {
  if (!address.starts_with(tag)) {
    return InvalidArgument("the peer's address does not start with '", tag,
                           "'; start both workers with the same --kv-transport");
  }
  if (address.size() >= tag.size() + min_body_bytes + kDigestBytes) {
    const std::string_view body = address.substr(tag.size(), address.size() - tag.size() - kDigestBytes);
    if (SealAddress(tag, body) == address) return body;
  }
  return InvalidArgument("the peer's address of ", address.size(), " bytes is damaged");
}

}  // namespace baton
