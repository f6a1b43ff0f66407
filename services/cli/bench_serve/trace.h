// Recorded traffic: Mooncake's JSON lines and Azure's CSV. docs/benchmarking.md describes both.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace baton::bench {

struct TraceRow {
  double seconds = 0;  // After the earliest row.
  int input_tokens = 0;
  int output_tokens = 0;
  std::vector<uint64_t> hash_ids;  // One for each block of the prompt, from its start. There may be too few.
};

struct TraceOptions {
  int block_tokens = 512;
  // What a timestamp counts. Unset is a millisecond in JSON and a second in CSV.
  std::optional<double> unit_seconds;
  int default_output_tokens = 128;
};

struct Trace {
  std::vector<TraceRow> rows;  // In order of time, and never empty.
  int rows_without_time = 0;   // Each arrives with the row above it.
  int rows_without_output = 0;
};

// Tells the format from the content. An error names the line.
absl::StatusOr<Trace> ParseTrace(std::string_view text, const TraceOptions& options);

}  // namespace baton::bench
