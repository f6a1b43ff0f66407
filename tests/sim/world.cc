#include "tests/sim/world.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "kernels/sampling_math.h"

namespace baton::sim {

void World::At(Instant time, Task task) { agenda_.emplace(std::max(time, now_), std::move(task)); }

void World::RunUntil(Instant end) {
  while (verdict_.ok() && !agenda_.empty() && agenda_.begin()->first <= end) {
    auto next = agenda_.extract(agenda_.begin());
    now_ = next.key();
    next.mapped()();
  }
  now_ = std::max(now_, end);
}

void World::Trace(std::string_view who, std::string_view what, uint64_t first, uint64_t second) {
  Mix(now_.time_since_epoch().count());
  for (const std::string_view text : {who, what}) {
    for (const char letter : text) trace_hash_ = trace_hash_ * 31 + static_cast<uint8_t>(letter);
  }
  Mix(first);
  Mix(second);
  if (log_ != nullptr) {
    *log_ << absl::StrCat(SecondsBetween({}, now_), "\t", who, "\t", what, " ", first, " ", second, "\n")
          << std::flush;
  }
}

void World::Count(std::string_view who, std::string_view what, int64_t times) {
  if (times == 0) return;
  Trace(who, what, times);
  tallies_[std::string(what)] += times;
}

void World::Violate(std::string_view what) {
  verdict_.Update(absl::InternalError(absl::StrCat("at ", SecondsBetween({}, now_), " s: ", what)));
}

void World::Mix(uint64_t value) { trace_hash_ = RandomBits(trace_hash_, value); }

}  // namespace baton::sim
