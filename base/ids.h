// Identifiers that more than one layer uses. Each is its own type, so that they cannot be swapped.
#pragma once

#include <cstdint>

namespace baton {

// A plain integer, because kernels and messages hold arrays of them.
using TokenId = int32_t;

// One connection to another worker. Local to the process, and never used twice.
enum class PeerId : uint64_t {};

// One request on one worker. Local to the process, and never used twice.
enum class RequestId : uint64_t {};

// One batch of reads from a peer's pool. The reader numbers them in the order in which it issues them.
enum class PullId : uint64_t {};

}  // namespace baton
