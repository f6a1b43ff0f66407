// What a worker tells routers of its prefix cache, so that they can send a prompt where its KV already is.
#pragma once

#include <cstdint>
#include <vector>

namespace baton {

// The first bytes of a block's hash. A collision can only misplace a request: workers compare whole hashes.
using BlockKey = uint64_t;

// Net changes to the blocks that can be found by hash, on the device or in host memory. No key is in both
// lists.
struct CacheEvents {
  std::vector<BlockKey> stored;
  std::vector<BlockKey> removed;

  bool empty() const { return stored.empty() && removed.empty(); }
};

}  // namespace baton
