// Reaches a server and finds out what it takes, so that a wrong address, key or name shows before the run.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "services/cli/bench_serve/client.h"
#include "services/cli/bench_serve/options.h"
#include "services/cli/bench_serve/prompt.h"

namespace baton::bench {

struct Server {
  std::unique_ptr<Client> client;
  std::string model;  // May be empty over gRPC, which has no list of models.
  std::optional<int> max_model_len;
  PromptStyle style;
  std::vector<std::string> notes;  // Where it took less than was tried first.
};

// Sends a request for one token, and another for each style of prompt that the server refuses. Cancelled once
// `stop_requested`.
absl::StatusOr<Server> ReachServer(const ServerOptions& options, const std::function<bool()>& stop_requested);

}  // namespace baton::bench
