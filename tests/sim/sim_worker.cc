#include "tests/sim/sim_worker.h"

#include <algorithm>
#include <string_view>
#include <utility>
#include <variant>

#include "absl/strings/match.h"

namespace baton::sim {
namespace {

// As in services/worker.
constexpr double kHeartbeatSeconds = 0.25;
constexpr double kQuietSeconds = 0.2;
constexpr double kRedialSeconds = 1;

constexpr double kLongestAbortSeconds = 0.3;

std::string_view NameOfPeerFailure(const absl::Status& status) {
  if (!absl::IsDeadlineExceeded(status)) return "peer unreadable";
  return absl::StrContains(status.message(), "silent") ? "peer silent" : "peer stalled";
}

}  // namespace

SimWorker::SimWorker(World* world, Network* network, Options options, std::string incarnation)
    : Process(world, options.address),
      network_(*network),
      options_(std::move(options)),
      identity_{.role = options_.role,
                .incarnation = std::move(incarnation),
                .model = kModelName,
                .limits = {FakeModel::kVocabSize, options_.engine.max_model_len}},
      engine_(options_.engine) {
  Every(engine_.core.tick_seconds(), [] {});
  Every(kHeartbeatSeconds, [this] {
    for (const RouterLink& link : routers_) SendToRouter(link, {});
  });
}

bool SimWorker::IsIdle() const {
  const WorkerStats stats = Stats();
  return owners_.empty() && stats.running_sequences == 0 && stats.waiting_sequences == 0 &&
         stats.blocks_in_use == 0 && stats.queued_tokens == 0;
}

void SimWorker::EndTurn() {
  Effects effects = engine_.core.Advance(world().now());
  for (HostCopies& copies : effects.host_copies) StartCopies(std::move(copies));
  for (Effects::Transfer& read : effects.pulls) StartRead(std::move(read));
  for (const Effects::Transfer& serve : effects.serves) {
    PostAt(world().In(world().Seconds(0, options_.read_seconds)),
           [this, peer = serve.peer, pull = serve.pull] { engine_.core.OnServed(peer, pull); });
  }
  const auto handoffs = std::ranges::count(effects.records, true, &HandoffRecord::received);
  world().Count(address(), "hand-off", handoffs);
  // A wrong token would show this only if the peer had also reused the blocks in time.
  if (handoffs > std::exchange(confirmations_, 0))
    world().Violate("KV was used that no peer had vouched for");
  for (auto& [peer, message] : effects.messages) SendToPeer(peer, std::move(message));
  for (const auto& [peer, status] : effects.failed_peers) {
    if (absl::IsInternal(status)) world().Violate(status.message());
    world().Count(address(), NameOfPeerFailure(status));
    DropPeer(peer);
  }
  Publish(effects.outputs);
  for (StepPlan& plan : effects.steps) Launch(std::move(plan));
  ExitIfDrained();
}

// A step touches the pool at one moment between its launch and its result, so that a block which is handed on
// too early or taken back too soon is misread in some seed.
void SimWorker::Launch(StepPlan plan) {
  world().Trace(address(), "launches rows, spans", plan.tokens.size(), plan.spans.size());
  const auto half_a_step = [&] { return FromSeconds(world().Seconds(0, options_.step_seconds / 2)); };
  const Instant runs = std::max(world().now(), device_free_at_) + half_a_step();
  device_free_at_ = runs + half_a_step() + Instant::duration(1);
  world().At(runs, [this, plan = std::move(plan), ends = device_free_at_] {
    if (!alive()) return;
    PostAt(ends, [this, result = engine_.model.Run(plan)]() mutable {
      engine_.core.OnStepDone(std::move(result));
    });
  });
}

// Batches run in order, and at their own pace beside steps and reads.
void SimWorker::StartCopies(HostCopies copies) {
  const bool offloads = copies.direction == HostCopies::Direction::kOffload;
  world().Count(address(), offloads ? "block offloaded" : "block restored", std::ssize(copies.ranges));
  const Instant begins = std::max(world().now(), copier_free_at_) + Instant::duration(1);
  copier_free_at_ = begins + FromSeconds(world().Seconds(0, options_.copy_seconds)) + Instant::duration(1);
  world().At(begins, [this, copies] { engine_.model.BeginCopies(copies); });
  world().At(copier_free_at_, [this, copies = std::move(copies)] {
    engine_.model.EndCopies(copies);
    Post([this] { engine_.core.OnHostCopiesDone(world().now()); });
  });
}

void SimWorker::StallDevice(Instant until) {
  Instant& free_at = options_.engine.host_tokens > 0 && world().OneIn(2) ? copier_free_at_ : device_free_at_;
  free_at = std::max(free_at, until);
}

void SimWorker::Drain(Instant deadline) {
  if (draining()) return;
  drain_deadline_ = deadline;
  last_busy_ = world().now();
}

void SimWorker::ExitIfDrained() {
  if (!drain_deadline_) return;
  if (!IsIdle()) last_busy_ = world().now();
  if (world().now() < std::min(*drain_deadline_, last_busy_ + FromSeconds(kQuietSeconds))) return;
  world().Count(address(), IsIdle() ? "drain finished" : "drain timed out");
  for (Stream* stream : network_.StreamsOf(*this)) stream->Close(*this);
  Kill();
}

void SimWorker::Attach(Stream& stream, Report report) {
  stream.OnEnded(*this, [this, &stream] { Detach(stream); });
  SendToRouter(routers_.emplace_back(&stream, std::move(report)), {});
}

void SimWorker::Detach(Stream& stream) {
  std::erase_if(routers_, [&](const RouterLink& link) { return link.stream == &stream; });
  std::erase_if(owners_, [&](const auto& entry) {
    if (entry.second.stream != &stream) return false;
    engine_.core.Cancel(entry.first);
    return true;
  });
}

void SimWorker::Submit(Stream& stream, RequestId id, Request request, SimWorker* prefill) {
  const RequestId own_id{++last_id_};
  world().Trace(address(), "takes request, as", static_cast<uint64_t>(id), last_id_);
  owners_[own_id] = {&stream, id};
  engine_.core.Submit(own_id, std::move(request), prefill != nullptr ? Dial(*prefill) : std::nullopt,
                      world().now());
}

void SimWorker::Cancel(Stream& stream, RequestId id, std::optional<int> choice) {
  const auto found =
      std::ranges::find_if(owners_, [&](const auto& entry) { return entry.second == Owner{&stream, id}; });
  if (found == owners_.end()) return;
  if (choice) return engine_.core.CancelChoice(found->first, *choice);
  engine_.core.Cancel(found->first);
  owners_.erase(found);
}

void SimWorker::Publish(const std::vector<RequestOutput>& outputs) {
  for (const RouterLink& link : routers_) {
    std::vector<RequestOutput> batch;
    for (const RequestOutput& output : outputs) {
      const auto owner = owners_.find(output.id);
      if (owner == owners_.end() || owner->second.stream != link.stream) continue;
      batch.emplace_back(output).id = owner->second.id;
      if (output.finished) owners_.erase(owner);
    }
    if (!batch.empty()) SendToRouter(link, std::move(batch));
  }
}

void SimWorker::SendToRouter(const RouterLink& link, std::vector<RequestOutput> outputs) {
  const WorkerStats stats = Stats();
  router::WorkerLoad load = {.running_sequences = stats.running_sequences,
                             .waiting_sequences = stats.waiting_sequences,
                             .queued_tokens = stats.queued_tokens,
                             .blocks_in_use = stats.blocks_in_use,
                             .draining = draining()};
  link.stream->Send(*this,
                    [report = link.report, load = std::move(load), outputs = std::move(outputs)]() mutable {
                      report(std::move(load), std::move(outputs));
                    });
}

std::optional<PeerId> SimWorker::Dial(SimWorker& prefill) {
  for (const auto& [peer, link] : peers_) {
    if (link.other == &prefill) return peer;
  }
  if (world().now() < redial_at_[prefill.identity_.incarnation]) return std::nullopt;
  Stream& stream = network_.Connect(*this, prefill);
  const PeerId here{++last_id_};
  const PeerId there{++prefill.last_id_};
  AddPeer(here, {&stream, &prefill, there});
  stream.Send(*this,
              [this, &stream, &prefill, here, there] { prefill.AddPeer(there, {&stream, this, here}); });
  return here;
}

void SimWorker::AddPeer(PeerId peer, const PeerLink& link) {
  peers_[peer] = link;
  link.stream->OnEnded(*this, [this, peer] { DropPeer(peer); });
  engine_.core.AddPeer(peer);
}

void SimWorker::DropPeer(PeerId peer) {
  const auto link = peers_.extract(peer);
  if (!link) return;
  world().Trace(address(), "drops peer", static_cast<uint64_t>(peer));
  engine_.core.RemovePeer(peer);
  link.mapped().stream->Close(*this);
  redial_at_[link.mapped().other->identity_.incarnation] = world().In(kRedialSeconds);
  for (const auto& [id, read] : reads_) {
    if (read.peer != peer) continue;
    world().At(world().In(world().Seconds(0, kLongestAbortSeconds)), [this, id = id] { EndRead(id, true); });
  }
}

void SimWorker::SendToPeer(PeerId peer, HandoffMessage message) {
  const auto found = peers_.find(peer);
  if (found == peers_.end()) return;
  if (const auto* failed = std::get_if<handoff::Failed>(&message.body)) {
    if (!absl::IsDeadlineExceeded(failed->status)) return world().Violate(failed->status.message());
    world().Count(address(), "lease expired");
    if (options_.loses_expiry_notices) return;
  }
  if (const auto* released = std::get_if<handoff::Released>(&message.body); released && !released->held) {
    world().Count(address(), "release refused");
  }
  const PeerLink& link = found->second;
  link.stream->Send(*this, [link, message = std::move(message)]() mutable {
    link.other->Receive(link.id_there, std::move(message));
  });
}

void SimWorker::Receive(PeerId peer, HandoffMessage message) {
  world().Trace(address(), "gets hand-off, message kind", static_cast<uint64_t>(message.id),
                message.body.index());
  const auto* released = std::get_if<handoff::Released>(&message.body);
  if (released != nullptr && released->held) ++confirmations_;
  engine_.core.Deliver(peer, std::move(message), world().now());
}

void SimWorker::StartRead(Effects::Transfer read) {
  const PullId id = read.pull;
  world().Trace(address(), "reads from offset, to offset", read.ranges.front().source_offset,
                read.ranges.front().destination_offset);
  Instant ends = world().now();
  if (const auto link = peers_.find(read.peer); link != peers_.end()) {
    const SimWorker& source = *link->second.other;
    ends = network_.Arrival(*this, source);
    ends = std::max(ends, network_.Arrival(source, *this));
    if (!options_.one_sided_reads) ends = std::max(ends, source.paused_until());
  }
  reads_[id] = std::move(read);
  world().At(ends + FromSeconds(world().Seconds(0, options_.read_seconds)),
             [this, id] { EndRead(id, false); });
}

// The bytes move at the last moment, even in a pause, so a block that either side freed early is misread.
void SimWorker::EndRead(PullId id, bool failed) {
  const auto read = reads_.extract(id);
  if (!read || !alive()) return;
  const auto link = peers_.find(read.mapped().peer);
  absl::StatusOr<std::string> path = "fake";
  if (failed || link == peers_.end() || !(options_.one_sided_reads || link->second.other->alive())) {
    engine_.model.Scribble(read.mapped().ranges);
    world().Count(address(), "read failed");
    path = absl::UnavailableError("the connection was lost");
  } else {
    engine_.model.CopyFrom(link->second.other->engine_.model, read.mapped().ranges);
  }
  Post([this, id, path = std::move(path)] { engine_.core.OnPulled(id, path, world().now()); });
}

void SimWorker::FailARead() {
  if (!reads_.empty()) EndRead(reads_.begin()->first, true);
}

}  // namespace baton::sim
