// What a Rollback and a PendingToken mean, for whoever has the previous step's tokens on the host.
#pragma once

#include <span>

#include "base/ids.h"
#include "engine/core/step.h"

namespace baton {

// How many of `drafts` fell. `after` is the PendingToken of the draw that follows them among `draws`.
int CountFallen(std::span<const TokenId> drafts, TokenId after, std::span<const TokenId> draws);

// Carries out the plan's rollbacks, and replaces the PendingTokens of its rows.
void Settle(StepPlan& plan, std::span<const TokenId> previous_draws);

}  // namespace baton
