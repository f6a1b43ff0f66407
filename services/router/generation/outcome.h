// How a request went: what its log line and its spans say of it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "services/router/generation/router_metrics.h"
#include "services/router/generation/sink.h"

namespace baton::router {

// Counts are sums over the request's prompts. The workers and the times are its first prompt's.
struct Outcome {
  absl::Status status;  // Cancelled if the client left.
  int stopped_choices = 0;
  int cut_off_choices = 0;
  Usage usage;
  int restored_tokens = 0;
  int preemptions = 0;
  int migrations = 0;

  // Each is empty if no such worker has answered.
  std::string decode_worker;
  std::string prefill_worker;
  std::string kv_path;
  int64_t kv_bytes = 0;
  double kv_read_seconds = 0;

  RequestTimes times;
  // When the decode worker had the prompt's KV. Unset if the request ended before that.
  std::optional<absl::Time> decode_start;
};

// "stop", "length", "stop,length" if choices differ, "abort" or "error".
std::string_view DescribeFinish(const Outcome& outcome);

// A request's life in four parts, one after the other and none negative.
struct Stages {
  absl::Duration queue;
  absl::Duration prefill;
  absl::Duration transfer;  // Only what prefill did not hide.
  absl::Duration decode;

  absl::Duration total() const { return queue + prefill + transfer + decode; }
};

Stages SplitTime(const Outcome& outcome, absl::Time end);

// Marks an error whose message may quote the prompt, which logs then keep to themselves.
absl::Status MarkAsQuoting(absl::Status error);
bool MayQuotePrompt(const absl::Status& error);

}  // namespace baton::router
