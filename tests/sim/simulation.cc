#include "tests/sim/simulation.h"

#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tests/sim/clients.h"
#include "tests/sim/network.h"
#include "tests/sim/sim_router.h"
#include "tests/sim/sim_worker.h"
#include "tests/support/fake/knowing_drafter.h"

namespace baton::sim {
namespace {

using router::WorkerRole;

constexpr int kMaxModelLen = 64;
constexpr double kLongestFaultSeconds = 6;
constexpr double kHangSeconds = 15;  // Longer than any hand-off may go without progress.
constexpr double kPollSeconds = 0.25;
// For anything that must happen in the end.
constexpr double kPatienceSeconds = 300;

class Simulation {
 public:
  Simulation(uint64_t seed, std::ostream* log)
      : world_(seed, log),
        network_(&world_, world_.Seconds(0.001, 0.03)),
        calm_(world_.OneIn(10)),
        generated_differs_(world_.OneIn(2)),
        clients_(&world_, kMaxModelLen, generated_differs_),
        router_(&world_, &network_, &clients_, &workers_, RandomRouterOptions()) {
    AddWorkers();
  }

  Outcome Run() {
    Await("the workers to attach", [&] { return router_.KnowsEveryWorker(); });
    world_.RunUntil(PlanStorm());
    world_.RunUntil(healed_at_);
    AwaitRest();
    RequireService();
    for (const SimWorker& worker : lives_) {
      world_.Count(worker.address(), "preemption", worker.Stats().preemptions);
      world_.Count(worker.address(), "hand-off failed", worker.Stats().failed_handoffs);
    }
    if (calm_) RequireNoFalseAlarm();
    return {world_.verdict(), world_.trace_hash(), world_.tallies()};
  }

 private:
  using Fault = void (Simulation::*)();

  router::DispatcherOptions RandomRouterOptions() {
    using enum router::Disaggregation;
    constexpr std::array kModes = {kAlways, kAlways, kAlways, kAlways, kAuto, kAuto, kNever};
    return {.model_names = {kModelName},
            .disaggregation = world_.Pick(kModes),
            .max_local_prompt_tokens = world_.Between(4, 24),
            .max_queued_requests = world_.OneIn(8) ? world_.Between(1, 6) : 1024,
            .max_migrations = world_.Between(0, 3),
            .worker_timeout = absl::Seconds(world_.Between(2, 6))};
  }

  void AddWorkers() {
    const int decoders = world_.OneIn(6) ? 1 : world_.Between(2, 3);
    const int prefillers = world_.Between(1, 2);
    // A cluster's workers agree on these, since heartbeats are paced by the sender's own.
    const double lease_seconds = calm_ ? 30 : world_.Between(1, 3);
    const double peer_timeout_seconds = world_.Between(2, 5);
    for (int index = 0; index < decoders + prefillers; ++index) {
      SimWorker::Options options =
          RandomWorkerOptions(index < decoders ? WorkerRole::kDecode : WorkerRole::kPrefill);
      options.address = absl::StrCat(index < decoders ? "D" : "P", index);
      options.engine.lease_seconds = lease_seconds;
      options.engine.peer_timeout_seconds = peer_timeout_seconds;
      workers_.push_back(Start(std::move(options)));
    }
  }

  SimWorker::Options RandomWorkerOptions(WorkerRole role) {
    const int max_model_len =
        role == WorkerRole::kPrefill && world_.OneIn(6) ? kMaxModelLen / 2 : kMaxModelLen;
    const int host_tokens = world_.Between(1, world_.OneIn(3) ? max_model_len : 8 * max_model_len);
    return {.role = role,
            .engine = {.kv_tokens = world_.Between(max_model_len, (world_.OneIn(3) ? 4 : 2) * max_model_len),
                       .host_tokens = world_.OneIn(2) ? host_tokens : 0,
                       .max_model_len = max_model_len,
                       .max_sequences = world_.Between(1, 10),
                       .max_step_tokens = world_.Between(1, 40),
                       .max_steps_in_flight = world_.OneIn(5) ? 1 : 2,
                       .prefix_caching = !world_.OneIn(5),
                       .generated_differs = generated_differs_,
                       .pages_state = may_speculate_,
                       .speculation = DrawSpeculation(),
                       .guesses_miss_one_in = world_.Between(0, 6),
                       .idles_long = may_speculate_ && world_.OneIn(2)},
            .step_seconds = world_.Seconds(0.005, 0.1),
            .read_seconds = world_.Seconds(0.001, world_.OneIn(2) ? 0.8 : 0.05),
            .copy_seconds = world_.Seconds(0.001, world_.OneIn(3) ? 0.5 : 0.02),
            .one_sided_reads = world_.OneIn(2),
            .loses_expiry_notices = world_.OneIn(2)};
  }

  Speculator::Options DrawSpeculation() {
    if (!may_speculate_ || world_.OneIn(4)) return {};
    Speculator::Options options = {.max_tokens = world_.Between(1, 12),
                                   .adapts = world_.OneIn(2),
                                   .fixed_rows = 6,
                                   .tile_rows = world_.Between(1, 4),
                                   .may_wait = world_.OneIn(2)};
    if (world_.OneIn(2)) {
      options.model_cost = 0.05;
    } else {
      options.drafter = MakeKnowingDrafter(world_.Between(0, 6), generated_differs_);
    }
    return options;
  }

  SimWorker* Start(SimWorker::Options options) {
    return &lives_.emplace_back(&world_, &network_, std::move(options), absl::StrCat(lives_.size()));
  }

  // Returns when the storm ends. A seed draws its faults from a few kinds only, since the worst runs need one
  // kind many times and others not at all.
  Instant PlanStorm() {
    constexpr std::array kFaults = {
        &Simulation::Kill,         &Simulation::Drain,       &Simulation::Pause,   &Simulation::Partition,
        &Simulation::StarveLeases, &Simulation::BreakStream, &Simulation::Congest, &Simulation::FailRead,
        &Simulation::StallDevice,  &Simulation::HangPrefill};
    std::vector<Fault> menu(world_.Between(1, 4));
    for (Fault& fault : menu) fault = calm_ ? &Simulation::StallDevice : world_.Pick(kFaults);

    const double seconds = world_.Seconds(1, 6);
    const auto scatter = [&](int count, const std::function<void()>& event) {
      for (int i = 0; i < count; ++i) world_.At(world_.In(world_.Seconds(0, seconds)), event);
    };
    scatter(world_.Between(6, 24), [this] { router_.Post([this] { router_.SubmitRequest(); }); });
    scatter(world_.Between(0, 3), [this] { router_.Post([this] { router_.CancelARequest(); }); });
    scatter(world_.Between(0, 3), [this] { router_.Post([this] { router_.CancelAChoice(); }); });
    scatter(world_.Between(1, 8), [this, menu] { (this->*world_.Pick(menu))(); });
    return world_.In(seconds + kPollSeconds);
  }

  // When a fault that begins now ends.
  Instant FaultEnd() { return FaultEnd(world_.Seconds(0, world_.OneIn(3) ? 1 : kLongestFaultSeconds)); }
  Instant FaultEnd(double seconds) {
    const Instant end = world_.In(seconds);
    healed_at_ = std::max(healed_at_, end);
    return end;
  }

  Process& AnyProcess() {
    if (world_.OneIn(6)) return router_;
    return *world_.Pick(workers_);
  }

  void Kill() {
    SimWorker*& worker = world_.Pick(workers_);
    if (!worker->alive()) return;
    world_.Count(worker->address(), absl::StrCat(Name(worker->identity().role), " killed"));
    worker->Kill();
    // When a whole machine dies, nobody is told until it is back.
    const Instant back = FaultEnd();
    const Instant noticed = world_.OneIn(3) ? back : world_.now();
    for (Stream* stream : network_.StreamsOf(*worker)) stream->Break(noticed);
    RestartOnceDead(worker, worker, back);
  }

  void Drain() {
    SimWorker*& worker = world_.Pick(workers_);
    worker->Drain(FaultEnd());
    RestartOnceDead(worker, worker, world_.now());
  }

  void RestartOnceDead(SimWorker*& place, const SimWorker* old, Instant earliest) {
    world_.At(earliest, [this, &place, old] {
      if (place != old) return;
      if (old->alive()) return RestartOnceDead(place, old, world_.In(kPollSeconds));
      world_.Count(old->address(), "restarted");
      place = Start(old->options());
    });
  }

  void Pause() {
    Process& process = AnyProcess();
    world_.Count(process.address(), &process == &router_ ? "router paused" : "worker paused");
    process.PauseUntil(FaultEnd());
  }

  // Cuts one process off from some of the others, in one direction or both.
  void Partition() {
    const Process& process = AnyProcess();
    world_.Count(process.address(), "partitioned");
    const Instant end = FaultEnd();
    std::vector<const Process*> others(workers_.begin(), workers_.end());
    others.push_back(&router_);
    for (const Process* other : others) {
      if (world_.OneIn(3)) continue;
      if (!world_.OneIn(4)) network_.Cut(process, *other, end);
      if (!world_.OneIn(4)) network_.Cut(*other, process, end);
    }
  }

  // The most dangerous partition: a decode worker's heartbeats and reads are held up, but it keeps its
  // requests, while the prefill workers take its blocks back for others.
  void StarveLeases() {
    const SimWorker& reader = *workers_.front();
    world_.Count(reader.address(), "leases starved");
    const Instant end = FaultEnd();
    for (const SimWorker* worker : workers_) network_.Cut(reader, *worker, end);
  }

  void BreakStream() {
    std::vector<Stream*> streams = network_.StreamsOf(*world_.Pick(workers_));
    std::erase_if(streams, [](const Stream* stream) { return !stream->works(); });
    if (streams.empty()) return;
    world_.Count("network", "stream broken");
    world_.Pick(streams)->Break(world_.now());
  }

  void Congest() {
    world_.Count("network", "congested");
    const double seconds = world_.Seconds(0.1, 2);
    network_.Congest(seconds, FaultEnd());
  }

  void FailRead() {
    for (SimWorker* worker : workers_) worker->FailARead();
  }

  void StallDevice() {
    SimWorker& worker = *world_.Pick(workers_);
    world_.Count(worker.address(), "step stalled");
    worker.StallDevice(FaultEnd());
  }

  // Its heartbeats go on, so only the lack of progress can tell its peers.
  void HangPrefill() {
    SimWorker& worker = *workers_.back();
    world_.Count(worker.address(), "prefill hung");
    worker.StallDevice(FaultEnd(kHangSeconds));
  }

  void Await(std::string_view what, const std::function<bool()>& holds) {
    const Instant deadline = world_.In(kPatienceSeconds);
    do {
      world_.RunUntil(world_.In(kPollSeconds));
      if (world_.now() > deadline) world_.Violate(absl::StrCat("waited in vain for ", what));
    } while (world_.verdict().ok() && !holds());
  }

  void AwaitRest() {
    Await("every request to end", [&] { return clients_.OpenRequests().empty(); });
    Await("the workers to come back", [&] { return router_.KnowsEveryWorker(); });
    Await("the workers to free everything",
          [&] { return std::ranges::all_of(workers_, &SimWorker::IsIdle); });
    Await("the router's gauges to reach zero", [&] { return router_.GaugesAreZero(); });
  }

  // With nothing worse than slow steps nobody may be thought dead, and no timeout may cover up a leak or a
  // hang.
  void RequireNoFalseAlarm() {
    for (const std::string_view alarm :
         {"worker silent", "peer silent", "peer stalled", "lease expired", "hand-off failed"}) {
      if (world_.tallies().contains(alarm)) world_.Violate(absl::StrCat("'", alarm, "' with no fault"));
    }
  }

  // The healed cluster must serve again, from whatever the storm has left in its caches.
  void RequireService() {
    const auto answered = [&] {
      const auto tally = world_.tallies().find("answered");
      return tally == world_.tallies().end() ? 0 : tally->second;
    };
    const int64_t before = answered();
    for (int i = 0; i < 3; ++i) router_.Post([this] { router_.SubmitRequest(); });
    AwaitRest();
    if (answered() == before) world_.Violate("the healed cluster answered nothing");
  }

  World world_;
  Network network_;
  bool calm_;  // Whether slow steps are the only fault.
  bool generated_differs_;
  const bool may_speculate_ = world_.OneIn(3);
  Clients clients_;
  std::deque<SimWorker> lives_;      // Every worker that has ever run.
  std::vector<SimWorker*> workers_;  // The latest at each address. Decode workers come first.
  SimRouter router_;
  Instant healed_at_;
};

}  // namespace

Outcome Simulate(uint64_t seed, std::ostream* log) { return Simulation(seed, log).Run(); }

}  // namespace baton::sim
