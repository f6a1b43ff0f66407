#include "services/worker/cache_feed.h"

namespace baton {
namespace {

// A router indexes this many in about a millisecond.
constexpr int kMaxKeysPerMessage = 8192;

}  // namespace

void CacheFeed::Add(const CacheEvents& events) {
  for (const BlockKey key : events.removed) changes_[key] = false;
  for (const BlockKey key : events.stored) changes_[key] = true;
}

wire::CacheEvents CacheFeed::Take() {
  wire::CacheEvents message;
  message.set_sequence(sequence_++);
  auto change = changes_.begin();
  for (int taken = 0; taken < kMaxKeysPerMessage && change != changes_.end(); ++taken, ++change) {
    (change->second ? message.mutable_stored() : message.mutable_removed())->Add(change->first);
  }
  changes_.erase(changes_.begin(), change);
  return message;
}

}  // namespace baton
