// Fills one step with sequences' rows, within the limits, and writes it out as a StepPlan.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "engine/core/sequence.h"
#include "engine/core/step.h"

namespace baton {

// What the scheduler keeps of a launched step. It holds every block that the step touches.
struct LaunchedStep {
  // Positions [first, end) of one sequence.
  struct Run {
    SequencePtr sequence;
    int first = 0;
    int end = 0;
    int first_scored = 0;  // Positions [first_scored, end_scored) give prompt logprobs.
    int end_scored = 0;
    // If the run reaches the last known token: the sequences that draw from its last row.
    std::vector<SequencePtr> drawers;
    int32_t mask = -1;  // The one that they draw under, if any. Those of the drafts follow it.
    // Guesses for the positions from `end` on. Each has a row and a draw. The last may be a PendingToken.
    std::vector<TokenId> drafts;
    int forced_drafts = 0;  // For a synthetic acceptance rate: so many stand, whatever the model would draw.
    bool rolls_back = false;  // Then its positions are final only once the step before has been committed.

    bool is_prompt() const { return first < sequence->job->prompt_length(); }
  };

  std::vector<Run> runs;  // In the plan's order. Each has its scores among the samples, and then its draws.
  std::vector<SequenceBlocks::PendingCopy> copies;
  // A step of the drafting model. Each run then has one row and one draw, and neither counts as scheduled.
  bool is_guessing = false;
  int depth = 0;        // Of its guesses, from 0.
  bool waited = false;  // It was held back for the tokens of the step before.
};

class StepBuilder {
 public:
  explicit StepBuilder(const StepLimits& limits) : room_(limits) {}

  bool has_room() const { return room_.max_rows > 0 && room_.max_spans > 0; }
  // The scheduler may add a forked run's siblings to its drawers.
  std::span<LaunchedStep::Run> runs() { return step_.runs; }

  // Adds as many of the sequence's unscheduled positions as fit, and counts them as scheduled.
  void Take(const SequencePtr& sequence);
  // Leaves room for them unused, for a sequence that cannot run yet but must not lose its turn.
  void SetAside(const Sequence& sequence);
  // How many drafts of its sequence still fit, and then adds at most as many to a run that it alone draws
  // from.
  int RoomForDrafts(const Sequence& sequence) const;
  void AddDrafts(LaunchedStep::Run& run, std::vector<TokenId> drafts);
  // Makes this a step of guesses, and adds the row from which the sequence's next one is drawn.
  void AddGuess(const SequencePtr& sequence);
  void TakeCopies(SequenceBlocks& blocks);

  std::pair<StepPlan, LaunchedStep> Build() &&;

 private:
  StepLimits room_;
  LaunchedStep step_;
};

}  // namespace baton
