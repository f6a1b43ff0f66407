// What `baton bench plan` has been asked to do.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "services/cli/bench_plan/fleet.h"
#include "services/cli/bench_plan/search.h"
#include "services/cli/bench_serve/options.h"
#include "services/router/dispatch/dispatcher.h"

namespace baton::planning {

// What is unset is as in the cost file.
struct WorkerFlags {
  std::optional<int> block_size;
  std::optional<int> kv_cache_tokens;
  std::optional<int> max_model_len;
  std::optional<int> max_num_seqs;
  std::optional<int> max_num_batched_tokens;
  bool enable_prefix_caching = true;
  int host_cache_tokens = 0;
  std::optional<double> host_tokens_per_second;  // Set if there is a host tier.
};

struct Options {
  bool fits_costs = false;  // To `bench.server`, and then `cost_file` is written rather than read.
  std::filesystem::path cost_file;
  double fit_seconds = 60;

  bench::Options bench;  // With one load.
  double rate_scale = 1;
  WorkerFlags worker;
  router::DispatcherOptions routing;
  std::vector<Fleet> fleets;  // Empty for a search.
  SearchOptions search;

  bool simulates() const { return !fleets.empty() || !bench.report.limits.empty(); }
};

// Also reads the trace. Exits after --help, and after an error in a single flag.
absl::StatusOr<Options> ParseOptions(int argc, const char* const* argv);

}  // namespace baton::planning
