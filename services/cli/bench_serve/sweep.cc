#include "services/cli/bench_serve/sweep.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/numbers.h"
#include "base/status.h"
#include "services/cli/bench_serve/server.h"

namespace baton::bench {
namespace {

// Keeps counts of tokens within an int where the server states no limit.
constexpr int kLongestContext = 1'000'000'000;

std::string Title(const Workload& workload, const Load& load) {
  std::vector<std::string> parts;
  const auto* const trace = std::get_if<TraceWorkload>(&workload);
  if (trace != nullptr && trace->self_timed) parts.emplace_back("the trace's pace");
  if (std::isfinite(load.rate)) parts.push_back(absl::StrCat(load.rate, " a second"));
  if (load.max_concurrency) {
    parts.push_back(
        absl::StrCat(parts.empty() ? "" : "at most ", WithCommas(*load.max_concurrency), " at once"));
  }
  return parts.empty() ? "all at once" : absl::StrJoin(parts, ", ");
}

absl::Status FitWorkload(const Server& server, Run& run) {
  const int wanted = std::ranges::max(run.options.loads, {}, &Load::conversations).conversations;
  const int limit = server.max_model_len.value_or(kLongestContext);
  ABSL_ASSIGN_OR_RETURN(run.skipped_rows, FitToContext(run.options.workload, limit, wanted));
  if (run.skipped_rows > 0) {
    run.notes.push_back(absl::StrCat(WithCommas(run.skipped_rows),
                                     " of the trace's rows are skipped, as longer than the model's ",
                                     WithCommas(limit), " tokens"));
  }
  const auto* const trace = std::get_if<TraceWorkload>(&run.options.workload);
  if (trace != nullptr && std::ssize(trace->rows) > wanted) {
    run.notes.push_back(absl::StrCat("--num-prompts ends the trace after ", WithCommas(wanted), " of its ",
                                     WithCommas(std::ssize(trace->rows)), " usable rows"));
  }
  return absl::OkStatus();
}

// Each `stage` of a run has prompts of its own.
Measurement Measure(Client& client, const Run& run, const Load& load, size_t stage, bool warm_up,
                    SweepObserver& observer) {
  const Options& options = run.options;
  std::vector<Conversation> plan =
      PlanConversations(options.workload, load, options.seed, SubKey(options.prompt_seed, stage));
  if (warm_up) {
    for (Conversation& conversation : plan) conversation = {.turns = {conversation.turns.front()}};
  }
  const std::string title = warm_up ? "warm-up" : Title(options.workload, load);
  const auto on_tick = [&](const Progress& progress) {
    observer.OnProgress(title, progress);
    return !observer.StopRequested();
  };
  return Drive(client, plan,
               {.style = run.style,
                .max_concurrency = load.max_concurrency,
                .think_seconds = options.think_seconds,
                .timeout_seconds = options.server.request_timeout_seconds,
                .on_tick = on_tick});
}

}  // namespace

absl::StatusOr<Run> RunSweep(Options given, SweepObserver& observer) {
  ABSL_ASSIGN_OR_RETURN(const Server server,
                        ReachServer(given.server, [&] { return observer.StopRequested(); }));
  Run run{.options = std::move(given), .started = absl::Now(), .model = server.model, .style = server.style};
  const Options& options = run.options;
  run.notes = options.workload_notes;
  run.notes.insert(run.notes.end(), server.notes.begin(), server.notes.end());
  ABSL_RETURN_IF_ERROR(FitWorkload(server, run));
  observer.OnStart(run);

  const Load warmup{.conversations = options.warmups,
                    .max_concurrency = options.loads.front().max_concurrency};
  if (Measure(*server.client, run, warmup, 0, /*warm_up=*/true, observer).interrupted) {
    return absl::CancelledError("interrupted");
  }

  const Expectations expectations{.full_answers = options.server.requests.sampling.ignore_eos,
                                  .no_cache_hits = !SharesPrefixes(options.workload)};
  for (const Load& load : options.loads) {
    Point point{.title = Title(options.workload, load), .load = load};
    point.measurement =
        Measure(*server.client, run, load, 1 + run.points.size(), /*warm_up=*/false, observer);
    point.summary = Summarise(point.measurement, options.report.limits, expectations);
    observer.OnPoint(run, run.points.emplace_back(std::move(point)));
    if (run.interrupted()) break;
  }
  return run;
}

}  // namespace baton::bench
