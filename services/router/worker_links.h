// Keeps one Attach stream open to each address that --workers stands for.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "engine/core/cache_events.h"
#include "engine/core/request.h"
#include "services/common/tls_files.h"
#include "services/router/dispatch/adapter_updates.h"
#include "services/router/dispatch/dispatcher.h"
#include "services/router/dispatch/worker_table.h"
#include "services/router/worker_address.h"

namespace baton::router {

// An entry of --workers at which no worker is attached.
struct UnreachedWorker {
  std::string address;
  std::string reason;
  std::vector<std::string> resolved;
};

// What a worker says after it has introduced itself.
struct WorkerNews {
  WorkerLoad load;
  std::vector<RequestOutput> outputs;
  std::optional<uint64_t> cache_sequence;  // Unset if there are no events.
  CacheEvents cache_events;
  std::optional<std::vector<AdapterInfo>> adapters;  // Unset if they are as before.
  std::vector<std::pair<uint64_t, absl::Status>> adapter_results;
};

// Thread-safe. No method blocks, apart from Stop.
class WorkerLinks {
 public:
  // Called on gRPC's threads, in order for any one worker. Must not block.
  class Listener {
   public:
    virtual void OnAttached(WorkerId id, std::string address, WorkerIdentity identity) = 0;
    virtual void OnMessage(WorkerId id, WorkerNews news) = 0;
    virtual void OnDetached(WorkerId id, const absl::Status& status) = 0;

   protected:
    ~Listener() = default;
  };

  static std::unique_ptr<WorkerLinks> Create(std::vector<WorkerAddress> targets, Listener* listener,
                                             TlsFiles tls = {});
  virtual ~WorkerLinks() = default;

  virtual void Start() = 0;
  // Closes every stream. The listener is not called after this returns.
  virtual void Stop() = 0;

  // Sends each worker its share in as few messages as can hold it. What is meant for a closed stream is
  // dropped.
  virtual void Send(std::span<const Effects::Submit> submits, std::span<const Effects::Cancel> cancels) = 0;
  virtual void Send(const AdapterUpdates::Send& send) = 0;
  // Asks for the worker's whole cache, and then its changes.
  virtual void Watch(WorkerId id) = 0;
  // The address is then dialled again.
  virtual void Disconnect(WorkerId id) = 0;

  virtual std::vector<UnreachedWorker> Unreached() const = 0;
};

}  // namespace baton::router
