// The simulation's only clock and only source of chance, and the record of what has happened.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <ostream>
#include <random>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "engine/core/instant.h"

namespace baton::sim {

using Task = absl::AnyInvocable<void()>;

// How often each notable thing happened, by name.
using Tallies = std::map<std::string, int64_t, std::less<>>;

class World {
 public:
  // The trace is also written to `log`, unless that is null.
  World(uint64_t seed, std::ostream* log) : random_(seed), log_(log) {}

  Instant now() const { return now_; }
  Instant In(double seconds) const { return now_ + FromSeconds(seconds); }
  // Tasks that are due at the same instant run in the order in which they were given.
  void At(Instant time, Task task);
  void RunUntil(Instant end);

  // Both ends are included. The standard distributions are avoided, since they differ between libraries.
  int Between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  bool OneIn(int odds) { return Between(1, odds) == 1; }
  double Seconds(double low, double high) { return low + (high - low) * Between(0, 1000) / 1000; }
  template <typename Items>
  auto& Pick(Items& items) {
    return items[random_() % items.size()];
  }

  void Trace(std::string_view who, std::string_view what, uint64_t first = 0, uint64_t second = 0);
  // Traces `what`, and tallies it.
  void Count(std::string_view who, std::string_view what, int64_t times = 1);
  // Ends the run. Only the first violation is kept.
  void Violate(std::string_view what);

  uint64_t trace_hash() const { return trace_hash_; }
  const Tallies& tallies() const { return tallies_; }
  const absl::Status& verdict() const { return verdict_; }

 private:
  void Mix(uint64_t value);

  std::mt19937_64 random_;
  std::ostream* log_;
  Instant now_;
  std::multimap<Instant, Task> agenda_;
  uint64_t trace_hash_ = 0;
  Tallies tallies_;
  absl::Status verdict_;
};

}  // namespace baton::sim
