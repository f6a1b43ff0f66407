// What two UCX transports tell each other: a pool's address, and the messages that stand in for a get.
// Integers are in the host's byte order, like the KV that they describe.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kv_transfer/mapped_pool.h"

namespace baton::ucx {

struct PoolAddress {
  uint64_t token = 0;  // Random. Tells the pool from a later one behind the same port.
  uint64_t base = 0;
  uint64_t bytes = 0;
  PoolExport exported;
  std::string worker;
  std::string remote_key;
};

std::string EncodeAddress(const PoolAddress& address);
// Verifies a checksum, because UCX parses `worker` and `remote_key` without knowing their lengths.
absl::StatusOr<PoolAddress> DecodeAddress(std::string_view encoded);

enum class MessageType : uint8_t { kReadRequest, kReadReply };

struct ReadRequest {
  uint64_t read = 0;  // Numbered by the reader.
  uint64_t token = 0;
  uint64_t offset = 0;
  uint64_t bytes = 0;
};

// As wide as the other fields, so that a reply has no padding.
enum class Refusal : uint64_t { kNone, kUnknownPool, kSlowPath };

// The bytes follow, unless the read was refused.
struct ReadReply {
  uint64_t read = 0;
  Refusal refusal = Refusal::kNone;
};

// The most that one request may ask for, so that its reply fits one TCP segment of UCX's.
inline constexpr uint64_t kMaxMessageBytes = uint64_t{512} << 10;

}  // namespace baton::ucx
