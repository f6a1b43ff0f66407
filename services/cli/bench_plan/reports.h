// A plan as a file's content.
#pragma once

#include <string>

#include "services/cli/bench_plan/plan.h"

namespace baton::planning {

// In ASCII. docs/planning.md lists the fields.
std::string JsonReport(const Plan& plan);

std::string HtmlReport(const Plan& plan);

}  // namespace baton::planning
