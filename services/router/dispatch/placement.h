// Which decode worker takes a request, and which worker computes its prompt. docs/routing.md has the reasons.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "engine/core/request.h"
#include "services/router/dispatch/prefix_index.h"
#include "services/router/dispatch/worker_table.h"

namespace baton::router {

// When a prompt goes to a prefill worker, if one can take it.
enum class Disaggregation : uint8_t { kAlways, kAuto, kNever };

enum class RoutingPolicy : uint8_t { kCacheAware, kLeastLoaded, kRoundRobin };

// As the flags spell them.
std::string_view Name(Disaggregation mode);
std::string_view Name(RoutingPolicy policy);
// `name` is a policy's.
RoutingPolicy ParseRoutingPolicy(std::string_view name);

struct PlacementOptions {
  RoutingPolicy policy = RoutingPolicy::kCacheAware;
  int max_indexed_blocks = 1 << 21;
  // Under Disaggregation::kAuto, a queue this long at a prefill worker is no reason to go around it.
  int max_prefill_queue_tokens = 8192;
};

// One request's view of the fleet. Everything that it refers to must outlive it.
class Placer {
 public:
  struct Pick {
    const Worker* worker = nullptr;  // Null if none will do.
    int uncached_tokens = 0;         // Of the prompt.
  };

  Placer(const PlacementOptions& options, const WorkerTable& workers, const PrefixIndex& index,
         const Request& request, const PromptKeys& keys);

  // `tried` are the workers that have had the request. They are left out, and one that computes as the last
  // of them does is preferred. Once it has generated a token, only one with that worker's weights will do.
  // `computes_prompt` is false if the prompt is sure to go to a prefill worker.
  Pick PickDecode(std::span<const WorkerId> tried, bool computes_prompt) const;
  Pick PickPrefill(const Pick& decode) const;

  // Whether sending the prompt to `prefill` beats stalling the streams of `decode` with it.
  bool IsWorthSending(const Pick& decode, const Pick& prefill) const;

 private:
  // What a worker is being picked for.
  struct Task {
    WorkerRole role{};
    const Worker* like = nullptr;  // The worker whose KV it should share, if any.
    double miss_weight = 0;        // The cost of a token that it lacks.
    double other_host_cost = 0;    // Of not being beside `like`.
  };

  template <typename Eligible>
  Pick Cheapest(const Task& task, Eligible eligible) const;
  double Cost(const Task& task, const Worker& worker) const;

  const PlacementOptions& options_;
  const WorkerTable& workers_;
  const Request& request_;
  int block_size_;
  PrefixIndex::Match match_;
  std::vector<double> worth_;  // Element i: what holding the first i blocks is worth, in tokens.
};

}  // namespace baton::router
