// `baton serve` and `baton demo`.
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/log.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/numbers.h"
#include "base/status.h"
#include "services/cli/cluster_flags.h"
#include "services/cli/commands.h"
#include "services/cli/local_cluster.h"
#include "services/cli/router_api.h"
#include "services/cli/terminal.h"
#include "services/common/flags.h"
#include "services/common/net.h"

namespace baton::cli {
namespace {

constexpr std::string_view kDemoPrompt = "What is gravity? Answer in two sentences.";
constexpr int kDemoMaxTokens = 200;
constexpr absl::Duration kPollInterval = absl::Milliseconds(100);
// Workers report their counts with their heartbeats, at least once a second.
constexpr absl::Duration kCountsTimeout = absl::Seconds(3);

std::string DescribeWorkers(const ClusterOptions& options) {
  return absl::StrCat(options.prefill_workers, " prefill and ", options.decode_workers, " decode worker",
                      options.decode_workers == 1 ? "" : "s");
}

absl::Status ServeUntilStopped(LocalCluster& cluster) {
  while (!StopRequested()) {
    ABSL_RETURN_IF_ERROR(cluster.CheckServices());
    absl::SleepFor(kPollInterval);
  }
  LOG(INFO) << "stopping once the running requests are over; signal again to stop now";
  return absl::OkStatus();
}

struct TimedReply {
  ChatReply reply;
  absl::Duration to_first_token;
  absl::Duration first_to_last_token;
};

absl::StatusOr<TimedReply> PrintAnswer(const Endpoint& router, const ChatRequest& request) {
  const absl::Time start = absl::Now();
  std::optional<absl::Time> first;
  absl::Time last = start;
  const absl::StatusOr<ChatReply> reply = StreamChat(router, request, [&](std::string_view text) {
    last = absl::Now();
    if (!first) first = last;
    Print(text);
  });
  if (first) Print("\n");
  ABSL_RETURN_IF_ERROR(reply.status());
  return TimedReply{*reply, first.value_or(last) - start, last - first.value_or(last)};
}

bool AccountsFor(const ClusterStatus& status, const ChatReply& reply) {
  int64_t prompt_tokens = 0;
  int64_t generated_tokens = 0;
  for (const WorkerStatus& worker : status.workers) {
    if (worker.running_sequences > 0) return false;
    prompt_tokens += worker.computed_prompt_tokens;
    generated_tokens += worker.computed_generated_tokens;
  }
  // The last token is never fed back to the model.
  return prompt_tokens >= reply.prompt_tokens && generated_tokens >= reply.completion_tokens - 1;
}

absl::StatusOr<ClusterStatus> FetchStatusAfter(const Endpoint& router, const ChatReply& reply) {
  const absl::Time deadline = absl::Now() + kCountsTimeout;
  while (true) {
    absl::StatusOr<ClusterStatus> status = FetchStatus(router);
    if (!status.ok() || AccountsFor(*status, reply) || absl::Now() > deadline) return status;
    absl::SleepFor(kPollInterval);
  }
}

std::string DescribeWork(const ClusterStatus& status) {
  std::vector<std::vector<std::string>> rows = {
      {"WORKER", "ADDRESS", "DEVICE", "PROMPT TOKENS", "GENERATED TOKENS"}};
  for (const WorkerStatus& worker : status.workers) {
    rows.push_back({worker.role, worker.address, worker.device, WithCommas(worker.computed_prompt_tokens),
                    WithCommas(worker.computed_generated_tokens)});
  }
  return FormatTable(rows);
}

std::string DescribeTransfer(const ChatReply& reply) {
  if (!reply.transfer) return "No KV cache moved: the decode worker computed the prompt itself.\n";
  return absl::StrFormat("KV cache moved from prefill to decode: %s bytes (%s) over %s, in %.1f ms.\n",
                         WithCommas(static_cast<int64_t>(reply.transfer->bytes)),
                         HumanBytes(reply.transfer->bytes), reply.transfer->path,
                         reply.transfer_seconds * 1e3);
}

std::string DescribeSpeed(const TimedReply& timed) {
  std::string text =
      absl::StrFormat("First token after %.0f ms", absl::ToDoubleMilliseconds(timed.to_first_token));
  if (const int64_t more = timed.reply.completion_tokens - 1;
      more > 0 && timed.first_to_last_token > absl::ZeroDuration()) {
    absl::StrAppendFormat(&text, ", then %d more at %.1f tokens/s", more,
                          static_cast<double>(more) / absl::ToDoubleSeconds(timed.first_to_last_token));
  }
  return text + (timed.reply.finish_reason == "length" ? ", until --max-tokens.\n" : ".\n");
}

absl::Status AskAndExplain(const Endpoint& router, const std::string& prompt, int max_tokens) {
  Print(absl::StrCat("\n> ", prompt, "\n\n"));
  ABSL_ASSIGN_OR_RETURN(
      const TimedReply timed,
      PrintAnswer(router, {.messages = {{"user", prompt}}, .temperature = 0, .max_tokens = max_tokens}));
  ABSL_ASSIGN_OR_RETURN(const ClusterStatus status, FetchStatusAfter(router, timed.reply));
  Print(absl::StrCat("\n", DescribeWork(status), "\n", DescribeTransfer(timed.reply), DescribeSpeed(timed)));
  return absl::OkStatus();
}

}  // namespace

absl::Status Serve(int argc, const char* const* argv) {
  FlagSet flags("baton serve", "Runs a router and its workers on this machine, until SIGINT or SIGTERM.");
  std::optional<std::string> model;
  flags.Add("MODEL", &model, "The same as --model");
  ClusterOptions options;
  const ClusterFlags cluster_flags(flags, options);
  flags.ParseOrExit(argc, argv);
  if (model && flags.WasGiven("--model") && *model != options.model) {
    return InvalidArgument("the model is both '", *model, "' and --model '", options.model, "'; give one");
  }
  if (model) options.model = *model;

  WatchStopSignals();
  LocalCluster cluster(cluster_flags, Verbosity::kAll);
  if (const absl::Status status = cluster.Start(); !status.ok()) {
    return absl::IsCancelled(status) ? absl::OkStatus() : status;
  }
  const std::string& host = options.router.host;
  Print(absl::StrCat(
      "Serving ", options.model, options.router.client_tls.enabled() ? " on https://" : " on http://",
      JoinHostPort(host, cluster.router_ports().port), " and gRPC on ",
      JoinHostPort(host, cluster.router_ports().grpc_port), ", with ", DescribeWorkers(options), "\n"));
  absl::Status outcome = ServeUntilStopped(cluster);
  cluster.Stop();
  return outcome;
}

absl::Status Demo(int argc, const char* const* argv) {
  FlagSet flags("baton demo", "Starts a small cluster, streams one answer and shows which worker did what.");
  std::string prompt(kDemoPrompt);
  int max_tokens = kDemoMaxTokens;
  flags.Add("PROMPT", &prompt, "What to ask, in quotes");
  flags.Add("--max-tokens", &max_tokens, "The longest answer").AtLeast(1);
  ClusterOptions options;
  options.router.port = 0;
  options.router.grpc_port = 0;
  options.router.disaggregation = "always";
  const ClusterFlags cluster_flags(flags, options);
  flags.ParseOrExit(argc, argv);

  WatchStopSignals();
  absl::FPrintF(stderr, "Starting a router with %s for %s\n", DescribeWorkers(options), options.model);
  LocalCluster cluster(cluster_flags, Verbosity::kProblems);
  ABSL_RETURN_IF_ERROR(cluster.Start());
  absl::Status outcome = AskAndExplain(cluster.endpoint(), prompt, max_tokens);
  // A service that died explains a failed request better than the request's own error does.
  if (!outcome.ok()) cluster.CheckServices().IgnoreError();
  cluster.Stop();
  return outcome;
}

}  // namespace baton::cli
