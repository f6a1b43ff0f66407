// LoRA adapters, as workers and routers speak of them. Clients use an adapter's name, and everything else the
// digest of its content, so that a name which is given to other weights can reach no old block.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace baton {

struct AdapterInfo {
  std::string name;
  std::string digest;
  std::string source;  // A Hugging Face name, or a folder on the worker's host.
  bool loaded_at_run_time = false;
};

struct AdapterOrder {
  std::string name;
  std::string source;    // Empty to unload.
  bool replace = false;  // Whether the name may be taken from other weights.
};

// InvalidArgument unless the name and the source are fit for labels and logs.
absl::Status ValidateAdapterOrder(const AdapterOrder& order);

// The slot that an adapter has on the back end. No other is written there while a copy of this lives.
using AdapterLease = std::shared_ptr<const int32_t>;
// Returns null if the worker has no such adapter.
using AdapterFinder = std::function<AdapterLease(std::string_view digest)>;

}  // namespace baton
