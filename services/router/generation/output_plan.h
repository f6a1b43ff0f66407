// The part of a plan that shapes the output and reads it: its constraint, and its parser.
#pragma once

#include "absl/status/status.h"
#include "services/router/generation/generation_request.h"
#include "services/router/generation/plan.h"
#include "services/router/generation/served_model.h"

namespace baton::router {

// `plan` has its requests. Sets their constraint, its parsing, and the special tokens that its text keeps.
absl::Status PlanOutput(const GenerationRequest& request, const ServedModel& model, GenerationPlan& plan);

}  // namespace baton::router
