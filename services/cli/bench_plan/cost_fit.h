// From timed probes to costs, by least squares on the relative errors. No cost comes out negative.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "services/cli/bench_plan/costs.h"

namespace baton::planning {

// The measured time of steps that ran one after another.
struct Timing {
  std::string title;
  std::vector<StepShape> steps;
  bool from_sending = false;  // Whether it also holds a request's own time.
  double seconds = 0;         // Above zero.
};

// The first gap of a stream whose prompt was handed over in one piece.
struct HandoffTiming {
  int tokens = 0;
  double seconds = 0;       // Above zero.
  double step_seconds = 0;  // Of its later gaps.
};

double PredictSeconds(const Costs& costs, const Timing& timing);

// Sets `costs.step` and `costs.request_seconds`.
void FitSteps(std::span<const Timing> timings, Costs& costs);

CopyCosts FitTransfer(std::span<const HandoffTiming> timings);

}  // namespace baton::planning
