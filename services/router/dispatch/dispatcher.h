// Places requests on workers, and moves them when a worker is lost.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/ids.h"
#include "engine/core/cache_events.h"
#include "engine/core/request.h"
#include "services/router/dispatch/placement.h"
#include "services/router/dispatch/prefix_index.h"
#include "services/router/dispatch/worker_table.h"

namespace baton::router {

struct DispatcherOptions {
  std::vector<std::string> model_names;  // The spellings of --model that mean this router's model.
  Disaggregation disaggregation = Disaggregation::kAuto;
  // Under kAuto, this many uncached tokens stall a decode worker for less time than a hand-off takes.
  int max_local_prompt_tokens = 32;
  int max_queued_requests = 1024;
  // Bounded, so that a request that kills its worker cannot kill them all. New tokens do not renew the bound,
  // since such a request may make some on every worker. Leaving a draining worker does not count.
  int max_migrations = 3;
  absl::Duration worker_timeout = absl::Seconds(4);
  ModelMetadata model_metadata;
  PlacementOptions placement;
  bool log_other_models = true;  // Whether a worker that serves one is worth a warning.
  // Whether a worker that joins is told to load the adapters that the others were given at run time.
  bool spread_adapters = false;
};

// Where a request runs, by address.
struct Placement {
  std::string decode_worker;
  std::string prefill_worker;  // Empty if the decode worker was told to compute the prompt.
  int migrations = 0;
};

// What the dispatcher wants done. A worker must get its submits before its cancels.
struct Effects {
  struct Submit {
    WorkerId worker{};
    RequestId id{};
    Request request;
    std::string prefill_address;
    std::string prefill_incarnation;
  };
  struct Cancel {
    WorkerId worker{};
    RequestId id{};
    std::optional<int> choice_index;
  };
  // For the request's owner. However often the request moves, its outputs read as if one worker had sent
  // them: one prompt report, and no token twice.
  struct Delivery {
    RequestOutput output;
    std::optional<Placement> placement;  // With the first output of each worker.
  };

  std::vector<Submit> submits;
  std::vector<Cancel> cancels;
  std::vector<WorkerId> disconnects;  // Streams to close and dial again.
  std::vector<WorkerId> watches;      // Workers to ask for their whole cache, and then its changes.
  std::vector<Delivery> deliveries;
};

// Has no threads, I/O or clock: events and `now` go in, and TakeEffects gives what follows from them.
class Dispatcher {
 public:
  explicit Dispatcher(DispatcherOptions options);

  // A stream's first message, each of its messages, and its end. Those of a lost worker are ignored.
  void AddWorker(WorkerId id, std::string address, WorkerIdentity identity, absl::Time now);
  void OnWorkerMessage(WorkerId id, WorkerLoad load, std::vector<RequestOutput> outputs, absl::Time now);
  // Numbered as in cluster.proto. Before the outputs that came with them.
  void OnCacheEvents(WorkerId id, uint64_t sequence, const CacheEvents& events);
  void OnAdapters(WorkerId id, std::vector<AdapterInfo> all) { workers_.SetAdapters(id, std::move(all)); }
  void RemoveWorker(WorkerId id, std::string_view reason, absl::Time now);
  // Gives up on silent workers. To be called several times a second.
  void Tick(absl::Time now);

  // Whether `count` more requests may be submitted now: Unavailable with no decode worker, and
  // ResourceExhausted if too many would wait.
  absl::Status Admit(int count) const;
  // `request` is valid and `id` is new. Unless cancelled, the request ends with one delivery that is
  // `finished`, which comes with the last choice's finish reason or with an error.
  // `keys` saves hashing the prompt here, if it was done with hashed_block_size().
  void Submit(RequestId id, Request request, PromptKeys keys = {});
  // Ends a request, or one choice, with no further output. Cancelling the last choice cancels the request.
  // Each does nothing to what has already ended.
  void Cancel(RequestId id);
  void CancelChoice(RequestId id, int choice_index);

  Effects TakeEffects();

  const DispatcherOptions& options() const { return options_; }
  const WorkerTable& workers() const { return workers_; }
  // A request waits until its first token, and runs from then on.
  int waiting_requests() const { return waiting_; }
  int running_requests() const { return static_cast<int>(flights_.size()) - waiting_; }
  // The names of the adapters that waiting requests, or running ones, have.
  std::set<std::string> AdaptersOfRequests(bool waiting) const;
  int64_t migrations() const { return migrations_; }
  int64_t indexed_blocks() const { return index_.size(); }
  // 0 if prompts need no hashing.
  int hashed_block_size() const { return IsCacheAware() ? workers_.block_size() : 0; }

 private:
  // What a request holds of one worker, in this router's books.
  struct Booking {
    WorkerId worker{};
    int slot = 0;
    int tokens = 0;          // Of the prompt, that the worker is expected to compute.
    int claimed_blocks = 0;  // In the index.
  };
  struct Flight {
    // Always what another worker would need: the unfinished choices, with all that they have generated.
    Request request;
    PromptKeys keys;
    std::vector<WorkerId> tried;  // The last has the request now.
    Booking decode;
    std::optional<Booking> prefill;        // Until it has computed the prompt.
    std::optional<Placement> unannounced;  // Until the decode worker's first output.
    int suspect_moves = 0;                 // Those that count against `max_migrations`.
    bool waiting = true;
  };

  bool IsCacheAware() const { return options_.placement.policy == RoutingPolicy::kCacheAware; }
  bool Place(RequestId id, Flight& flight);
  Placer::Pick PickPrefill(const Placer& placer, const Placer::Pick& decode) const;
  Booking Book(const Flight& flight, const Placer::Pick& pick, bool computes_prompt);
  void ReleaseTokens(Booking& booking);
  void Unbook(const Flight& flight, Booking& booking);
  void OnOutput(WorkerId worker, RequestOutput output);
  void RecordChoices(Flight& flight, std::vector<ChoiceOutput>& choices);
  bool DropChoice(Flight& flight, int choice_index);
  void Migrate(RequestId id, std::string_view reason, bool was_draining);
  void Fail(RequestId id, absl::Status error);
  void ReleasePromptWork(Flight& flight);
  void ReleaseWork(Flight& flight);
  void Forget(RequestId id);

  DispatcherOptions options_;
  WorkerTable workers_;
  PrefixIndex index_;
  absl::flat_hash_map<RequestId, Flight> flights_;
  int waiting_ = 0;
  int64_t migrations_ = 0;
  absl::Time last_tick_ = absl::InfiniteFuture();
  Effects effects_;
};

// The error for a request that finds no ready decode worker.
absl::Status NoDecodeWorkerError();
// Likewise where none has its adapter.
absl::Status NoAdapterError();

}  // namespace baton::router
