// Decides which positions of which sequences each step computes, and who holds blocks meanwhile.
// It has no threads, I/O or clock: calls in, step plans and news out.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/core/adapters.h"
#include "engine/core/handoff_messages.h"
#include "engine/core/instant.h"
#include "engine/core/kv_cache.h"
#include "engine/core/request.h"
#include "engine/core/sequence.h"
#include "engine/core/speculator.h"
#include "engine/core/step_builder.h"
#include "engine/core/worker_stats.h"

namespace baton {

// A prompt to send to a prefill worker, with the blocks that this worker lacks of it.
struct RemotePrompt {
  HandoffId id{};
  PeerId peer{};
  Request request;
  std::vector<PlacedBlock> destinations;
  CopyBatch ready_after = 0;  // Nothing may be written to them before.
};

// Progress on a prompt that is computed for a peer. With `done` or an error, the scheduler has finished with
// the request.
struct PrefillProgress {
  RequestId id{};
  std::vector<PlacedBlock> blocks;  // Newly final.
  std::optional<handoff::Done> done;
  absl::Status error;
};

class Scheduler {
 public:
  struct Options {
    // max_spans also bounds the sequences that hold blocks. max_samples is at least kMaxChoices, and
    // max_edits at least the size of the vocabulary.
    StepLimits limits;
    int max_steps_in_flight = 2;  // 1 or 2.
    KvCache::Options cache;
    AdapterFinder find_adapter;       // Null if there are none.
    Speculator::Options speculation;  // Not with unpaged state, which a wrong draft would spoil.
  };

  // What has happened since the last TakeNews.
  struct News {
    std::vector<RequestOutput> outputs;  // At most one per request.
    std::vector<RemotePrompt> remote_prompts;
    std::vector<HandoffId> abandoned_handoffs;
    std::vector<PrefillProgress> prefill_progress;
    std::vector<GrammarOrder> grammar_orders;
  };

  // The layout holds a sequence of limits.max_positions.
  Scheduler(KvLayout layout, const Options& options);

  // The request is valid, and its id is new. It ends as Unavailable if its adapter is not here.
  void Add(RequestId id, Request request, Route route, Instant now);
  void Cancel(RequestId id);
  void CancelChoice(RequestId id, int choice);
  // The answer to a GrammarOrder. Ignored if the request has ended.
  void OnGrammar(RequestId id, absl::StatusOr<TokenFilterFactory> new_filter);

  // Admits what fits, and plans a step if there is work and room for one in flight.
  std::optional<StepPlan> Schedule(Instant now);
  // The result of the oldest step in flight.
  void Commit(StepResult result);

  // The host tier's copies since the last call. Call it after Schedule.
  std::vector<HostCopies> TakeHostCopies();
  // The oldest unfinished batch has finished. Returns its number.
  CopyBatch OnHostCopiesDone();

  // A remote prompt's first tokens, for the choices that its request named; then either its KV or a failure,
  // after which it is computed here. Each is ignored once the hand-off has been abandoned.
  void OnRemoteTokens(HandoffId id, std::span<const Choice> choices, handoff::Done done);
  void OnRemoteKv(HandoffId id, TransferReport transfer);
  void OnRemoteFailure(HandoffId id);

  News TakeNews();
  CacheEvents TakeCacheEvents() { return cache_.TakeEvents(); }
  WorkerStats Stats() const;
  const KvCache& cache() const { return cache_; }

 private:
  using Queue = std::map<Rank, SequencePtr>;

  // scheduler.cc: the life of a request.
  std::vector<SequencePtr> SequencesOf(const Job& job) const;
  void Enqueue(const SequencePtr& sequence);
  void Requeue(const SequencePtr& sequence);
  void End(const SequencePtr& sequence);
  std::vector<SequencePtr> Split(const SequencePtr& sequence);
  void Advance(Sequence& sequence, int computed);
  void Announce(const SequencePtr& sequence, int computed);
  void CommitRuns(StepResult& result);
  void CommitRun(const LaunchedStep::Run& run, std::span<SampledToken>& samples);
  void Extend(const SequencePtr& sequence, SampledToken token);
  void FailAtDeadEnd(Job& job);
  bool Emit(Job& job, int choice, int generated, SampledToken token);
  void FinishChoice(Job& job);
  void Fail(Job& job, absl::Status error);
  RequestOutput& OutputOf(Job& job);
  SequencePtr TakeRemote(HandoffId id);

  // scheduler_admission.cc: who gets blocks and rows.
  bool GrowRunning();
  StepPlan Launch(StepBuilder step);
  void Offer(const SequencePtr& sequence, StepBuilder& step) const;
  void AdmitBefore(std::optional<Rank> rank, StepBuilder& step, Instant now);
  bool Admit(const SequencePtr& sequence, bool step_has_room, Instant now);
  void SendAway(const SequencePtr& sequence);
  int FreeSeats() const;
  bool RemotePromptsHaveRoom() const;
  bool HostCopiesAreBehind() const;

  // scheduler_drafts.cc: speculation.
  int streams() const { return static_cast<int>(running_.size() - remote_.size()); }
  bool MustAwaitTokens() const;
  bool IsStraggler(const Sequence& sequence) const;
  bool AddGuesses(StepBuilder& step);
  void CommitGuesses(std::span<const SampledToken> draws);
  bool GrowForDrafts(Sequence& sequence, int positions);
  void AddDrafts(StepBuilder& step);
  void CommitDrafts(const LaunchedStep::Run& run, std::span<SampledToken> draws,
                    std::span<const int32_t> dead_ends);
  void RollBackNextStep();

  Options options_;
  Speculator speculator_;
  KvCache cache_;  // Before everything that holds a lease.

  absl::flat_hash_map<RequestId, std::shared_ptr<Job>> jobs_;
  Queue waiting_;                            // These hold no block.
  Queue running_;                            // These do.
  std::map<HandoffId, SequencePtr> remote_;  // The running sequences that wait on a peer.
  std::deque<LaunchedStep> in_flight_;
  int guessing_steps_ = 0;  // Since the target's last step.
  bool waited_ = false;     // The next step has been held back for the tokens of the last.

  News news_;
  absl::flat_hash_map<RequestId, size_t> output_index_;
  WorkerStats counters_;
  uint64_t arrivals_ = 0;
  uint64_t handoffs_ = 0;
};

}  // namespace baton
