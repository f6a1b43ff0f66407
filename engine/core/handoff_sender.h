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
  };

  HandoffSender(KvLayout layout, Options options, Scheduler* scheduler, Effects* effects)
      : layout_(std::move(layout)), options_(options), scheduler_(*scheduler), effects_(*effects) {}

  void RemovePeer(PeerId peer);
  void Deliver(PeerId peer, HandoffMessage message, Instant now);
  void OnProgress(PrefillProgress progress);
  void OnServed(PeerId peer, PullId pull) { serving_.erase({peer, pull}); }
  // Ends leases that have run out.
  void Tick(Instant now);

 private:
  using Key = std::pair<PeerId, HandoffId>;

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
  std::vector<Key> HandoffsOf(PeerId peer) const;

  KvLayout layout_;
  Options options_;
  Scheduler& scheduler_;
  Effects& effects_;

  std::map<PeerId, Instant> last_heard_;
  std::map<Key, Handoff> handoffs_;
  std::map<RequestId, Key> keys_;
  std::map<std::pair<PeerId, PullId>, std::shared_ptr<BlockList>> serving_;
  // The upper half of the ids, which those of routers' requests never reach.
  uint64_t next_request_ = uint64_t{1} << 63;
};

}  // namespace baton
