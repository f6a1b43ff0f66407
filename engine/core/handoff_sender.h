// The prefill worker's half of a hand-off: has a peer's prompt computed, announces its blocks as they become
// final, and holds them until the peer releases them, goes away or lets its lease run out.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "engine/core/effects.h"
#include "engine/core/instant.h"
#include "engine/core/scheduler.h"

namespace baton {

class HandoffSender {
 public:
  struct Options {
    RequestLimits limits;
    double lease_seconds = 0;  // Renewed by every message from the peer.
    double heartbeat_seconds = 0;
  };

  HandoffSender(KvLayout layout, Options options, Scheduler* scheduler, Effects* effects)
      : layout_(std::move(layout)), options_(options), scheduler_(*scheduler), effects_(*effects) {}

  void RemovePeer(PeerId peer);
  void Deliver(PeerId peer, HandoffMessage message, Instant now);
  void OnProgress(PrefillProgress progress);
  void OnServed(PeerId peer, PullId pull) { serving_.erase({peer, pull}); }
  // Ends leases that have run out, and sends heartbeats.
  void Tick(Instant now);
  // Does not count this worker's own `pause`, which has just ended, against any peer.
  void Excuse(Instant::duration pause, Instant now);

 private:
  using Key = std::pair<PeerId, HandoffId>;

  struct Peer {
    Instant heard;
    Instant heartbeat_sent;
    // Its heartbeat is unanswered. It may be waiting for a read of a hand-off that is forgotten here.
    bool waiting = false;
  };

  struct Handoff {
    RequestId request{};
    // Shared with the transport while it sends.
    std::shared_ptr<BlockList> held = std::make_shared<BlockList>();
  };

  void OnStart(Key key, Request request, Instant now);
  void OnPull(Key key, handoff::Pull message);
  void OnRelease(Key key, handoff::Release message);
  // Returns whether the hand-off was known.
  bool Drop(Key key);
  void ExpireLeases(PeerId peer);
  bool HasHandoffs(PeerId peer) const;
  std::vector<Key> HandoffsOf(PeerId peer) const;

  KvLayout layout_;
  Options options_;
  Scheduler& scheduler_;
  Effects& effects_;

  std::map<PeerId, Peer> peers_;  // Those that have sent a prompt.
  std::map<Key, Handoff> handoffs_;
  std::map<RequestId, Key> keys_;
  std::map<std::pair<PeerId, PullId>, std::shared_ptr<BlockList>> serving_;
  // The upper half of the ids, which those of routers' requests never reach.
  uint64_t next_request_ = uint64_t{1} << 63;
};

}  // namespace baton
