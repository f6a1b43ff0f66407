// The life of a request: its sequences, their tokens, and its end.
#include "engine/core/scheduler.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "absl/log/check.h"

namespace baton {
namespace {

SequencePtr NewSequence(const std::shared_ptr<Job>& job, std::vector<Sequence::Branch> branches) {
  Rank rank = job->rank;
  if (!branches.empty()) rank.choice = branches.front().choice;
  return std::make_shared<Sequence>(
      Sequence{.job = job,
               .rank = rank,
               .branches = std::move(branches),
               .tokens = job->request.prompt,
               .edits = LogitEdits(job->request.sampling, job->request.prompt)});
}

std::optional<FinishReason> FinishReasonFor(const SamplingParams& params, int generated, TokenId token) {
  if (std::ranges::count(params.stop_token_ids, token) > 0) return FinishReason::kStop;
  if (generated >= params.max_tokens) return FinishReason::kLength;
  return std::nullopt;
}

}  // namespace

Scheduler::Scheduler(KvLayout layout, const Options& options)
    : options_(options),
      speculator_(options.speculation, std::min(options.limits.max_rows, options.limits.max_samples)),
      cache_(std::move(layout), options.cache) {
  CHECK_GE(cache_.MaxForks(options.limits.max_positions), 0);
  CHECK_GE(options.limits.max_samples, kMaxChoices);
  CHECK(!options.speculation.is_on() ||
        std::ranges::count(cache_.layout().groups, CacheGroup::Kind::kState, &CacheGroup::kind) == 0);
}

void Scheduler::Add(RequestId id, Request request, Route route, Instant now) {
  const auto job = std::make_shared<Job>(Job{.id = id, .request = std::move(request), .route = route});
  job->rank = {.priority = job->request.priority, .arrival = arrivals_++};
  job->arrived = now;
  job->unfinished_choices = static_cast<int>(job->request.choices.size());
  CHECK(jobs_.try_emplace(id, job).second);
  if (!job->request.adapter.empty()) {
    if (options_.find_adapter) job->adapter = options_.find_adapter(job->request.adapter);
    if (job->adapter == nullptr)
      return Fail(*job, absl::UnavailableError("it does not have the LoRA adapter"));
  }
  if (job->request.constraint != nullptr) {
    news_.grammar_orders.push_back({id, job->request.constraint, job->request.sampling.stop_token_ids});
  }

  std::vector<Sequence::Branch> fresh;
  for (const Choice& choice : job->request.choices) {
    if (choice.generated.empty()) {
      fresh.push_back({choice.index});
      continue;
    }
    const SequencePtr resumed = NewSequence(job, {{choice.index}});
    for (const TokenId token : choice.generated) resumed->Append(token);
    Enqueue(resumed);
    job->reported = true;  // By the worker that drew those tokens.
  }
  if (!fresh.empty() || route.for_peer) Enqueue(NewSequence(job, std::move(fresh)));
}

void Scheduler::Cancel(RequestId id) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return;
  for (const SequencePtr& sequence : SequencesOf(*found->second)) End(sequence);
  jobs_.erase(found);
}

void Scheduler::CancelChoice(RequestId id, int choice) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return;
  for (const SequencePtr& sequence : SequencesOf(*found->second)) {
    const auto is_it = [&](const Sequence::Branch& branch) { return branch.choice == choice; };
    if (std::erase_if(sequence->branches, is_it) == 0) continue;
    if (sequence->branches.empty()) End(sequence);
    FinishChoice(*sequence->job);
    return;
  }
}

void Scheduler::OnGrammar(RequestId id, absl::StatusOr<TokenFilterFactory> new_filter) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end()) return;
  if (!new_filter.ok()) return Fail(*found->second, new_filter.status());
  found->second->new_filter = *std::move(new_filter);
}

void Scheduler::Fail(Job& job, absl::Status error) {
  if (job.route.for_peer) {
    news_.prefill_progress.push_back({.id = job.id, .error = std::move(error)});
  } else {
    RequestOutput& output = OutputOf(job);
    output.finished = true;
    output.error = std::move(error);
  }
  Cancel(job.id);
}

std::vector<SequencePtr> Scheduler::SequencesOf(const Job& job) const {
  std::vector<SequencePtr> sequences;
  for (const Queue* queue : {&waiting_, &running_}) {
    for (auto entry = queue->lower_bound(job.rank); entry != queue->end() && entry->second->job.get() == &job;
         ++entry) {
      sequences.push_back(entry->second);
    }
  }
  return sequences;
}

void Scheduler::Enqueue(const SequencePtr& sequence) {
  if (!sequence->blocks) sequence->scheduled = 0;
  CHECK((sequence->blocks ? running_ : waiting_).try_emplace(sequence->rank, sequence).second);
}

// The sequence is in no step, so its blocks can go at once.
void Scheduler::Requeue(const SequencePtr& sequence) {
  sequence->blocks.reset();
  sequence->guessed = 0;
  running_.erase(sequence->rank);
  Enqueue(sequence);
}

void Scheduler::End(const SequencePtr& sequence) {
  sequence->ended = true;
  if (sequence->drafter != nullptr) sequence->drafter->Finish(sequence->tokens);
  if (sequence->handoff) {
    news_.abandoned_handoffs.push_back(*sequence->handoff);
    remote_.erase(*sequence->handoff);
  }
  (sequence->blocks ? running_ : waiting_).erase(sequence->rank);
}

// Gives each branch of a sequence that has reached the end of its prompt a sequence of its own, and returns
// them all. Those for which no blocks were reserved wait, and find most of the prompt in the cache.
std::vector<SequencePtr> Scheduler::Split(const SequencePtr& sequence) {
  std::vector<SequencePtr> family = {sequence};
  for (const Sequence::Branch& branch : std::span(sequence->branches).subspan(1)) {
    const SequencePtr& child = family.emplace_back(NewSequence(sequence->job, {branch}));
    child->hashes = sequence->hashes;
    child->scheduled = sequence->job->prompt_length();
    if (sequence->blocks) child->blocks = cache_.Fork(*sequence->blocks, child->scheduled);
    Enqueue(child);
  }
  sequence->branches.resize(1);
  if (sequence->blocks) sequence->blocks->spares.clear();

  for (const SequencePtr& member : family) {
    std::optional<TokenId>& first_token = member->branches.front().first_token;
    if (first_token) member->Append(*first_token);
    first_token.reset();
  }
  return family;
}

void Scheduler::Advance(Sequence& sequence, int computed) {
  const Job& job = *sequence.job;
  cache_.Hash(sequence.tokens, job.prompt_length(), job.request.cache_salt, sequence.hashes,
              job.request.adapter);
  cache_.Advance(*sequence.blocks, sequence.hashes, computed);
}

void Scheduler::Announce(const SequencePtr& sequence, int computed) {
  Job& job = *sequence->job;
  const int from = std::exchange(sequence->announced, computed);
  PrefillProgress& progress = news_.prefill_progress.emplace_back(
      job.id, cache_.BlocksBetween(*sequence->blocks, from, computed, job.prompt_length()));
  if (computed < job.prompt_length()) return;
  progress.done = {std::move(job.report), std::move(job.first_tokens)};
  End(sequence);
  jobs_.erase(job.id);
}

void Scheduler::CommitRuns(StepResult& result) {
  std::span<SampledToken> samples = result.tokens;
  for (const LaunchedStep::Run& run : in_flight_.front().runs) {
    if (std::ranges::binary_search(result.dead_ends, run.mask) &&
        !std::ranges::all_of(run.drawers, &Sequence::ended)) {
      FailAtDeadEnd(*run.sequence->job);
    }
    if (run.drafts.empty()) {
      CommitRun(run, samples);
    } else {
      const size_t draws = 1 + run.drafts.size();
      CHECK_LE(draws, samples.size());
      CommitDrafts(run, std::exchange(samples, samples.subspan(draws)).first(draws), result.dead_ends);
    }
  }
  CHECK(samples.empty());
  RollBackNextStep();
  ++counters_.steps;
}

void Scheduler::Commit(StepResult result) {
  CHECK(!in_flight_.empty());
  if (in_flight_.front().is_guessing) {
    CommitGuesses(result.tokens);
  } else {
    CommitRuns(result);
  }
  speculator_.NoteTimes(result, in_flight_.front().waited);
  in_flight_.pop_front();
  counters_.device_busy += result.busy;
  counters_.device_idle += result.idle;
  std::vector<int64_t>& expert_tokens = counters_.expert_tokens;
  expert_tokens.resize(std::max(expert_tokens.size(), result.expert_rows.size()));
  for (size_t i = 0; i < result.expert_rows.size(); ++i) expert_tokens[i] += result.expert_rows[i];
}

std::vector<HostCopies> Scheduler::TakeHostCopies() {
  HostTier* const host = cache_.host_tier();
  if (host == nullptr) return {};
  host->OffloadAhead(options_.limits.max_rows, static_cast<int>(running_.size()));
  return host->TakeBatches();
}

CopyBatch Scheduler::OnHostCopiesDone() {
  HostTier& host = *cache_.host_tier();
  host.OnBatchDone();
  for (const auto& [rank, sequence] : running_) {
    // It has computed nothing yet, so what is scheduled is what was cached, and short of the prompt's end.
    if (sequence->job->route.for_peer && sequence->blocks->ready_after == host.finished_batches()) {
      Announce(sequence, sequence->scheduled);
    }
  }
  return host.finished_batches();
}

// Takes the run's samples off the front of `samples`.
void Scheduler::CommitRun(const LaunchedStep::Run& run, std::span<SampledToken>& samples) {
  const auto next_sample = [&] {
    CHECK(!samples.empty());
    return std::move(std::exchange(samples, samples.subspan(1)).front());
  };
  Job& job = *run.sequence->job;
  if (run.is_prompt()) {
    counters_.computed_prompt_tokens += run.end - run.first;
  } else if (!run.sequence->ended) {
    // Whether a row was launched beyond a stop token depends on timing, so counting it would too.
    counters_.computed_generated_tokens += run.end - run.first;
  }
  if (!run.sequence->ended) Advance(*run.sequence, run.end);
  for (int position = run.first_scored; position < run.end_scored; ++position) {
    job.report.logprobs.push_back(next_sample().logprobs.value_or(Logprobs{}));
  }

  if (job.route.for_peer) {
    if (!run.drawers.empty())
      std::ranges::generate_n(std::back_inserter(job.first_tokens), job.unfinished_choices, next_sample);
    if (!run.sequence->ended) Announce(run.sequence, run.end);
    return;
  }
  for (const SequencePtr& drawer : run.drawers) {
    SampledToken sample = next_sample();
    --drawer->draws_in_flight;
    if (!drawer->ended) Extend(drawer, std::move(sample));
  }
}

void Scheduler::Extend(const SequencePtr& sequence, SampledToken token) {
  Job& job = *sequence->job;
  // A first token may be drawn elsewhere, so leaving it out makes drafts the same split and unsplit.
  if (std::ssize(sequence->tokens) > job.prompt_length())
    speculator_.Observe(*sequence, token.token, streams());
  sequence->Append(token.token);
  const int generated = static_cast<int>(sequence->tokens.size()) - job.prompt_length();
  if (Emit(job, sequence->branches.front().choice, generated, std::move(token))) End(sequence);
}

void Scheduler::FailAtDeadEnd(Job& job) {
  Fail(job, absl::InvalidArgumentError(
                "no token can continue the text within its schema or grammar, which may match nothing, "
                "need a character that only a stop token has, or be too ambiguous to follow"));
}

// Reports a choice's token number `generated`, and returns whether it is the last.
bool Scheduler::Emit(Job& job, int choice, int generated, SampledToken token) {
  RequestOutput& output = OutputOf(job);
  if (!std::exchange(job.reported, true)) output.prompt = std::move(job.report);

  auto entry = std::ranges::find(output.choices, choice, &ChoiceOutput::index);
  if (entry == output.choices.end()) entry = output.choices.insert(entry, {.index = choice});
  entry->finish_reason = FinishReasonFor(job.request.sampling, generated, token.token);
  entry->tokens.push_back(std::move(token));
  if (!entry->finish_reason) return false;
  FinishChoice(job);
  return true;
}

void Scheduler::FinishChoice(Job& job) {
  if (--job.unfinished_choices > 0) return;
  OutputOf(job).finished = true;
  jobs_.erase(job.id);
}

RequestOutput& Scheduler::OutputOf(Job& job) {
  const auto [entry, is_new] = output_index_.try_emplace(job.id, news_.outputs.size());
  if (is_new) news_.outputs.push_back({.id = job.id});
  RequestOutput& output = news_.outputs[entry->second];
  output.preemptions += std::exchange(job.unreported_preemptions, 0);
  return output;
}

void Scheduler::OnRemoteTokens(HandoffId id, std::span<const Choice> choices, handoff::Done done) {
  const auto found = remote_.find(id);
  if (found == remote_.end()) return;
  Job& job = *found->second->job;
  done.report.queue_seconds += job.report.queue_seconds;
  done.report.remote = true;
  job.report = std::move(done.report);

  // The tokens go out now, but join their sequences only when the hand-off has ended.
  std::vector<Sequence::Branch>& branches = found->second->branches;
  for (size_t i = 0; i < choices.size(); ++i) {
    const auto branch = std::ranges::find(branches, choices[i].index, &Sequence::Branch::choice);
    if (branch == branches.end()) continue;
    branch->first_token = done.first_tokens[i].token;
    if (Emit(job, branch->choice, 1, std::move(done.first_tokens[i]))) branches.erase(branch);
  }
}

void Scheduler::OnRemoteKv(HandoffId id, TransferReport transfer) {
  const SequencePtr sequence = TakeRemote(id);
  if (!sequence) return;
  Advance(*sequence, sequence->scheduled);
  // If the first tokens ended every choice, the prompt is still worth having in the cache.
  if (sequence->branches.empty()) return End(sequence);
  OutputOf(*sequence->job).transfer = std::move(transfer);
  Split(sequence);
}

void Scheduler::OnRemoteFailure(HandoffId id) {
  const SequencePtr sequence = TakeRemote(id);
  if (!sequence) return;
  ++counters_.failed_handoffs;
  if (sequence->branches.empty()) return End(sequence);
  sequence->job->route.prefill_peer.reset();
  Requeue(sequence);
  if (sequence->branches.front().first_token) Split(sequence);
}

SequencePtr Scheduler::TakeRemote(HandoffId id) {
  auto node = remote_.extract(id);
  if (!node) return nullptr;
  node.mapped()->handoff.reset();
  return std::move(node.mapped());
}

Scheduler::News Scheduler::TakeNews() {
  output_index_.clear();
  return std::exchange(news_, {});
}

WorkerStats Scheduler::Stats() const {
  WorkerStats stats = counters_;
  stats.running_sequences = static_cast<int>(running_.size());
  stats.waiting_sequences = static_cast<int>(waiting_.size());
  for (const auto& [rank, sequence] : running_) stats.queued_tokens += sequence->unscheduled();
  for (const auto& [rank, sequence] : waiting_) {
    const Job& job = *sequence->job;
    stats.queued_tokens += sequence->unscheduled() - (job.route.prefill_peer ? job.prompt_length() : 0);
  }
  for (const LaunchedStep& step : in_flight_) {
    for (const LaunchedStep::Run& run : step.runs) stats.queued_tokens += run.end - run.first;
  }
  for (const BlockPool& pool : cache_.pools()) {
    stats.free_blocks += pool.free_blocks();
    stats.cached_blocks += pool.cached_blocks();
    stats.blocks_in_use += pool.blocks_in_use();
  }
  if (const HostTier* host = cache_.host_tier()) host->AddStats(stats);
  return stats;
}

}  // namespace baton
