// Keeps one Attach stream open to each address that --workers stands for.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "engine/core/request.h"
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

// Thread-safe. No method blocks, apart from Stop.
class WorkerLinks {
 public:
  // Called on gRPC's threads, in order for any one worker. Must not block.
  class Listener {
   public:
    virtual void OnAttached(WorkerId id, std::string address, WorkerIdentity identity) = 0;
    virtual void OnMessage(WorkerId id, WorkerLoad load, std::vector<RequestOutput> outputs) = 0;
    virtual void OnDetached(WorkerId id, const absl::Status& status) = 0;

   protected:
    ~Listener() = default;
  };

  static std::unique_ptr<WorkerLinks> Create(std::vector<WorkerAddress> targets, Listener* listener);
  virtual ~WorkerLinks() = default;

  virtual void Start() = 0;
  // Closes every stream. The listener is not called after this returns.
  virtual void Stop() = 0;

  // Sends each worker its share in as few messages as can hold it. What is meant for a closed stream is
  // dropped.
  virtual void Send(std::span<const Effects::Submit> submits, std::span<const Effects::Cancel> cancels) = 0;
  // The address is then dialled again.
  virtual void Disconnect(WorkerId id) = 0;

  virtual std::vector<UnreachedWorker> Unreached() const = 0;
};

}  // namespace baton::router
