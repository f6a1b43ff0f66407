#include "engine/api/engine.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <iterator>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/log/log.h"
#include "base/status.h"
#include "engine/core/mask_writer.h"
#include "engine/core/worker_core.h"
#include "engine/grammar/grammar_service.h"
#include "engine/ranks/group_transport.h"
#include "engine/runtime/device_thread.h"
#include "engine/runtime/loaded_model.h"
#include "kv_transfer/ranges.h"
#include "kv_transfer/transport.h"

namespace baton {
namespace {

Instant Now() { return std::chrono::steady_clock::now(); }

WorkerCore::Options CoreOptions(const EngineOptions& options, const LoadedModel& loaded) {
  return {.scheduler = {.limits = loaded.limits,
                        .max_steps_in_flight = Backend::kMaxStepsInFlight,
                        .cache = {.prefix_caching = options.enable_prefix_caching,
                                  .hash_prompt_length = !loaded.backend->Info().decode_matches_prefill,
                                  .host_tokens = loaded.host_tokens},
                        .find_adapter = std::bind_front(&AdapterStore::Find, loaded.adapters.get()),
                        .speculation = loaded.speculation.options()},
          .vocab_size = loaded.vocab_size,
          .lease_seconds = options.kv_lease_seconds,
          .peer_timeout_seconds = options.peer_timeout_seconds,
          .ranks = options.tensor_parallel_size};
}

EngineInfo InfoOf(const EngineOptions& options, const LoadedModel& loaded) {
  const int ranks = options.tensor_parallel_size;
  const std::string device = loaded.backend->Info().device;
  EngineInfo info = {.device = ranks == 1 ? device : absl::StrCat(device, " x ", ranks, " ranks"),
                     .numerics_id = loaded.numerics_id,
                     .fingerprint = loaded.fingerprint,
                     .limits = {loaded.vocab_size, loaded.limits.max_positions},
                     .block_size = options.block_size,
                     .kv_cache_tokens = loaded.pool.tokens,
                     .adapter_slots = loaded.adapters->slots(),
                     .first_adapters = loaded.adapters->List()};
  for (const CacheGroup& group : loaded.pool.layout.groups) info.num_blocks += group.num_blocks;
  return info;
}

// Joins neighbours, since a small copy is slow, and cuts up long runs, so that threads can share them and a
// step's own upload never queues behind much.
HostCopies InEvenPieces(HostCopies copies) {
  constexpr uint64_t kPieceBytes = uint64_t{8} << 20;
  const std::vector<ByteRange> merged = MergeNeighbours(std::exchange(copies.ranges, {}));
  for (std::deque<ByteRange> left(merged.begin(), merged.end()); !left.empty();) {
    copies.ranges.push_back(TakeFront(left, kPieceBytes));
  }
  return copies;
}

// Every call becomes an event in one mailbox. The engine's thread feeds the events to the core, and carries
// out the effects that follow.
class ThreadedEngine final : public Engine, private Transport::Listener {
 public:
  ThreadedEngine(const EngineOptions& options, LoadedModel loaded, Engine::Listener* listener)
      : listener_(*listener),
        loaded_(std::move(loaded)),
        info_(InfoOf(options, loaded_)),
        core_(loaded_.pool.layout, CoreOptions(options, loaded_)),
        masks_(loaded_.vocab_size),
        stats_(core_.Stats()),
        grammars_(
            loaded_.folder, loaded_.vocab_size,
            [this](RequestId id, absl::StatusOr<TokenFilterFactory> made) {
              Post([this, id, made = std::move(made)]() mutable { core_.OnGrammar(id, std::move(made)); });
            }) {
    if (loaded_.host_tokens > 0) copier_ = std::make_unique<DeviceThread>();
  }

  ~ThreadedEngine() override { loaded_.group->SetHandler(nullptr); }

  absl::Status Start(const EngineOptions& options) {
    if (absl::Status status = StartTransport(options); !status.ok())
      return loaded_.group->Leave(std::move(status));
    loaded_.group->WatchFollowers();
    info_.transport_address = transport_->Address();
    thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
    return absl::OkStatus();
  }

  const EngineInfo& Info() const override { return info_; }

  // A copy that hangs stops requests as surely as a step does.
  absl::Duration StepAge() const override {
    return std::max(waiter_.CallAge(), copier_ != nullptr ? copier_->CallAge() : absl::ZeroDuration());
  }

  WorkerStats Stats() const override {
    const std::scoped_lock lock(mutex_);
    return stats_;
  }

  void Submit(RequestId id, Request request, std::optional<PeerId> prefill_peer) override {
    Post([=, this, request = std::move(request), arrived = Now()]() mutable {
      core_.Submit(id, std::move(request), prefill_peer, arrived);
    });
  }

  void Cancel(RequestId id) override {
    Post([=, this] { core_.Cancel(id); });
  }

  void CancelChoice(RequestId id, int choice_index) override {
    Post([=, this] { core_.CancelChoice(id, choice_index); });
  }

  void UpdateAdapter(AdapterOrder order, AdapterCallback done) override {
    adapter_loader_.Post([this, order = std::move(order), done = std::move(done)]() mutable {
      const absl::Status status = loaded_.adapters->Update(order);
      LOG_IF(WARNING, !status.ok()) << status.message();
      done(status, loaded_.adapters->List());
      return true;
    });
  }

  void AddPeer(PeerId peer) override {
    Post([=, this] { core_.AddPeer(peer); });
  }

  void ConnectPeer(PeerId peer, std::string transport_address, bool is_source) override {
    Post([=, this, address = std::move(transport_address)]() mutable {
      if (!core_.HasPeer(peer)) return;
      transport_->Connect(peer, std::move(address));
      if (is_source) transport_->ExpectPulls(peer);
    });
  }

  void Deliver(PeerId peer, HandoffMessage message) override {
    Post([this, peer, message = std::move(message)]() mutable {
      core_.Deliver(peer, std::move(message), Now());
    });
  }

  void RemovePeer(PeerId peer) override {
    Post([=, this] {
      core_.RemovePeer(peer);
      transport_->Disconnect(peer);
    });
  }

 private:
  using Event = absl::AnyInvocable<void()>;

  // NCCL serves only workers of one rank, and they pair only with each other.
  absl::Status StartTransport(const EngineOptions& options) {
    const auto create = std::bind_front(CreateRankTransport, std::cref(options), std::cref(loaded_));
    Transport::Listener& self = *this;
    if (options.kv_transport == "nccl") {
      ABSL_ASSIGN_OR_RETURN(transport_, create(&self));
      return absl::OkStatus();
    }
    auto owner = std::make_unique<ranks::GroupTransport>(
        *loaded_.group, ranks::KvShares{loaded_.pool.layout, loaded_.kv_heads, options.tensor_parallel_size},
        self);
    ranks::GroupTransport& transport = *owner;
    transport_ = std::move(owner);
    loaded_.group->SetHandler([this, &transport](const ranks::Message& message) {
      if (const auto* pulled = std::get_if<ranks::Pulled>(&message)) transport.Deliver(*pulled);
      if (std::holds_alternative<ranks::Drain>(message)) listener_.OnDrainRequest();
    });
    return transport.Start(create);
  }

  void OnPulled(PeerId /*peer*/, PullId pull, absl::StatusOr<std::string> path) override {
    Post([this, pull, path = std::move(path)] { core_.OnPulled(pull, path, Now()); });
  }

  void OnServed(PeerId peer, PullId pull) override {
    Post([=, this] { core_.OnServed(peer, pull); });
  }

  // On the waiter's thread.
  bool SupplyMasks(std::span<MaskOrder> orders) {
    const absl::Status status = loaded_.backend->SupplyMasks(masks_.Write(orders));
    Post([this, status] {
      failure_.Update(status);
      owes_masks_ = false;
    });
    return status.ok();
  }

  // Likewise.
  bool AwaitStep() {
    absl::StatusOr<StepResult> result = loaded_.backend->Wait();
    const bool ok = result.ok();
    if (ok) masks_.Complete(*result);
    Post([this, result = std::move(result)]() mutable {
      --steps_in_flight_;
      failure_.Update(result.status());
      if (result.ok()) core_.OnStepDone(*std::move(result));
    });
    return ok;
  }

  // On the copier's thread.
  bool RunCopies(HostCopies copies) {
    copies = InEvenPieces(std::move(copies));
    const absl::Status status = loaded_.group->Call([&](uint64_t call) { return ranks::Copy{call, copies}; },
                                                    [&] { return loaded_.backend->CopyHostBlocks(copies); });
    Post([this, status] {
      failure_.Update(status);
      if (status.ok()) core_.OnHostCopiesDone(Now());
    });
    return status.ok();
  }

  void Post(Event event) {
    const std::scoped_lock lock(mutex_);
    mailbox_.push_back(std::move(event));
    has_mail_ = true;
    wake_.notify_one();
  }

  // Whether the host's delays are a share of its time that counts.
  bool IsBrief(const StepPlan& step) const { return loaded_.device.is_gpu && !step.spans.back().is_prompt; }

  // Whether a GPU that has only the last so many steps left would idle unless the host hurried.
  bool WouldRunDry(int steps) const { return steps == 0 || (steps == 1 && last_step_is_guessing_); }

  // Empty if the core's tick came first.
  std::vector<Event> TakeEvents(const std::stop_token& stop) {
    const auto tick = std::chrono::steady_clock::now() + std::chrono::duration<double>(core_.tick_seconds());
    if (steps_in_flight_ > 0 && last_step_is_brief_ && WouldRunDry(steps_in_flight_ - 1)) {
      while (!has_mail_ && std::chrono::steady_clock::now() < tick) std::this_thread::yield();
    }
    std::unique_lock lock(mutex_);
    wake_.wait_until(lock, stop, tick, [this] { return !mailbox_.empty(); });
    has_mail_ = false;
    return std::exchange(mailbox_, {});
  }

  void Run(const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      for (Event& event : TakeEvents(stop)) event();
      if (failure_.ok()) failure_ = Apply(core_.Advance(Now()));
      if (!failure_.ok()) return listener_.OnFatalError(failure_);
    }
  }

  absl::Status Apply(Effects effects) {
    std::ranges::move(effects.steps, std::back_inserter(unlaunched_));
    // An idle GPU comes first, if a graph can start it at once.
    if (WouldRunDry(steps_in_flight_) && !unlaunched_.empty() && IsBrief(unlaunched_.back())) {
      ABSL_RETURN_IF_ERROR(LaunchSteps());
    }
    for (HostCopies& copies : effects.host_copies) {
      copier_->Post([this, copies = std::move(copies)]() mutable { return RunCopies(std::move(copies)); });
    }
    for (auto& [peer, pull, ranges] : effects.pulls) transport_->Pull(peer, pull, std::move(ranges));
    for (auto& [peer, pull, ranges] : effects.serves) transport_->Serve(peer, pull, std::move(ranges));
    for (GrammarOrder& order : effects.grammar_orders) grammars_.Order(std::move(order));
    PublishStats();
    for (const HandoffRecord& record : effects.records) listener_.OnHandoffRecord(record);
    for (auto& [peer, message] : effects.messages) listener_.OnHandoffMessage(peer, std::move(message));
    for (const auto& [peer, status] : effects.failed_peers) {
      transport_->Disconnect(peer);
      listener_.OnPeerFailed(peer, status);
    }
    if (!effects.cache_events.empty()) listener_.OnCacheEvents(effects.cache_events);
    if (!effects.outputs.empty()) listener_.OnOutputs(std::move(effects.outputs));
    // Otherwise last, since launching a prompt takes a while, and the device is usually still busy with the
    // step before.
    return LaunchSteps();
  }

  // A step reads the tokens of the one before, so it is not launched until that one's sampling has been.
  absl::Status LaunchSteps() {
    for (; !unlaunched_.empty() && !owes_masks_; unlaunched_.pop_front()) {
      std::vector<MaskOrder> orders = std::move(unlaunched_.front().masks);
      last_step_is_brief_ = IsBrief(unlaunched_.front());
      last_step_is_guessing_ = unlaunched_.front().is_guessing;
      loaded_.group->ShareStep(unlaunched_.front());
      ABSL_RETURN_IF_ERROR(loaded_.backend->Launch(std::move(unlaunched_.front())));
      ++steps_in_flight_;
      owes_masks_ = !orders.empty();
      if (owes_masks_)
        waiter_.Post([this, orders = std::move(orders)]() mutable { return SupplyMasks(orders); });
      waiter_.Post([this] { return AwaitStep(); });
    }
    return absl::OkStatus();
  }

  void PublishStats() {
    const WorkerStats stats = core_.Stats();
    const std::scoped_lock lock(mutex_);
    stats_ = stats;
  }

  Engine::Listener& listener_;
  LoadedModel loaded_;
  EngineInfo info_;

  // The engine's thread only.
  WorkerCore core_;
  absl::Status failure_;
  std::deque<StepPlan> unlaunched_;
  int steps_in_flight_ = 0;
  bool last_step_is_brief_ = false;
  bool last_step_is_guessing_ = false;
  bool owes_masks_ = false;

  MaskWriter masks_;  // The waiter's thread only.

  mutable std::mutex mutex_;  // Guards the next two.
  std::vector<Event> mailbox_;
  WorkerStats stats_;
  std::atomic<bool> has_mail_ = false;
  std::condition_variable_any wake_;

  // These run threads. They are declared last, so that they stop first.
  GrammarService grammars_;
  DeviceThread adapter_loader_;
  DeviceThread waiter_;
  std::unique_ptr<DeviceThread> copier_;  // Null without a host tier.
  std::unique_ptr<Transport> transport_;
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(const EngineOptions& options, Listener* listener) {
  ABSL_ASSIGN_OR_RETURN(LoadedModel loaded,
                        LoadAndStart(options, std::bind_front(&Listener::OnFatalError, listener),
                                     std::bind_front(&Listener::OnAwaitingRanks, listener)));
  auto engine = std::make_unique<ThreadedEngine>(options, std::move(loaded), listener);
  ABSL_RETURN_IF_ERROR(engine->Start(options));
  return engine;
}

}  // namespace baton
