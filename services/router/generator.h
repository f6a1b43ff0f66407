// The way in to generation, for HTTP and gRPC alike.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/sha256.h"
#include "services/router/fleet.h"
#include "services/router/generation/generation_request.h"
#include "services/router/generation/router_metrics.h"
#include "services/router/generation/served_model.h"
#include "services/router/generation/sink.h"
#include "services/router/threads.h"

namespace baton::router {

// The client's X-Request-Id if it is short and printable, and otherwise a random one.
std::string ChooseRequestId(std::optional<std::string_view> given);

// Thread-safe. A request is authorized and offloaded on an I/O thread, parsed and started on one of this
// class's threads, and answered from the fleet's.
class Generator {
 public:
  // The references must outlive this.
  Generator(const ServedModel& model, Fleet& fleet, RouterMetrics& metrics,
            const std::optional<std::string>& api_key, int max_backlog);

  // `authorization` is the header's value.
  absl::Status Authorize(std::optional<std::string_view> authorization) const;
  // Queues a new request's slow work, unless the router is closed or has too much of it.
  absl::Status Offload(TaskQueue::Task task);
  // Queues the slow work that ends a request.
  void OffloadReply(TaskQueue::Task task) { pool_.Post(std::move(task)); }

  // Slow: call it from an offloaded task. Unless this fails, the sink gets the outcome.
  absl::StatusOr<GenerationId> Start(const GenerationRequest& request, std::shared_ptr<GenerationSink> sink,
                                     absl::Time arrival);
  void Cancel(GenerationId id) { fleet_.Cancel(id); }
  // For a request that failed before or in Start. The others count themselves.
  void CountRefusal(const absl::Status& error) { metrics_.CountRequest(error.code()); }

  // Whether load balancers should send requests here, and if not, why.
  absl::Status Health() const;

  // The steps of a drain: turn unhealthy, refuse new requests, wait for the rest and fail those that outlast
  // `deadline`.
  void BeginDrain() { draining_ = true; }
  void FinishDrain(absl::Time deadline);
  void Stop() { pool_.Stop(); }

  const ServedModel& model() const { return model_; }

 private:
  const ServedModel& model_;
  Fleet& fleet_;
  RouterMetrics& metrics_;
  std::optional<Sha256::Digest> key_digest_;
  size_t max_backlog_;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> closed_ = false;
  TaskQueue pool_;
};

}  // namespace baton::router
