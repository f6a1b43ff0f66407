// A plan as text, which the terminal and the HTML report both show.
#pragma once

#include <string>

#include "services/cli/bench_plan/calibration.h"
#include "services/cli/bench_plan/plan.h"
#include "services/cli/bench_serve/tables.h"

namespace baton::planning {

inline constexpr const char* kSimulatedNotice =
    "These figures come from a simulation, not from a running fleet. Confirm them with baton bench serve.";

std::string Percent(double share);

// These have a name and a value in each row. The second is of the recommended fleet, or of the only one, and
// is otherwise empty.
bench::Table SetupTable(const Plan& plan);
bench::Table DetailTable(const Plan& plan);

// These start with a row of headings.
bench::Table FitTable(const Calibration& calibration);
bench::Table FleetTable(const Plan& plan);

// The recommendation, or why there is none. Empty if there are no limits.
std::string Verdict(const Plan& plan);

}  // namespace baton::planning
