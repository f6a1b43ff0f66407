// The scheduler's policy: who gets blocks, who gives them up, and who gets a step's rows.
#include <algorithm>
#include <iterator>
#include <utility>

#include "engine/core/scheduler.h"

namespace baton {

std::optional<StepPlan> Scheduler::Schedule(Instant now) {
  const bool has_room = std::ssize(in_flight_) < options_.max_steps_in_flight;
  const bool can_launch = has_room && !MustAwaitTokens();
  waited_ = waited_ || has_room != can_launch;
  if (can_launch && !GrowRunning()) return std::nullopt;
  // With no room for a step, prompts that go to a peer are still admitted.
  StepBuilder step(can_launch ? options_.limits : StepLimits{});
  if (can_launch && AddGuesses(step)) return Launch(std::move(step));

  // Streams come first, so that no prompt stalls them. Prompts and replays share the rest by rank.
  std::vector<SequencePtr> behind;
  for (const auto& [rank, sequence] : running_) {
    if (sequence->is_decoding()) {
      if (!IsStraggler(*sequence)) Offer(sequence, step);
    } else if (sequence->unscheduled() > 0) {
      behind.push_back(sequence);
    }
  }
  for (const SequencePtr& sequence : behind) {
    AdmitBefore(sequence->rank, step, now);
    Offer(sequence, step);
  }
  AdmitBefore(std::nullopt, step, now);
  if (step.runs().empty()) {
    waited_ = waited_ && !can_launch;
    return std::nullopt;
  }
  AddDrafts(step);
  return Launch(std::move(step));
}

StepPlan Scheduler::Launch(StepBuilder step) {
  // The copies of this step's own forks belong to the next step, so the others are taken first.
  for (const auto& [rank, sequence] : running_) step.TakeCopies(*sequence->blocks);
  for (LaunchedStep::Run& run : step.runs()) {
    const bool forks =
        !run.drawers.empty() && run.sequence->branches.size() + run.sequence->blocks->spares.size() > 1;
    if (forks && !run.sequence->job->route.for_peer) run.drawers = Split(run.sequence);
  }
  auto [plan, launched] = std::move(step).Build();
  launched.waited = std::exchange(waited_, false);
  in_flight_.push_back(std::move(launched));
  return std::move(plan);
}

// Gives every running sequence a block for its next position, preempting from the last in rank. Returns false
// if that must wait for the step in flight: only when none is do a victim's blocks come free at once, with
// all its tokens on the host.
bool Scheduler::GrowRunning() {
  const auto can_be_preempted = [](const Queue::value_type& entry) {
    return !entry.second->handoff && !entry.second->job->route.for_peer;
  };
  for (auto entry = running_.begin(); entry != running_.end();) {
    const SequencePtr sequence = entry->second;
    if (cache_.Grow(*sequence->blocks, sequence->known_positions())) {
      ++entry;
      continue;
    }
    if (!in_flight_.empty()) return false;
    const SequencePtr victim = std::find_if(running_.rbegin(), running_.rend(), can_be_preempted)->second;
    if (victim == sequence) ++entry;
    Requeue(victim);
    ++counters_.preemptions;
    ++victim->job->unreported_preemptions;
  }
  return true;
}

// No step waits for a host copy: the sequence that needs one sits the step out.
void Scheduler::Offer(const SequencePtr& sequence, StepBuilder& step) const {
  if (cache_.IsReady(*sequence->blocks)) {
    step.Take(sequence);
  } else {
    step.SetAside(*sequence);
  }
}

// Admits in order of rank and stops at the first that does not fit, so a long prompt is never starved.
void Scheduler::AdmitBefore(std::optional<Rank> rank, StepBuilder& step, Instant now) {
  while (!waiting_.empty() && (!rank || waiting_.begin()->first < *rank)) {
    const SequencePtr sequence = waiting_.begin()->second;
    if (!Admit(sequence, step.has_room(), now)) return;
    Offer(sequence, step);
  }
}

bool Scheduler::Admit(const SequencePtr& sequence, bool step_has_room, Instant now) {
  Job& job = *sequence->job;
  if (sequence->draws_in_flight > 0 || !(step_has_room || job.route.prefill_peer)) return false;

  // Every known position is reserved now, with one more for each sample, so a prompt never stalls half done.
  const int positions = std::min(sequence->known_tokens() + 1, job.max_positions());
  const int siblings = positions > job.prompt_length() ? static_cast<int>(sequence->branches.size()) - 1 : 0;
  const int forks = std::min({siblings, options_.limits.max_spans - 1, cache_.MaxForks(positions)});
  if (FreeSeats() < 1 + forks || HostCopiesAreBehind()) return false;

  // Positions whose logits are needed must be computed, even if their KV is cached.
  const int first_needed = job.wants_prompt_logprobs() && !job.route.prefill_peer
                               ? static_cast<int>(job.report.logprobs.size())
                               : sequence->known_tokens() - 1;
  cache_.Hash(sequence->tokens, job.prompt_length(), job.request.cache_salt, sequence->hashes,
              job.request.adapter);
  const int cached = cache_.CachedTokens(sequence->hashes, first_needed);
  const bool remote = job.route.prefill_peer && cached < job.prompt_length();
  if (remote ? !RemotePromptsHaveRoom() : !step_has_room) return false;

  const int cached_in_pool = cache_.host_tier() == nullptr || remote
                                 ? cached
                                 : cache_.CachedTokens(sequence->hashes, cached, KvCache::Tiers::kPool);
  const int first_position = remote ? job.prompt_length() : cached;
  sequence->blocks = cache_.Reserve(
      sequence->hashes, {first_position, std::min(first_position, first_needed), positions, forks});
  if (!sequence->blocks) return false;
  sequence->scheduled = first_position;
  running_.insert(waiting_.extract(sequence->rank));

  if (!std::exchange(job.admitted, true)) job.report.queue_seconds = SecondsBetween(job.arrived, now);
  if (remote) {
    SendAway(sequence);
    return true;
  }
  if (!std::exchange(job.prompt_started, true)) {
    job.report.cached_tokens = cached;
    job.report.restored_tokens = cached - cached_in_pool;
  }
  if (job.route.for_peer && cache_.IsReady(*sequence->blocks)) Announce(sequence, cached);
  return true;
}

void Scheduler::SendAway(const SequencePtr& sequence) {
  const Job& job = *sequence->job;
  const HandoffId id{++handoffs_};
  sequence->handoff = id;
  remote_.emplace(id, sequence);

  Request request = job.request;
  request.choices.clear();
  if (sequence->generated_tokens() == 0) {
    for (const Sequence::Branch& branch : sequence->branches) request.choices.push_back({branch.choice});
  }
  if (!job.wants_prompt_logprobs()) request.sampling.prompt_logprobs.reset();
  const int end = job.prompt_length();
  std::vector<PlacedBlock> lacking = cache_.BlocksBetween(*sequence->blocks, 0, end, end);
  std::erase_if(lacking, [](const PlacedBlock& block) { return block.lease.is_published(); });
  news_.remote_prompts.push_back(
      {id, *job.route.prefill_peer, std::move(request), std::move(lacking), sequence->blocks->ready_after});
}

int Scheduler::FreeSeats() const {
  size_t taken = 0;
  for (const auto& [rank, sequence] : running_) taken += 1 + sequence->blocks->spares.size();
  return options_.limits.max_spans - static_cast<int>(taken);
}

// A cancelled request leaves its copies behind, so without this their queue would have no bound.
bool Scheduler::HostCopiesAreBehind() const {
  constexpr CopyBatch kMaxUnfinishedBatches = 64;
  const HostTier* const host = cache_.host_tier();
  return host != nullptr && host->started_batches() - host->finished_batches() >= kMaxUnfinishedBatches;
}

// Blocks that wait on a peer cannot be preempted, so they are kept to about half of the pool.
bool Scheduler::RemotePromptsHaveRoom() const {
  const std::vector<CacheGroup>& groups = cache_.layout().groups;
  for (const CacheGroup& group : groups) {
    int64_t waiting = 0;
    for (const auto& [id, sequence] : remote_) {
      waiting += group.BlocksFor(sequence->scheduled) - group.FirstBlockNeededAt(sequence->scheduled);
    }
    if (2 * waiting >= group.num_blocks) return false;
  }
  return true;
}

}  // namespace baton
