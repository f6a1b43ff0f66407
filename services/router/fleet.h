// Runs the dispatcher, and every generation under way, on one thread.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/ids.h"
#include "engine/core/request.h"
#include "services/router/dispatch/adapter_updates.h"
#include "services/router/dispatch/dispatcher.h"
#include "services/router/generation/generation.h"
#include "services/router/threads.h"
#include "services/router/worker_address.h"
#include "services/router/worker_links.h"

namespace baton::router {

// The RequestId of a generation's first prompt. Its other prompts have the ids that follow.
enum class GenerationId : uint64_t {};

// Every public method is thread-safe and, but for Start and Stop, returns at once. Calls take effect in
// order.
class Fleet final : private WorkerLinks::Listener {
 public:
  Fleet(DispatcherOptions options, std::vector<WorkerAddress> workers, TlsFiles cluster_tls = {});
  ~Fleet() { Stop(); }

  // Hashes the prompts on the caller's thread. A refusal reaches the generation's sink like any other error.
  GenerationId Start(std::shared_ptr<Generation> generation);
  // Does nothing if the generation has ended.
  void Cancel(GenerationId id);
  // Ends every generation under way with `error`.
  void FailAll(absl::Status error);
  // Calls `done` on the fleet's thread, once Adapters() shows the result.
  void UpdateAdapter(AdapterOrder order, AdapterUpdates::Done done);
  // Runs `read` on the fleet's thread.
  void Inspect(absl::AnyInvocable<void(const Dispatcher&)> read);

  // Of the ready decode workers. Unset if there is none.
  std::optional<RequestLimits> Limits() const;
  // Never null.
  std::shared_ptr<const AdaptersByName> Adapters() const;
  std::vector<UnreachedWorker> Unreached() const { return links_->Unreached(); }
  int64_t unfinished_generations() const { return unfinished_generations_; }
  // An error if the fleet's thread has stopped getting through its work.
  absl::Status Liveness() const;

  void Stop();

 private:
  struct Owner {
    std::shared_ptr<Generation> generation;
    int prompt_index = 0;
  };

  void OnAttached(WorkerId id, std::string address, WorkerIdentity identity) override;
  void OnMessage(WorkerId id, WorkerNews news) override;
  void OnDetached(WorkerId id, const absl::Status& status) override;

  // Runs `event` on the fleet's thread, and then carries out its effects.
  void Post(TaskQueue::Task event);
  void CarryOutEffects();
  void Admit(GenerationId id, const std::shared_ptr<Generation>& generation, std::vector<PromptKeys> keys);
  void Deliver(Effects::Delivery delivery, absl::Time now);
  void Retire(RequestId id);
  void Tick(absl::Time now);
  void LogWorkerChanges();
  void Publish();

  // The fleet's thread only.
  Dispatcher dispatcher_;
  AdapterUpdates adapter_updates_{dispatcher_.workers()};
  absl::flat_hash_map<RequestId, Owner> owners_;
  absl::flat_hash_map<WorkerId, WorkerState> logged_states_;
  bool effects_scheduled_ = false;

  std::atomic<uint64_t> next_id_ = 1;
  std::atomic<int64_t> unfinished_generations_ = 0;
  std::atomic<int> hashed_block_size_ = 0;
  mutable std::mutex published_mutex_;
  std::optional<RequestLimits> published_limits_;
  std::shared_ptr<const AdaptersByName> published_adapters_ = std::make_shared<AdaptersByName>();
  absl::Time published_at_ = MonotonicNow();

  TaskQueue loop_{1};
  std::unique_ptr<WorkerLinks> links_;
  std::jthread ticker_;
};

}  // namespace baton::router
