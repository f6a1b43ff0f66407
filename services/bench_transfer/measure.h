// Times one row.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "services/bench_transfer/workload.h"

namespace baton::bench {

// As when several prompts, or the chunks of one, follow each other.
inline constexpr int kQueuedPrompts = 4;

struct Figures {
  std::string path;
  double first_seconds = 0;     // With whatever has to be opened.
  double alone_seconds = 0;     // One prompt at a time; the median.
  double bytes_per_second = 0;  // kQueuedPrompts at a time; the median.
};

// Why this build or this machine cannot run the row.
absl::Status CheckAvailable(const Row& row, const Workload& workload);

// Fails if any byte that the timed transfers delivered is wrong.
absl::StatusOr<Figures> Measure(const Row& row, const Workload& workload);

}  // namespace baton::bench
