// A worker's Attach streams, one per router, and which of them each request belongs to.
#pragma once

#include <grpcpp/grpcpp.h>

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "base/ids.h"
#include "engine/api/engine.h"
#include "engine/core/request.h"
#include "services/common/stream.h"
#include "services/common/wire.h"
#include "services/worker/cache_feed.h"
#include "services/worker/peer_links.h"

namespace baton {

// Thread-safe. Routers number their requests independently, so each gets a new id for the engine.
class RouterLinks {
 public:
  // `read_load` is called under this object's lock, so that no router sees an older load after a newer one.
  // Without `has_prefix_cache`, routers that watch the cache hear nothing.
  RouterLinks(Engine& engine, PeerLinks& peers, wire::Identity self, std::function<wire::Load()> read_load,
              bool has_prefix_cache = true);

  grpc::ServerBidiReactor<wire::RouterMessage, wire::WorkerMessage>* Accept(
      grpc::CallbackServerContext* context);

  // Sends each router its share of one step's outputs, as one message.
  void Publish(const std::vector<RequestOutput>& outputs);
  // A router that has requests here gets these with its next outputs, and any other at once.
  void Publish(const CacheEvents& events);
  void SendHeartbeats();

  bool HasRequests() const;
  // Ends every stream, and cancels every request.
  void CloseAll(const absl::Status& status);

 private:
  struct Link {
    std::shared_ptr<Stream<wire::WorkerMessage>> stream;
    absl::flat_hash_map<uint64_t, RequestId> requests;  // By the router's id.
    wire::WorkerMessage draft;                          // The next message.
    std::optional<CacheFeed> cache_feed;                // Set while it watches the cache.
    bool closing = false;
  };

  struct Owner {
    Link* link;
    uint64_t id;
  };

  void OnMessage(Link& link, const wire::RouterMessage& message);
  void OnAdapterUpdated(const Stream<wire::WorkerMessage>* asker, uint64_t id, const absl::Status& status,
                        wire::Adapters adapters);

  // These need the lock.
  void Submit(Link& link, const wire::RouterMessage::Submit& submit);
  void Cancel(Link& link, const wire::RouterMessage::Cancel& cancel);
  void Watch(Link& link);
  void UpdateAdapter(const Link& link, const wire::AdapterOrder& order);
  void SendDraft(Link& link);
  void Close(Link& link, const absl::Status& status);

  Engine& engine_;
  PeerLinks& peers_;
  const wire::Identity self_;
  const std::function<wire::Load()> read_load_;
  const bool has_prefix_cache_;

  mutable std::mutex mutex_;
  std::list<Link> links_;
  absl::flat_hash_map<RequestId, Owner> owners_;
  uint64_t last_request_ = 0;
  wire::Adapters adapters_;
  absl::flat_hash_set<BlockKey> cached_;  // A copy of the engine's, for routers that begin to watch.
};

}  // namespace baton
