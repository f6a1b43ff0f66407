// What a worker's state machines ask of the world around them.
#pragma once

#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "base/byte_range.h"
#include "base/ids.h"
#include "engine/core/cache_events.h"
#include "engine/core/handoff_messages.h"
#include "engine/core/host_copies.h"
#include "engine/core/request.h"
#include "engine/core/step.h"
#include "engine/core/worker_stats.h"

namespace baton {

struct Effects {
  struct Transfer {
    PeerId peer{};
    PullId pull{};
    std::vector<ByteRange> ranges;
  };

  std::vector<HostCopies> host_copies;  // To run, in order.
  std::vector<GrammarOrder> grammar_orders;
  std::vector<StepPlan> steps;   // To launch, in order.
  std::vector<Transfer> pulls;   // For Transport::Pull.
  std::vector<Transfer> serves;  // For Transport::Serve.
  std::vector<std::pair<PeerId, HandoffMessage>> messages;
  std::vector<std::pair<PeerId, absl::Status>> failed_peers;  // To disconnect. They are already removed.
  std::vector<HandoffRecord> records;
  CacheEvents cache_events;
  std::vector<RequestOutput> outputs;
};

}  // namespace baton
