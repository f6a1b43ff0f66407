// The flags that `baton serve` and `baton demo` share, and the arguments that they give each service.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "services/common/flags.h"
#include "services/common/router_flags.h"
#include "services/common/worker_flags.h"

namespace baton::cli {

inline constexpr std::string_view kDefaultModel = "HuggingFaceTB/SmolLM2-135M-Instruct";

struct ClusterOptions {
  std::string model{kDefaultModel};
  int prefill_workers = 1;
  int decode_workers = 1;
  std::string ready_file;
  // Local services share cores, so a silent worker is more likely starved than gone. One that dies shows
  // at once, through its connections.
  RouterOptions router{.worker_timeout_seconds = 60};
  WorkerOptions worker{.engine = {.peer_timeout_seconds = 30}};
};

class ClusterFlags {
 public:
  // Adds the flags to `flags`. What `options` holds now are the defaults. It must outlive both.
  ClusterFlags(FlagSet& flags, ClusterOptions& options);

  const ClusterOptions& options() const { return options_; }

  // These are for after the parse, and leave out --ready-file.
  std::vector<std::string> WorkerArguments() const;
  std::vector<std::string> RouterArguments(const std::vector<std::string>& worker_addresses) const;

 private:
  const ClusterOptions& options_;
  FlagSet router_flags_;
  FlagSet worker_flags_;
};

}  // namespace baton::cli
