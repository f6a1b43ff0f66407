#include "services/router/generator.h"

#include <algorithm>
#include <cstdint>
#include <thread>

#include "absl/log/log.h"
#include "absl/random/random.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/numbers.h"
#include "base/status.h"
#include "services/router/generation/generation.h"
#include "services/router/generation/plan.h"

namespace baton::router {
namespace {

constexpr size_t kMaxRequestIdBytes = 256;
// For the requests that a drain has given up on to be told, and reported.
constexpr absl::Duration kTimeToFail = absl::Seconds(1);

// At least two, so that one huge prompt does not hold up every other request.
int PoolThreads() { return std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 2, 8); }

absl::Status ShuttingDown() { return absl::UnavailableError("the router is shutting down; try another"); }

}  // namespace

std::string ChooseRequestId(std::optional<std::string_view> given) {
  if (given && !given->empty() && given->size() <= kMaxRequestIdBytes &&
      std::ranges::all_of(*given, absl::ascii_isprint)) {
    return std::string(*given);
  }
  thread_local absl::BitGen random;
  return absl::StrFormat("%016x%016x", absl::Uniform<uint64_t>(random), absl::Uniform<uint64_t>(random));
}

Generator::Generator(ModelCatalog& models, RequestReporter& reporter, std::span<const std::string> api_keys,
                     int max_backlog)
    : models_(models), reporter_(reporter), max_backlog_(max_backlog), pool_(PoolThreads()) {
  for (const std::string& key : api_keys) key_digests_.push_back(Sha256().Add(key).Finish());
}

RequestRecord Generator::Open(std::string id, std::string_view route,
                              std::optional<std::string_view> traceparent,
                              std::optional<std::string_view> tracestate) const {
  return {.id = std::move(id),
          .route = route,
          .trace = traceparent ? ParseTraceContext(*traceparent, tracestate.value_or("")) : std::nullopt,
          .arrival = MonotonicNow(),
          .wall_arrival = absl::Now(),
          .model = models_.all().size() == 1 ? models_.all().front()->name() : ""};
}

absl::Status Generator::Authorize(std::optional<std::string_view> authorization) const {
  if (key_digests_.empty()) return absl::OkStatus();
  constexpr std::string_view kScheme = "Bearer ";
  if (!authorization || !absl::StartsWithIgnoreCase(*authorization, kScheme)) {
    return absl::UnauthenticatedError("this router needs an API key; send it as 'Authorization: Bearer KEY'");
  }
  // Comparing digests takes a time that says nothing about the key.
  const std::string_view key = absl::StripAsciiWhitespace(authorization->substr(kScheme.size()));
  const bool known = std::ranges::count(key_digests_, Sha256().Add(key).Finish()) > 0;
  return known ? absl::OkStatus() : absl::UnauthenticatedError("the API key is wrong");
}

absl::Status Generator::Offload(TaskQueue::Task task) {
  if (closed_) return ShuttingDown();
  if (pool_.unfinished() >= max_backlog_) {
    return absl::ResourceExhaustedError(
        absl::StrCat(WithCommas(static_cast<int64_t>(max_backlog_)),
                     " requests are waiting to be tokenized; try again shortly"));
  }
  pool_.Post(std::move(task));
  return absl::OkStatus();
}

absl::StatusOr<GenerationHandle> Generator::Start(
    const GenerationRequest& request, RequestRecord& record,
    absl::FunctionRef<std::shared_ptr<GenerationSink>(const ServedModel&)> make_sink) {
  ABSL_ASSIGN_OR_RETURN(const ModelCatalog::Target target, models_.Resolve(request.model));
  HostedModel* const hosted = target.hosted;
  record.model = hosted->name();
  if (target.adapter) record.adapter = request.model;
  record.prompt = DescribePrompt(request.prompts.front(), hosted->model, reporter_.log_options());
  const std::optional<RequestLimits> limits = hosted->fleet.Limits();
  if (!limits) return NoDecodeWorkerError();
  ABSL_ASSIGN_OR_RETURN(GenerationPlan plan, PlanGeneration(request, hosted->model, *limits));
  if (target.adapter) {
    if (target.adapter->digest.empty()) return NoAdapterError();
    for (Request& planned : plan.requests) planned.adapter = target.adapter->digest;
  }

  const SamplingParams& sampling = plan.requests.front().sampling;
  record.sampling = {.n = request.n,
                     .max_tokens = sampling.max_tokens,
                     .temperature = sampling.temperature,
                     .top_p = sampling.top_p};
  const absl::Time arrival = record.arrival;
  auto on_end = [this, record = std::move(record)](Outcome outcome) mutable {
    Report(std::move(record), std::move(outcome));
  };
  auto generation = std::make_shared<Generation>(std::move(plan), hosted->model, make_sink(hosted->model),
                                                 hosted->metrics, arrival, std::move(on_end));
  return GenerationHandle{&hosted->fleet, hosted->fleet.Start(std::move(generation))};
}

void Generator::Refuse(RequestRecord record, const absl::Status& error) {
  models_.CountRefusal(record.model, error.code());
  Outcome outcome{.status = error, .times = {.arrival = record.arrival}};
  Report(std::move(record), std::move(outcome));
}

absl::Status Generator::Health() const {
  if (draining_) return ShuttingDown();
  ABSL_RETURN_IF_ERROR(models_.Liveness());
  const auto can_serve = [](const auto& hosted) { return hosted->fleet.Limits().has_value(); };
  return std::ranges::any_of(models_.all(), can_serve) ? absl::OkStatus() : NoDecodeWorkerError();
}

void Generator::FinishDrain(absl::Time deadline) {
  closed_ = true;
  // A request goes from the pool to a fleet and back, and is in the next before it has left the last.
  const auto is_idle = [this] {
    return pool_.unfinished() == 0 && UnfinishedGenerations() == 0 && pool_.unfinished() == 0;
  };
  WaitUntil(is_idle, deadline);
  if (const int64_t left = UnfinishedGenerations(); left > 0) {
    LOG(WARNING) << left << " requests outlasted --drain-timeout-seconds, and are ended with an error";
    for (const auto& hosted : models_.all()) hosted->fleet.FailAll(ShuttingDown());
    WaitUntil(is_idle, MonotonicNow() + kTimeToFail);
  }
}

void Generator::Report(RequestRecord record, Outcome outcome) {
  record.stages = SplitTime(outcome, MonotonicNow());
  record.outcome = std::move(outcome);
  reporter_.Report(std::move(record));
}

int64_t Generator::UnfinishedGenerations() const {
  int64_t count = 0;
  for (const auto& hosted : models_.all()) count += hosted->fleet.unfinished_generations();
  return count;
}

}  // namespace baton::router
