// Sends a batch file's requests to a router, many at a time, and writes their results in the file's order.
#pragma once

#include <cstdint>
#include <functional>
#include <istream>
#include <ostream>

#include "absl/status/status.h"
#include "services/cli/http_client.h"

namespace baton::cli {

struct BatchCounts {
  int64_t succeeded = 0;
  int64_t failed = 0;
};

struct BatchOptions {
  int max_concurrency = 256;
  double retry_seconds = 60;  // For how long a router that is away or unready is tried again.
  // Called about ten times a second on the caller's thread, and at the end. An error ends the batch.
  std::function<absl::Status(const BatchCounts&)> on_progress;
};

// A request that fails gets an error result. An error here means that the batch ended early: it was
// interrupted, the router is gone, or a file failed. What is in `results` by then is whole lines.
absl::Status RunBatch(const Endpoint& router, std::istream& requests, std::ostream& results,
                      const BatchOptions& options);

}  // namespace baton::cli
