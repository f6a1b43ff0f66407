// The benchmark's results, as a table that grows row by row and as JSON.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "services/bench_transfer/measure.h"
#include "services/bench_transfer/workload.h"

namespace baton::bench {

struct Outcome {
  const Row* row = nullptr;
  bool available = false;  // If not, the error in `figures` says why.
  absl::StatusOr<Figures> figures;
  std::optional<double> share_of_copy;
};

std::string TableHead(const Workload& workload);
std::string TableLine(const Outcome& outcome);
std::string ToJson(const Workload& workload, std::span<const Outcome> outcomes);

}  // namespace baton::bench
