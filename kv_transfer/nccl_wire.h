// What two NCCL transports tell each other over TCP, in the host's byte order. NCCL itself has no way to find
// a peer, to tell one transfer from another, or to notice that a peer has died.
//
//   reader: Hello ................ Want ................... Want ...
//   source:       Welcome, (join) ...... Sending, (bytes), Sent
//
// Either side hangs up to refuse or to give up.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/byte_range.h"
#include "base/ids.h"
#include "base/sha256.h"
#include "kv_transfer/nccl_library.h"
#include "kv_transfer/socket.h"

namespace baton::nccl {

// Random. Tells a transport from a later one behind the same port.
enum class Token : uint64_t {};

// NOLINTNEXTLINE(bugprone-tagged-union-member-count): the token is no tag.
struct PoolAddress {
  Token token{};
  uint64_t bytes = 0;
  SocketAddress socket{};
  uint32_t unused = 0;  // In place of padding, which would be sent uninitialised.
};

std::string EncodeAddress(const PoolAddress& address);
absl::StatusOr<PoolAddress> DecodeAddress(std::string_view encoded);

struct Hello {
  Token source{};
  Token reader{};
};

struct Welcome {
  UniqueId communicator{};
};

// NCCL would hang, or deliver other bytes, if the two sides cut a pull differently.
struct Want {
  PullId pull{};
  Sha256::Digest ranges{};

  static Want Of(PullId pull, std::span<const ByteRange> merged_ranges);
  bool operator==(const Want&) const = default;
};

// Both sides are now alive and have the pull, so neither's kernel should wait long for the other's.
struct Sending {
  PullId pull{};
};

// The send ran to its end. An aborted one may complete the receive too, with arbitrary bytes.
struct Sent {
  PullId pull{};
};

}  // namespace baton::nccl
