// A worker process: the production WorkerCore, with stand-ins for the engine, transport and streams that
// surround it in engine/runtime and services/worker.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "services/router/dispatch/worker_table.h"
#include "tests/sim/network.h"
#include "tests/support/fake/fake_worker.h"

namespace baton::sim {

inline constexpr char kModelName[] = "fake";

class SimWorker final : public Process {
 public:
  struct Options {
    std::string address;
    router::WorkerRole role = router::WorkerRole::kDecode;
    FakeWorker::Options engine;
    double step_seconds = 0;  // Steps, reads and host copies take a random time up to these.
    double read_seconds = 0;
    double copy_seconds = 0;
    bool one_sided_reads = true;  // Then a paused or dead peer's pool can still be read.
    // No real stream loses one message. But while this notice arrives, it hides the answer to a release, and
    // safety is meant to rest on that answer alone.
    bool loses_expiry_notices = false;
  };

  // Runs in the router, for each of the worker's messages.
  using Report = std::function<void(router::WorkerLoad, std::vector<RequestOutput>)>;

  SimWorker(World* world, Network* network, Options options, std::string incarnation);

  const Options& options() const { return options_; }
  const router::WorkerIdentity& identity() const { return identity_; }
  bool draining() const { return drain_deadline_.has_value(); }
  WorkerStats Stats() const { return engine_.core.Stats(); }
  // Whether it has no request, and holds no block.
  bool IsIdle() const;

  // A router's messages.
  void Attach(Stream& stream, Report report);
  void Submit(Stream& stream, RequestId id, Request request, SimWorker* prefill);
  void Cancel(Stream& stream, RequestId id, std::optional<int> choice);

  // Faults.
  void Drain(Instant deadline);
  void StallDevice(Instant until);
  void FailARead();

 private:
  struct Owner {
    Stream* stream = nullptr;
    RequestId id{};  // The router's.

    bool operator==(const Owner&) const = default;
  };

  struct RouterLink {
    Stream* stream = nullptr;
    Report report;
  };

  struct PeerLink {
    Stream* stream = nullptr;
    SimWorker* other = nullptr;
    PeerId id_there{};
  };

  void EndTurn() override;
  void Launch(StepPlan plan);
  void StartCopies(HostCopies copies);
  void ExitIfDrained();

  void Publish(const std::vector<RequestOutput>& outputs);
  void SendToRouter(const RouterLink& link, std::vector<RequestOutput> outputs);
  void Detach(Stream& stream);

  std::optional<PeerId> Dial(SimWorker& prefill);
  void AddPeer(PeerId peer, const PeerLink& link);
  void DropPeer(PeerId peer);
  void SendToPeer(PeerId peer, HandoffMessage message);
  void Receive(PeerId peer, HandoffMessage message);
  void StartRead(Effects::Transfer read);
  void EndRead(PullId id, bool failed);

  Network& network_;
  Options options_;
  router::WorkerIdentity identity_;
  FakeWorker engine_;
  Instant device_free_at_;
  Instant copier_free_at_;
  std::optional<Instant> drain_deadline_;
  Instant last_busy_;

  std::vector<RouterLink> routers_;
  std::map<RequestId, Owner> owners_;
  std::map<PeerId, PeerLink> peers_;
  std::map<std::string, Instant> redial_at_;  // By incarnation.
  std::map<PullId, Effects::Transfer> reads_;
  int confirmations_ = 0;  // Releases that a peer has answered with a yes in this turn.
  uint64_t last_id_ = 0;   // Of requests and of peers.
};

}  // namespace baton::sim
