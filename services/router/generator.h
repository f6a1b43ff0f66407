// The way in to generation, for HTTP and gRPC alike.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/sha256.h"
#include "services/router/fleet.h"
#include "services/router/generation/generation_request.h"
#include "services/router/generation/sink.h"
#include "services/router/model_catalog.h"
#include "services/router/telemetry/request_record.h"
#include "services/router/telemetry/request_reporter.h"
#include "services/router/threads.h"

namespace baton::router {

// The client's X-Request-Id if it is short and printable, and otherwise a random one.
std::string ChooseRequestId(std::optional<std::string_view> given);

// A generation under way.
struct GenerationHandle {
  // Does nothing if it has ended.
  void Cancel() const { fleet->Cancel(id); }

  Fleet* fleet;
  GenerationId id;
};

// Thread-safe. A request is authorized and offloaded on an I/O thread, parsed and started on one of this
// class's threads, and answered from that of its model's fleet.
class Generator {
 public:
  // The references must outlive this.
  Generator(ModelCatalog& models, RequestReporter& reporter, std::span<const std::string> api_keys,
            int max_backlog);

  // The record of a generation request that has just arrived, with its trace headers. It must reach either a
  // Start that succeeds or Refuse.
  RequestRecord Open(std::string id, std::string_view route, std::optional<std::string_view> traceparent,
                     std::optional<std::string_view> tracestate) const;

  // `authorization` is the header's value.
  absl::Status Authorize(std::optional<std::string_view> authorization) const;
  // Queues a new request's slow work, unless the router is closed or has too much of it.
  absl::Status Offload(TaskQueue::Task task);
  // Queues the slow work that ends a request.
  void OffloadReply(TaskQueue::Task task) { pool_.Post(std::move(task)); }

  // Slow: call it from an offloaded task. Unless this fails, it takes `record`, and the sink that it makes
  // gets the outcome.
  absl::StatusOr<GenerationHandle> Start(
      const GenerationRequest& request, RequestRecord& record,
      absl::FunctionRef<std::shared_ptr<GenerationSink>(const ServedModel&)> make_sink);
  // Counts and reports a request that failed before or in Start.
  void Refuse(RequestRecord record, const absl::Status& error);

  // Whether load balancers should send requests here, and if not, why. One model that can be served will do.
  absl::Status Health() const;

  // The steps of a drain: turn unhealthy, refuse new requests, wait for the rest and fail those that outlast
  // `deadline`.
  void BeginDrain() { draining_ = true; }
  void FinishDrain(absl::Time deadline);
  void Stop() { pool_.Stop(); }

 private:
  void Report(RequestRecord record, Outcome outcome);
  int64_t UnfinishedGenerations() const;

  ModelCatalog& models_;
  RequestReporter& reporter_;
  std::vector<Sha256::Digest> key_digests_;
  size_t max_backlog_;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> closed_ = false;
  TaskQueue pool_;
};

}  // namespace baton::router
