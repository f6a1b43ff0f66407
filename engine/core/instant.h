// Time as the state machines see it. They are told it, and never read a clock.
#pragma once

#include <chrono>

namespace baton {

using Instant = std::chrono::steady_clock::time_point;

inline double SecondsBetween(Instant earlier, Instant later) {
  return std::chrono::duration<double>(later - earlier).count();
}

inline Instant::duration FromSeconds(double seconds) {
  return std::chrono::duration_cast<Instant::duration>(std::chrono::duration<double>(seconds));
}

}  // namespace baton
