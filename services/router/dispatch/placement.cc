#include "services/router/dispatch/placement.h"

#include <algorithm>
#include <tuple>

namespace baton::router {
namespace {

// Costs are in prompt tokens that the request would wait behind.

// Computing a token again also delays whoever comes next, and evicts another. Fetching it does far less.
constexpr double kRecomputeWeight = 4;
constexpr double kTransferWeight = 0.5;
constexpr double kTokensPerSequence = 256;
// Beyond this share of a pool, sequences begin to wait for blocks or to be preempted.
constexpr double kRoomyPoolShare = 0.8;
constexpr double kOverflowWeight = 8;
// Evens out how fast the caches turn over, so that together they keep what one large cache would.
constexpr double kIntakeWeight = 0.1;
// A prompt on a decode worker stalls every stream there.
constexpr int64_t kStallWeight = 4;

bool HasGenerated(const Request& request) {
  return std::ranges::any_of(request.choices, [](const Choice& choice) { return !choice.generated.empty(); });
}

}  // namespace

std::string_view Name(Disaggregation mode) {
  if (mode == Disaggregation::kAuto) return "auto";
  return mode == Disaggregation::kAlways ? "always" : "never";
}

std::string_view Name(RoutingPolicy policy) {
  if (policy == RoutingPolicy::kCacheAware) return "cache-aware";
  return policy == RoutingPolicy::kLeastLoaded ? "least-loaded" : "round-robin";
}

RoutingPolicy ParseRoutingPolicy(std::string_view name) {
  for (const RoutingPolicy policy : {RoutingPolicy::kLeastLoaded, RoutingPolicy::kRoundRobin}) {
    if (name == Name(policy)) return policy;
  }
  return RoutingPolicy::kCacheAware;
}

Placer::Placer(const PlacementOptions& options, const WorkerTable& workers, const PrefixIndex& index,
               const Request& request, const PromptKeys& keys)
    : options_(options),
      workers_(workers),
      request_(request),
      block_size_(keys.block_size),
      match_(index.Find(keys.keys)),
      worth_{0} {
  // A block that many requests are using is worth copying to another worker, since they all share the cost.
  // So a common system prompt spreads, while a conversation, whose turns never overlap, stays where it is.
  for (const float sharers : match_.sharers) {
    worth_.push_back(worth_.back() + block_size_ / ((1.0 + sharers) * (1.0 + sharers)));
  }
}

double Placer::Cost(const Task& task, const Worker& worker) const {
  const Work work = worker.work();
  if (options_.policy == RoutingPolicy::kRoundRobin) return 0;
  if (options_.policy == RoutingPolicy::kLeastLoaded) {
    return static_cast<double>(worker.identity.role == WorkerRole::kDecode ? work.sequences : work.tokens);
  }
  const auto block_size = static_cast<double>(worker.identity.block_size);
  const auto queued = static_cast<double>(work.tokens);
  const double needed =
      worker.load.blocks_in_use * block_size + queued + static_cast<double>(request_.prompt.size());
  const double overflow = std::max(0.0, needed - kRoomyPoolShare * worker.identity.num_blocks * block_size);
  const bool is_far = task.like != nullptr && worker.kinds.host != task.like->kinds.host;
  return queued + kTokensPerSequence * static_cast<double>(work.sequences) + kOverflowWeight * overflow +
         kIntakeWeight * worker.intake + (is_far ? task.other_host_cost : 0) -
         task.miss_weight * worth_[match_.BlocksAt(worker.slot)];
}

template <typename Eligible>
Placer::Pick Placer::Cheapest(const Task& task, Eligible eligible) const {
  const Worker* like = task.like;
  const Worker* best = nullptr;
  std::tuple<bool, bool, double, uint64_t> best_rank;
  for (const Worker* worker : workers_.ready(task.role)) {
    if (!eligible(*worker) || !worker->HasAdapter(request_.adapter)) continue;
    // Lowest first. Equals take turns.
    const std::tuple rank(like != nullptr && worker->kinds.fingerprint != like->kinds.fingerprint,
                          like != nullptr && worker->kinds.numerics != like->kinds.numerics,
                          Cost(task, *worker), worker->last_picked);
    if (best != nullptr && rank >= best_rank) continue;
    best = worker;
    best_rank = rank;
  }
  if (best == nullptr) return {};
  return {best, static_cast<int>(request_.prompt.size()) - match_.BlocksAt(best->slot) * block_size_};
}

Placer::Pick Placer::PickDecode(std::span<const WorkerId> tried, bool computes_prompt) const {
  const int64_t length = std::ssize(request_.prompt) + request_.sampling.max_tokens;
  const Worker* last = tried.empty() ? nullptr : workers_.Find(tried.back());
  const bool keeps_weights = last != nullptr && HasGenerated(request_);
  const Task task = {WorkerRole::kDecode, last, computes_prompt ? kRecomputeWeight : kTransferWeight};
  return Cheapest(task, [&](const Worker& worker) {
    return length <= worker.identity.limits.max_model_len && std::ranges::count(tried, worker.id) == 0 &&
           (!keeps_weights || worker.kinds.weights == last->kinds.weights);
  });
}

Placer::Pick Placer::PickPrefill(const Pick& decode) const {
  const Task task = {WorkerRole::kPrefill, decode.worker, kRecomputeWeight,
                     kTransferWeight * decode.uncached_tokens};
  return Cheapest(task, [&](const Worker& worker) {
    return std::ssize(request_.prompt) < worker.identity.limits.max_model_len &&
           worker.kinds.fingerprint == decode.worker->kinds.fingerprint;
  });
}

bool Placer::IsWorthSending(const Pick& decode, const Pick& prefill) const {
  const int64_t backlog =
      std::max<int64_t>(0, prefill.worker->work().tokens - options_.max_prefill_queue_tokens);
  return backlog + prefill.uncached_tokens <=
         kStallWeight * (decode.worker->work().tokens + decode.uncached_tokens);
}

}  // namespace baton::router
