#include "services/router/generator.h"

#include <algorithm>
#include <cstdint>
#include <thread>

#include "absl/log/log.h"
#include "absl/random/random.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "base/numbers.h"
#include "base/status.h"
#include "services/router/generation/generation.h"
#include "services/router/generation/plan.h"

namespace baton::router {
namespace {

constexpr size_t kMaxRequestIdBytes = 256;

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

Generator::Generator(const ServedModel& model, Fleet& fleet, RouterMetrics& metrics,
                     const std::optional<std::string>& api_key, int max_backlog)
    : model_(model), fleet_(fleet), metrics_(metrics), max_backlog_(max_backlog), pool_(PoolThreads()) {
  if (api_key) key_digest_ = Sha256().Add(*api_key).Finish();
}

absl::Status Generator::Authorize(std::optional<std::string_view> authorization) const {
  if (!key_digest_) return absl::OkStatus();
  constexpr std::string_view kScheme = "Bearer ";
  if (!authorization || !absl::StartsWithIgnoreCase(*authorization, kScheme)) {
    return absl::UnauthenticatedError("this router needs an API key; send it as 'Authorization: Bearer KEY'");
  }
  // Comparing digests takes a time that says nothing about the key.
  const std::string_view key = absl::StripAsciiWhitespace(authorization->substr(kScheme.size()));
  if (Sha256().Add(key).Finish() != *key_digest_) return absl::UnauthenticatedError("the API key is wrong");
  return absl::OkStatus();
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

absl::StatusOr<GenerationId> Generator::Start(const GenerationRequest& request,
                                              std::shared_ptr<GenerationSink> sink, absl::Time arrival) {
  ABSL_RETURN_IF_ERROR(model_.CheckName(request.model));
  const std::optional<RequestLimits> limits = fleet_.Limits();
  if (!limits) return NoDecodeWorkerError();
  ABSL_ASSIGN_OR_RETURN(GenerationPlan plan, PlanGeneration(request, model_, *limits));
  return fleet_.Start(
      std::make_shared<Generation>(std::move(plan), model_, std::move(sink), metrics_, arrival));
}

absl::Status Generator::Health() const {
  if (draining_) return ShuttingDown();
  ABSL_RETURN_IF_ERROR(fleet_.Liveness());
  return fleet_.Limits() ? absl::OkStatus() : NoDecodeWorkerError();
}

void Generator::FinishDrain(absl::Time deadline) {
  closed_ = true;
  // A request goes from the pool to the fleet and back, and is in the next before it has left the last.
  const auto is_idle = [this] {
    return pool_.unfinished() == 0 && fleet_.unfinished_generations() == 0 && pool_.unfinished() == 0;
  };
  WaitUntil(is_idle, deadline);
  if (const int64_t left = fleet_.unfinished_generations(); left > 0) {
    LOG(WARNING) << left << " requests outlasted --drain-timeout-seconds, and are ended with an error";
    fleet_.FailAll(ShuttingDown());
  }
}

}  // namespace baton::router
