#include "engine/core/cache_event_log.h"

#include <utility>

namespace baton {

CacheEventLog::Entry& CacheEventLog::Touch(BlockKey key) {
  Entry& entry = entries_[key];
  if (!std::exchange(entry.touched, true)) touched_.push_back(key);
  return entry;
}

CacheEvents CacheEventLog::Take() {
  CacheEvents events;
  for (const BlockKey key : touched_) {
    const auto found = entries_.find(key);
    Entry& entry = found->second;
    const bool stored = entry.copies > 0;
    if (stored != entry.reported) (stored ? events.stored : events.removed).push_back(key);
    entry = {.copies = entry.copies, .reported = stored};
    if (!stored) entries_.erase(found);
  }
  touched_.clear();
  return events;
}

}  // namespace baton
