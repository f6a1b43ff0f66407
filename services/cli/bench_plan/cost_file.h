// Costs as a JSON file. docs/planning.md lists the fields.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "services/cli/bench_plan/costs.h"

namespace baton::planning {

Json CostsToJson(const Costs& costs);
std::string CostFileText(const Costs& costs);

// An error names the field. Unknown fields are ignored.
absl::StatusOr<Costs> CostsFromJson(const Json& json);
absl::StatusOr<Costs> ReadCostFile(const std::filesystem::path& path);

}  // namespace baton::planning
