// simulate FIRST [COUNT]: runs COUNT seeds from FIRST on. With no COUNT, runs one and prints its every event.
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <iostream>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "tests/sim/simulation.h"

namespace {

// Written before each seed, since a signal handler may not format.
std::string crash_note;

void NameSeedAndDie(int signal) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, crash_note.data(), crash_note.size());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

int main(int argc, char** argv) {
  uint64_t first = 0;
  uint64_t count = 1;
  if (argc < 2 || argc > 3 || !absl::SimpleAtoi(argv[1], &first) ||
      (argc == 3 && (!absl::SimpleAtoi(argv[2], &count) || count == 0))) {
    std::cerr << "usage: simulate SEED         run one seed and print its events\n"
                 "       simulate FIRST COUNT  run a range of seeds\n";
    return 2;
  }
  for (const int signal : {SIGABRT, SIGSEGV}) std::signal(signal, NameSeedAndDie);

  baton::sim::Tallies tallies;
  uint64_t failures = 0;
  uint64_t hash = 0;
  for (uint64_t seed = first; seed - first < count; ++seed) {
    crash_note = absl::StrCat("seed ", seed, " crashed\n");
    const baton::sim::Outcome outcome = baton::sim::Simulate(seed, argc == 2 ? &std::cout : nullptr);
    for (const auto& [what, times] : outcome.tallies) tallies[what] += times;
    hash ^= outcome.trace_hash;
    if (outcome.verdict.ok()) continue;
    ++failures;
    std::cerr << "seed " << seed << " failed " << outcome.verdict.message() << "\n";
  }
  for (const auto& [what, times] : tallies) std::cout << times << "\t" << what << "\n";
  std::cout << failures << " of " << count << " seeds failed; trace hash " << std::hex << hash << "\n";
  return failures == 0 ? 0 : 1;
}
