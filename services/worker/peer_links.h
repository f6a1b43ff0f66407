// A worker's Pair streams: those that a decode worker dials, and those that a prefill worker accepts.
#pragma once

#include <grpcpp/grpcpp.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "base/ids.h"
#include "engine/api/engine.h"
#include "engine/core/handoff_messages.h"
#include "services/common/stream.h"
#include "services/common/tls_files.h"
#include "services/common/wire.h"

namespace baton {

// Thread-safe. For each stream the engine sees AddPeer, then ConnectPeer and deliveries if the hellos agree,
// and in the end RemovePeer.
class PeerLinks {
 public:
  using Clock = std::chrono::steady_clock;

  PeerLinks(Engine& engine, const wire::Identity& self, TlsFiles cluster_tls = {});

  // The link to that prefill worker, dialled if there is none. Unset for a while after one has failed.
  std::optional<PeerId> Dial(const std::string& address, const std::string& incarnation);
  grpc::ServerBidiReactor<wire::PeerMessage, wire::PeerMessage>* Accept(grpc::CallbackServerContext* context);

  void Send(PeerId peer, const HandoffMessage& message);
  void Fail(PeerId peer, const absl::Status& status);
  // Gives up on peers whose hello is overdue, and ends back-offs.
  void Tick(Clock::time_point now);

  int PairedCount() const;

  void CloseAll(const absl::Status& status);
  // Returns once every stream has ended. From then on the engine is not called, unless a new stream is
  // opened.
  void AwaitClosed();

 private:
  enum class State : uint8_t { kAwaitingHello, kPaired, kClosing };

  struct Link {
    std::shared_ptr<Stream<wire::PeerMessage>> stream;
    std::string name;         // For the log.
    std::string incarnation;  // That was dialled; empty for a stream that was accepted.
    Clock::time_point hello_deadline;
    State state = State::kAwaitingHello;
  };

  StreamCallbacks<wire::PeerMessage> CallbacksFor(PeerId peer);
  void OnMessage(PeerId peer, const wire::PeerMessage& message);
  void OnClosed(PeerId peer, const absl::Status& status);

  // These need the lock.
  PeerId AddLink(Link link);
  absl::Status Greet(PeerId peer, Link& link, const wire::PeerMessage& message);
  void Drop(PeerId peer, Link& link, const absl::Status& status);

  Engine& engine_;
  const TlsFiles cluster_tls_;
  wire::PeerMessage hello_;

  mutable std::mutex mutex_;
  std::condition_variable link_ended_;
  uint64_t last_peer_ = 0;
  std::map<PeerId, Link> links_;
  // By incarnation, so that a worker that restarts at the same address inherits neither a link nor a
  // back-off.
  std::map<std::string, PeerId> dialled_;
  std::map<std::string, Clock::time_point> retry_at_;
};

}  // namespace baton
