// A whole run: reach the server, warm it up, and measure each load in turn.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "services/cli/bench_serve/driver.h"
#include "services/cli/bench_serve/options.h"
#include "services/cli/bench_serve/summary.h"

namespace baton::bench {

struct Point {
  std::string title;  // Such as "16 at once".
  Load load;
  Measurement measurement;
  Summary summary;
};

struct Run {
  Options options;
  absl::Time started;
  std::string model;
  PromptStyle style;
  int skipped_rows = 0;  // Of a trace, as too long for the model.
  std::vector<std::string> notes;
  std::vector<Point> points;

  bool interrupted() const { return !points.empty() && points.back().measurement.interrupted; }
};

class SweepObserver {
 public:
  virtual ~SweepObserver() = default;

  virtual bool StopRequested() = 0;
  // Once all is known but the points.
  virtual void OnStart(const Run& run) = 0;
  virtual void OnProgress(std::string_view title, const Progress& progress) = 0;
  virtual void OnPoint(const Run& run, const Point& point) = 0;
};

// A stop during a point ends the run with what was measured. An earlier one is Cancelled.
absl::StatusOr<Run> RunSweep(Options options, SweepObserver& observer);

}  // namespace baton::bench
