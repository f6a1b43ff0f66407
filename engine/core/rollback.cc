#include "engine/core/rollback.h"

#include <algorithm>
#include <utility>

#include "absl/log/check.h"

namespace baton {
namespace {

void RollBack(const Rollback& rollback, std::span<const TokenId> previous_draws, StepPlan& plan) {
  Span& span = plan.spans[rollback.span];
  const auto drafts = std::span(plan.earlier_drafts).subspan(rollback.first_draft, rollback.num_drafts);
  TokenId& first_token = plan.tokens[span.first_row];
  const int fallen = CountFallen(drafts, first_token, previous_draws);
  first_token = PendingToken(PendingSample(first_token) - fallen);
  span.first_position -= fallen;
  for (Sample& sample : std::span(plan.samples).subspan(rollback.first_sample, span.num_rows)) {
    sample.position -= fallen;
    if (sample.uncounted_token >= 0) continue;
    sample.uncounted_token = first_token;
    for (LogitEdit& edit : std::span(plan.edits).subspan(sample.first_edit, sample.num_edits))
      edit.times_generated -= static_cast<int>(std::ranges::count(drafts.last(fallen), edit.token));
  }
}

}  // namespace

int CountFallen(std::span<const TokenId> drafts, TokenId after, std::span<const TokenId> draws) {
  const int last = PendingSample(after);
  CHECK(last >= std::ssize(drafts) && last < std::ssize(draws)) << "the previous step had no such sample";
  return static_cast<int>(drafts.end() -
                          std::ranges::mismatch(drafts, draws.subspan(last - drafts.size())).in1);
}

void Settle(StepPlan& plan, std::span<const TokenId> previous_draws) {
  for (const Rollback& rollback : std::exchange(plan.rollbacks, {})) RollBack(rollback, previous_draws, plan);
  for (TokenId& token : plan.tokens) {
    if (token >= 0) continue;
    CHECK_LT(PendingSample(token), std::ssize(previous_draws)) << "the previous step had no such sample";
    token = previous_draws[PendingSample(token)];
  }
}

}  // namespace baton
