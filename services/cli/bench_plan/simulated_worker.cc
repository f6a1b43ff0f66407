#include "services/cli/bench_plan/simulated_worker.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <variant>

#include "absl/log/check.h"
#include "base/numbers.h"
#include "services/cli/bench_serve/prompt.h"

namespace baton::planning {
namespace {

constexpr double kHeartbeatSeconds = 0.25;  // As in services/worker.
// With no timeout to enforce, a worker that has nothing to do needs no ticks.
constexpr double kNeverSeconds = 1e9;

// A token takes one byte, so that a range's size is what the costs count.
KvLayout LayoutOf(const WorkerSettings& settings) {
  return {{{.tokens_per_block = settings.block_size,
            .bytes_per_block = static_cast<uint64_t>(settings.block_size),
            .num_blocks = NumBlocks(settings)}}};
}

double Tokens(const std::vector<ByteRange>& ranges) {
  uint64_t tokens = 0;
  for (const ByteRange& range : ranges) tokens += range.bytes;
  return static_cast<double>(tokens);
}

WorkerCore::Options CoreOptions(const WorkerSettings& settings) {
  return {.scheduler = {.limits = {.max_rows = settings.max_num_batched_tokens,
                                   .max_spans = settings.max_num_seqs,
                                   .max_samples = std::max(settings.max_num_seqs, kMaxChoices),
                                   .max_edits = kVocabSize,
                                   .max_positions = settings.max_model_len},
                        .cache = CacheOptions(settings)},
          .vocab_size = kVocabSize,
          .lease_seconds = kNeverSeconds,
          .peer_timeout_seconds = kNeverSeconds};
}

}  // namespace

KvCache::Options CacheOptions(const WorkerSettings& settings) {
  return {.prefix_caching = settings.enable_prefix_caching,
          .hash_prompt_length = !settings.reuses_answers,
          .host_tokens = settings.host_cache_tokens};
}

int NumBlocks(const WorkerSettings& settings) {
  return CeilDiv(settings.kv_cache_tokens, settings.block_size);
}

int NumBlocksWithHost(const WorkerSettings& settings) {
  return NumBlocks(settings) + CeilDiv(settings.host_cache_tokens, settings.block_size);
}

SimulatedWorker::SimulatedWorker(PeerId id, const Costs* costs, Timeline* timeline,
                                 Surroundings* surroundings)
    : id_(id),
      costs_(*costs),
      timeline_(*timeline),
      surroundings_(*surroundings),
      core_(LayoutOf(costs->worker), CoreOptions(costs->worker)) {}

void SimulatedWorker::Submit(RequestId id, Request request, std::optional<PeerId> prefill_peer) {
  if (prefill_peer && !core_.HasPeer(*prefill_peer)) Meet(*prefill_peer);
  core_.Submit(id, std::move(request), prefill_peer, timeline_.instant());
  Advance();
}

void SimulatedWorker::Cancel(RequestId id) {
  core_.Cancel(id);
  Advance();
}

void SimulatedWorker::Meet(PeerId peer) {
  core_.AddPeer(peer);
  surroundings_.WorkerAt(peer).core_.AddPeer(id_);
}

void SimulatedWorker::Advance() {
  Effects effects = core_.Advance(timeline_.instant());
  CHECK(effects.failed_peers.empty());
  for (const Effects::Transfer& pull : effects.pulls) Pull(pull);
  // The source's blocks stay held until the release, which follows the read.
  for (const Effects::Transfer& serve : effects.serves) core_.OnServed(serve.peer, serve.pull);
  for (auto& [peer, message] : effects.messages) Send(peer, std::move(message));
  for (const HostCopies& copies : effects.host_copies) Copy(copies);
  for (const StepPlan& plan : effects.steps) Launch(plan);

  if (!effects.outputs.empty() || !effects.cache_events.empty()) {
    Report(effects.cache_events, std::move(effects.outputs));
  } else if (!std::exchange(heartbeat_is_set_, true)) {
    // Only the heartbeats that have news are simulated.
    timeline_.At((std::floor(timeline_.now() / kHeartbeatSeconds) + 1) * kHeartbeatSeconds, [this] {
      heartbeat_is_set_ = false;
      Report({}, {});
    });
  }
}

void SimulatedWorker::Launch(const StepPlan& plan) {
  StepResult& result = results_.emplace_back();
  result.tokens.reserve(plan.samples.size());
  for (const Sample& sample : plan.samples) {
    result.tokens.push_back({static_cast<TokenId>(bench::SubKey(sample.seed, sample.position) % kVocabSize)});
  }
  const double seconds = costs_.step.Seconds(ShapeOf(plan));
  busy_seconds_ += seconds;
  device_free_at_ = std::max(device_free_at_, timeline_.now()) + seconds;
  timeline_.At(device_free_at_, [this] {
    core_.OnStepDone(std::move(results_.front()));
    results_.pop_front();
    Advance();
  });
}

void SimulatedWorker::Pull(const Effects::Transfer& pull) {
  const CopyCosts& costs = costs_.transfer.value();
  peer_link_free_at_ =
      std::max(peer_link_free_at_, timeline_.now()) + Tokens(pull.ranges) * costs.token_seconds;
  timeline_.At(peer_link_free_at_ + costs.latency_seconds, [this, id = pull.pull] {
    core_.OnPulled(id, "simulated", timeline_.instant());
    Advance();
  });
}

void SimulatedWorker::Copy(const HostCopies& copies) {
  host_link_free_at_ =
      std::max(host_link_free_at_, timeline_.now()) + Tokens(copies.ranges) * costs_.host_token_seconds;
  timeline_.At(host_link_free_at_, [this] {
    core_.OnHostCopiesDone(timeline_.instant());
    Advance();
  });
}

// Messages take no time of their own: the costs of a request and of a transfer include it.
void SimulatedWorker::Send(PeerId peer, HandoffMessage message) {
  if (std::holds_alternative<handoff::Heartbeat>(message.body)) return;
  timeline_.At(timeline_.now(),
               [this, &other = surroundings_.WorkerAt(peer), message = std::move(message)]() mutable {
                 other.core_.Deliver(id_, std::move(message), timeline_.instant());
                 other.Advance();
               });
}

void SimulatedWorker::Report(const CacheEvents& events, std::vector<RequestOutput> outputs) {
  const WorkerStats stats = core_.Stats();
  surroundings_.OnReport(id_,
                         {.running_sequences = stats.running_sequences,
                          .waiting_sequences = stats.waiting_sequences,
                          .queued_tokens = stats.queued_tokens,
                          .blocks_in_use = stats.blocks_in_use,
                          .cached_blocks = stats.cached_blocks},
                         events, std::move(outputs));
}

}  // namespace baton::planning
