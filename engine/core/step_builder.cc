#include "engine/core/step_builder.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>

namespace baton {
namespace {

using Run = LaunchedStep::Run;

template <typename Container>
int32_t Count(const Container& container) {
  return static_cast<int32_t>(container.size());
}

TokenId TokenAt(const Sequence& sequence, int position) {
  const int ahead = position - Count(sequence.tokens);
  if (ahead < 0) return sequence.tokens[position];
  if (sequence.draws_in_flight == 0) return sequence.GuessAt(ahead).token;
  return ahead + 1 < sequence.draws_in_flight ? sequence.drafts[ahead] : PendingToken(sequence.last_sample);
}

// A sequence's edits, as they will be once some more tokens have been generated.
class EditsAhead {
 public:
  // Counts the tokens before `position`.
  EditsAhead(const Sequence& sequence, int position) : own_(sequence.edits) {
    for (int earlier = Count(sequence.tokens); earlier < position; ++earlier) Add(TokenAt(sequence, earlier));
  }

  // At most one of all the tokens is pending.
  void Add(TokenId token) {
    if (!own_.penalises()) return;
    if (token < 0) {
      uncounted_ = token;
      return;
    }
    if (!changed_) changed_ = own_;
    changed_->CountGenerated(token);
  }

  const LogitEdits& counted() const { return changed_ ? *changed_ : own_; }
  TokenId uncounted() const { return uncounted_; }

 private:
  const LogitEdits& own_;
  std::optional<LogitEdits> changed_;
  TokenId uncounted_ = 0;
};

void AppendRows(const Run& run, StepPlan& plan) {
  const Sequence& sequence = *run.sequence;
  plan.spans.push_back({.first_row = Count(plan.tokens),
                        .num_rows = run.end - run.first + Count(run.drafts),
                        .first_position = run.first,
                        .is_prompt = run.is_prompt(),
                        .adapter = sequence.job->adapter != nullptr ? *sequence.job->adapter : -1});
  for (int position = run.first; position < run.end; ++position) {
    plan.tokens.push_back(TokenAt(sequence, position));
  }
  std::ranges::copy(run.drafts, std::back_inserter(plan.tokens));

  const std::vector<BlockList>& tables = sequence.blocks->tables;
  plan.tables.resize(tables.size(), BlockTables{.starts = {0}});
  for (size_t group = 0; group < tables.size(); ++group) {
    BlockTables& out = plan.tables[group];
    for (const BlockLease& lease : tables[group]) out.blocks.push_back(lease.block());
    out.starts.push_back(Count(out.blocks));
  }
}

// For the last span, before its samples.
void AppendRollback(Run& run, StepPlan& plan) {
  const std::span<const TokenId> drafts = run.sequence->drafts_in_flight();
  if (drafts.empty()) return;
  run.rolls_back = true;
  plan.rollbacks.push_back({.span = Count(plan.spans) - 1,
                            .first_sample = Count(plan.samples),
                            .first_draft = Count(plan.earlier_drafts),
                            .num_drafts = Count(drafts)});
  std::ranges::copy(drafts, std::back_inserter(plan.earlier_drafts));
}

// Asks for the logits of a position of the last span, and returns their index.
int32_t AppendLogitRow(int position, StepPlan& plan) {
  const Span& span = plan.spans.back();
  plan.logit_rows.push_back(span.first_row + position - span.first_position);
  return Count(plan.logit_rows) - 1;
}

void AppendScores(const Run& run, StepPlan& plan) {
  const Request& request = run.sequence->job->request;
  for (int position = run.first_scored; position < run.end_scored; ++position) {
    plan.samples.push_back({.logit_row = AppendLogitRow(position, plan),
                            .forced_token = request.prompt[position + 1],
                            .top_logprobs = request.sampling.prompt_logprobs.value_or(0)});
  }
}

// Orders the mask for the sequence's next token, and returns its index.
int32_t AppendMask(Sequence& sequence, StepPlan& plan) {
  if (sequence.filter == nullptr) sequence.filter = sequence.job->new_filter();
  MaskOrder& order = plan.masks.emplace_back(sequence.filter);
  order.earlier_drafts = Count(sequence.drafts_in_flight());
  for (; sequence.filtered < sequence.generated_tokens(); ++sequence.filtered) {
    order.new_tokens.push_back(TokenAt(sequence, sequence.job->prompt_length() + sequence.filtered));
  }
  return Count(plan.masks) - 1;
}

// The draw of the token at `position`, from the last span, with the logit row and the edits that it needs.
Sample PrepareDraw(const Sequence& sequence, int position, const EditsAhead& edits, StepPlan& plan) {
  const SamplingParams& params = sequence.job->request.sampling;
  const Sample sample = {.logit_row = AppendLogitRow(position - 1, plan),
                         .top_logprobs = params.logprobs.value_or(-1),
                         .temperature = params.temperature,
                         .top_k = params.top_k,
                         .top_p = params.top_p,
                         .min_p = params.min_p,
                         .seed = params.seed,
                         .choice = sequence.branches.front().choice,
                         .position = position,
                         .repetition_penalty = params.repetition_penalty,
                         .frequency_penalty = params.frequency_penalty,
                         .presence_penalty = params.presence_penalty,
                         .first_edit = Count(plan.edits),
                         .num_edits = edits.counted().size(),
                         .uncounted_token = edits.uncounted()};
  edits.counted().AppendTo(plan.edits, position - sequence.job->prompt_length() < params.min_tokens);
  return sample;
}

// Each is the draw that plain decoding would make there, had it drawn the drafts before. They follow the
// run's own.
void AppendDraftDraws(const Run& run, EditsAhead& edits, StepPlan& plan) {
  Sequence& sequence = *run.sequence;
  for (int i = 0; i < Count(run.drafts); ++i) {
    const TokenId draft = run.drafts[i];
    if (i < run.forced_drafts) plan.samples.back().forced_token = draft;
    edits.Add(draft);
    Sample& sample = plan.samples.emplace_back(PrepareDraw(sequence, run.end + i + 1, edits, plan));
    if (run.mask < 0) continue;
    sample.mask = Count(plan.masks);
    plan.masks.push_back({.filter = sequence.filter, .new_tokens = {draft}, .is_draft = true});
  }
  sequence.scheduled += Count(run.drafts);
  sequence.draws_in_flight += Count(run.drafts);
  sequence.last_sample += Count(run.drafts);
  sequence.drafts = run.drafts;
  sequence.guessed = 0;
}

void AppendDraws(Run& run, StepPlan& plan) {
  Sequence& sequence = *run.sequence;
  if (sequence.job->request.constraint != nullptr) run.mask = AppendMask(sequence, plan);
  EditsAhead edits(sequence, run.end);
  Sample sample = PrepareDraw(sequence, run.end, edits, plan);
  sample.mask = run.mask;

  for (const SequencePtr& drawer : run.drawers) {
    ++drawer->draws_in_flight;
    drawer->last_sample = Count(plan.samples);
    for (const Sequence::Branch& branch : drawer->branches) {
      sample.choice = branch.choice;
      plan.samples.push_back(sample);
    }
  }
  AppendDraftDraws(run, edits, plan);
}

// With the target's noise and edits, a drafter that has the target's logits is always right. It has no mask.
void AppendGuessDraw(const Run& run, StepPlan& plan) {
  Sequence& sequence = *run.sequence;
  plan.samples.push_back(PrepareDraw(sequence, run.end, EditsAhead(sequence, run.end), plan));
  plan.samples.back().top_logprobs = 0;
  sequence.last_sample = Count(plan.samples) - 1;
  ++sequence.guessed;
  ++sequence.guesses_in_flight;
}

// At most, for the draw of its next token, and for that of one draft.
int EditsPerDraw(const Sequence& sequence) {
  return sequence.edits.size() + (sequence.edits.penalises() ? Count(sequence.drafts_in_flight()) : 0);
}
int EditsPerDraft(const Sequence& sequence) {
  return EditsPerDraw(sequence) + (sequence.edits.penalises() ? kMaxDraftTokens : 0);
}

}  // namespace

void StepBuilder::Take(const SequencePtr& sequence) {
  if (!has_room() || sequence->unscheduled() == 0) return;
  const Job& job = *sequence->job;
  Run run = {.sequence = sequence, .first = sequence->scheduled};
  run.end = run.first + std::min(sequence->unscheduled(), room_.max_rows);
  if (run.is_prompt()) run.end = std::min(run.end, job.prompt_length());

  if (run.is_prompt() && job.wants_prompt_logprobs()) {
    // Positions that were scored before a preemption are not scored again.
    run.first_scored = std::max(run.first, Count(job.report.logprobs));
    run.end = std::min(run.end, run.first_scored + room_.max_samples);
    run.end_scored = std::max(run.first_scored, std::min(run.end, job.prompt_length() - 1));
  }
  int samples = run.end_scored - run.first_scored;

  if (run.end == sequence->known_tokens() && !sequence->branches.empty()) {
    if (job.can_draw() && samples + Count(sequence->branches) <= room_.max_samples &&
        EditsPerDraw(*sequence) <= room_.max_edits) {
      run.drawers.push_back(sequence);
      samples += Count(sequence->branches);
      room_.max_edits -= EditsPerDraw(*sequence);
    } else {
      --run.end;  // The last row waits for a step that can have its draws.
    }
  }
  if (run.end <= run.first) return;

  room_.max_samples -= samples;
  room_.max_rows -= run.end - run.first;
  --room_.max_spans;
  sequence->scheduled = run.end;
  step_.runs.push_back(std::move(run));
}

void StepBuilder::SetAside(const Sequence& sequence) {
  room_.max_rows -= std::min(sequence.unscheduled(), room_.max_rows);
}

int StepBuilder::RoomForDrafts(const Sequence& sequence) const {
  return std::min(
      {room_.max_rows, room_.max_samples, room_.max_edits / std::max(1, EditsPerDraft(sequence))});
}

void StepBuilder::AddDrafts(Run& run, std::vector<TokenId> drafts) {
  room_.max_rows -= Count(drafts);
  room_.max_samples -= Count(drafts);
  room_.max_edits -= Count(drafts) * EditsPerDraft(*run.sequence);
  run.drafts = std::move(drafts);
}

void StepBuilder::AddGuess(const SequencePtr& sequence) {
  --room_.max_rows;
  --room_.max_samples;
  room_.max_edits -= EditsPerDraft(*sequence);
  const int position = sequence->scheduled + sequence->guessed;
  step_.runs.push_back({.sequence = sequence, .first = position, .end = position + 1});
  step_.is_guessing = true;
  step_.depth = sequence->guessed;
}

void StepBuilder::TakeCopies(SequenceBlocks& blocks) {
  std::ranges::move(blocks.copies, std::back_inserter(step_.copies));
  blocks.copies.clear();
}

std::pair<StepPlan, LaunchedStep> StepBuilder::Build() && {
  StepPlan plan{.is_guessing = step_.is_guessing};
  for (const SequenceBlocks::PendingCopy& copy : step_.copies) {
    plan.copies.push_back({copy.group, copy.source.block(), copy.destination.block()});
  }
  std::ranges::stable_partition(step_.runs, [](const Run& run) { return !run.is_prompt(); });
  for (Run& run : step_.runs) {
    AppendRows(run, plan);
    AppendRollback(run, plan);
    AppendScores(run, plan);
    if (!run.drawers.empty()) AppendDraws(run, plan);
    if (step_.is_guessing) AppendGuessDraw(run, plan);
  }
  return {std::move(plan), std::move(step_)};
}

}  // namespace baton
