#include "services/router/generation/outcome.h"

#include <algorithm>

#include "absl/strings/cord.h"

namespace baton::router {
namespace {

constexpr std::string_view kQuotingMark = "baton/may-quote-prompt";

}  // namespace

std::string_view DescribeFinish(const Outcome& outcome) {
  if (!outcome.status.ok()) return absl::IsCancelled(outcome.status) ? "abort" : "error";
  if (outcome.cut_off_choices == 0) return "stop";
  return outcome.stopped_choices == 0 ? "length" : "stop,length";
}

Stages SplitTime(const Outcome& outcome, absl::Time end) {
  const RequestTimes& times = outcome.times;
  // Workers report their queueing with the first token, so until then it is all that is known.
  if (!times.first_token) return {.queue = end - times.arrival};
  const absl::Duration to_first_token = *times.first_token - times.arrival;
  const absl::Duration queue = std::clamp(times.queued, absl::ZeroDuration(), to_first_token);
  const absl::Time decode_start = outcome.decode_start.value_or(end);
  return {.queue = queue,
          .prefill = to_first_token - queue,
          .transfer = decode_start - *times.first_token,
          .decode = end - decode_start};
}

absl::Status MarkAsQuoting(absl::Status error) {
  error.SetPayload(kQuotingMark, absl::Cord());
  return error;
}

bool MayQuotePrompt(const absl::Status& error) { return error.GetPayload(kQuotingMark).has_value(); }

}  // namespace baton::router
