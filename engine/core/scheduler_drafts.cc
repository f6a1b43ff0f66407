// Speculation: drafts take the room that a step has left, and stand as far as the model draws the same
// tokens.
//
// A step is planned as if the drafts of the step in flight all stood. The back end moves it back for those
// that fell (see Rollback), and the scheduler does the same to its own counts once it has the tokens. Such a
// draft leaves KV beyond the sequence's end. Nothing reads or caches that, and a later step writes over it.
//
// A drafting model's guesses come from steps of their own, one for each depth, just before the target's step.
#include <algorithm>
#include <utility>

#include "absl/log/check.h"
#include "engine/core/scheduler.h"

namespace baton {

bool Scheduler::MustAwaitTokens() const {
  if (!options_.speculation.is_on() || in_flight_.empty()) return false;
  if (in_flight_.back().is_guessing) return speculator_.AwaitsGuesses();
  const bool pays = speculator_.AwaitsTokens(streams());
  const bool awaits_straggler = speculator_.AwaitsStraggler(streams());
  return std::ranges::any_of(in_flight_.back().runs, [&](const LaunchedStep::Run& run) {
    const Sequence& sequence = *run.sequence;
    if (run.drawers.empty() || sequence.job->route.for_peer) return false;
    return (pays && Speculator::IsPromising(sequence)) || (awaits_straggler && IsStraggler(sequence));
  });
}

// True if its next step would differ by more than its place, should a draft in flight fall: near max_tokens
// or min_tokens.
bool Scheduler::IsStraggler(const Sequence& sequence) const {
  if (sequence.drafts_in_flight().empty()) return false;
  const int min_tokens = sequence.job->request.sampling.min_tokens;
  const int least_generated = sequence.generated_tokens() - static_cast<int>(sequence.drafts.size());
  const int most_generated = sequence.generated_tokens() + options_.speculation.max_tokens;
  return sequence.known_tokens() >= sequence.job->max_positions() ||
         (least_generated < min_tokens && most_generated >= min_tokens);
}

bool Scheduler::AddGuesses(StepBuilder& step) {
  if (!options_.speculation.has_model()) return false;
  std::vector<Sequence*> streams;
  for (const auto& [rank, sequence] : running_) {
    if (sequence->is_decoding() && !IsStraggler(*sequence)) streams.push_back(sequence.get());
  }
  for (Sequence* const sequence : speculator_.ChooseToGuess(streams, guessing_steps_)) {
    // Room for the guess's own row too, without which it could not be checked.
    if (step.RoomForDrafts(*sequence) > 0 &&
        GrowForDrafts(*sequence, sequence->scheduled + guessing_steps_ + 2))
      step.AddGuess(running_.at(sequence->rank));
  }
  guessing_steps_ = step.runs().empty() ? 0 : guessing_steps_ + 1;
  return guessing_steps_ > 0;
}

void Scheduler::CommitGuesses(std::span<const SampledToken> draws) {
  const LaunchedStep& step = in_flight_.front();
  CHECK_EQ(draws.size(), step.runs.size());
  for (size_t i = 0; i < draws.size(); ++i) {
    Sequence& sequence = *step.runs[i].sequence;
    --sequence.guesses_in_flight;
    sequence.guesses.resize(step.depth);
    sequence.guesses.push_back(Speculator::ToGuess(draws[i]));
  }
  for (LaunchedStep::Run& run : in_flight_.back().runs) {
    if (run.drafts.empty() || run.drafts.back() >= 0) continue;
    run.sequence->drafts.back() = run.drafts.back() = draws[PendingSample(run.drafts.back())].token;
  }
}

// Drafts preempt nobody, and wait for no host copy.
bool Scheduler::GrowForDrafts(Sequence& sequence, int positions) {
  return cache_.Grow(*sequence.blocks, positions) && cache_.IsReady(*sequence.blocks);
}

void Scheduler::AddDrafts(StepBuilder& step) {
  if (!options_.speculation.is_on()) return;
  std::vector<LaunchedStep::Run*> runs;
  std::vector<Sequence*> streams;
  for (LaunchedStep::Run& run : step.runs()) {
    if (run.is_prompt() || run.drawers.empty()) continue;
    runs.push_back(&run);
    streams.push_back(run.sequence.get());
  }
  if (!speculator_.MayDraft(static_cast<int>(streams.size()))) return;

  std::vector<std::vector<TokenId>> chosen = speculator_.Choose(streams);
  for (size_t i = 0; i < runs.size(); ++i) {
    const int count = std::min(static_cast<int>(chosen[i].size()), step.RoomForDrafts(*streams[i]));
    if (count == 0 || !GrowForDrafts(*streams[i], runs[i]->end + count)) continue;
    chosen[i].resize(count);
    step.AddDrafts(*runs[i], std::move(chosen[i]));
    runs[i]->forced_drafts = speculator_.DrawForcedDrafts(count);
  }
}

// Draw i is for the position of draft i, and the last is for the one after them all.
void Scheduler::CommitDrafts(const LaunchedStep::Run& run, std::span<SampledToken> draws,
                             std::span<const int32_t> dead_ends) {
  Sequence& sequence = *run.sequence;
  const int drafts = static_cast<int>(run.drafts.size());
  sequence.draws_in_flight -= 1 + drafts;
  if (sequence.ended) return;
  counters_.computed_generated_tokens += run.end - run.first + drafts;

  int accepted = 0;
  while (true) {
    Advance(sequence, run.end + accepted);
    SampledToken& drawn = draws[accepted];
    const bool stands = accepted < drafts && drawn.token == run.drafts[accepted];
    Extend(run.sequence, std::move(drawn));
    if (!stands) break;
    ++accepted;
    if (!sequence.ended && run.mask >= 0 && std::ranges::binary_search(dead_ends, run.mask + accepted))
      FailAtDeadEnd(*sequence.job);
    if (sequence.ended) break;
  }
  OutputOf(*sequence.job).drafted += {1, drafts, accepted};
  sequence.scheduled -= drafts - accepted;
  const int generated = static_cast<int>(sequence.tokens.size()) - sequence.job->prompt_length();
  sequence.filtered = std::min(sequence.filtered, generated);
}

// Such a run starts at the token that has just been drawn.
void Scheduler::RollBackNextStep() {
  if (in_flight_.size() < 2) return;
  for (LaunchedStep::Run& run : in_flight_.back().runs) {
    if (!run.rolls_back) continue;
    run.end = static_cast<int>(run.sequence->tokens.size());
    run.first = run.end - 1;
  }
}

}  // namespace baton
