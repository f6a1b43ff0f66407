#include "services/cli/bench_plan/costs.h"

#include <algorithm>

namespace baton::planning {

void StepShape::AddSpan(int first_position, int num_rows, bool is_prompt) {
  rows += num_rows;
  // A replay's rows share one reading of their KV.
  if (!is_prompt) decode_reads += first_position + num_rows;
  if (is_prompt) prompt_reads += num_rows * (first_position + (num_rows + 1) / 2.0);
}

StepShape ShapeOf(const StepPlan& plan) {
  StepShape shape{.samples = static_cast<double>(plan.samples.size())};
  for (const Span& span : plan.spans) shape.AddSpan(span.first_position, span.num_rows, span.is_prompt);
  return shape;
}

double StepCosts::Seconds(const StepShape& shape) const {
  return fixed_seconds + row_seconds * std::max(0.0, shape.rows - knee_rows) +
         sample_seconds * shape.samples + prompt_read_seconds * shape.prompt_reads +
         decode_read_seconds * shape.decode_reads;
}

}  // namespace baton::planning
