// `baton chat` and `baton status`.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <iostream>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/numbers.h"
#include "base/status.h"
#include "services/cli/commands.h"
#include "services/cli/endpoint_flags.h"
#include "services/cli/router_api.h"
#include "services/cli/terminal.h"
#include "services/common/flags.h"

namespace baton::cli {
namespace {

// Adds the flags that name a router to `flags`, and parses them all.
absl::StatusOr<Endpoint> ParseWithEndpoint(FlagSet& flags, int argc, const char* const* argv) {
  EndpointFlags endpoint(flags);
  flags.ParseOrExit(argc, argv);
  return endpoint.Read();
}

// The next line that is not blank, or nothing at the end of the input.
std::optional<std::string> ReadTurn(bool interactive) {
  while (true) {
    if (interactive) std::fputs("\n> ", stderr);
    std::string line;
    if (!std::getline(std::cin, line)) return std::nullopt;
    const std::string_view text = absl::StripSuffix(absl::StripPrefix(line, "\xef\xbb\xbf"), "\r");
    if (!absl::StripAsciiWhitespace(text).empty()) return std::string(text);
  }
}

// A turn that fails is left out of the conversation, so that the next one can succeed.
void TakeTurn(const Endpoint& router, std::string text, ChatRequest& conversation) {
  conversation.messages.push_back({"user", std::move(text)});
  bool answered = false;
  const absl::StatusOr<ChatReply> reply = StreamChat(router, conversation, [&](std::string_view piece) {
    answered = true;
    Print(piece);
  });
  if (answered) Print("\n");
  if (reply.ok()) {
    conversation.messages.push_back({"assistant", reply->text});
  } else {
    conversation.messages.pop_back();
    absl::FPrintF(stderr, "error: %s\n", Printable(reply.status().message()));
  }
}

std::string OrDash(const std::string& text) { return text.empty() ? "-" : text; }

std::vector<std::string> StatusRow(const WorkerStatus& worker) {
  const std::string paths =
      absl::StrJoin(worker.kv_paths, ", ", [](std::string* out, const KvTraffic& traffic) {
        absl::StrAppend(out, traffic.path, " ", HumanBytes(traffic.bytes));
      });
  return {worker.address,
          worker.role,
          worker.state,
          OrDash(worker.device),
          OrDash(worker.numerics_id),
          WithCommas(worker.running_sequences),
          WithCommas(worker.waiting_sequences),
          absl::StrCat(WithCommas(worker.blocks_in_use), "/", WithCommas(worker.num_blocks)),
          OrDash(paths)};
}

std::string DescribeStatus(const ClusterStatus& status) {
  std::vector<std::vector<std::string>> rows = {
      {"ADDRESS", "ROLE", "STATE", "DEVICE", "NUMERICS", "RUNNING", "WAITING", "KV BLOCKS", "KV PATHS"}};
  std::string details;
  for (const WorkerStatus& worker : status.workers) {
    rows.push_back(StatusRow(worker));
    if (!worker.detail.empty()) absl::StrAppend(&details, worker.address, ": ", worker.detail, "\n");
  }
  return absl::StrCat(status.model, ": ", status.ready ? "ready" : "not ready",
                      "; requests: ", WithCommas(status.running_requests), " running, ",
                      WithCommas(status.waiting_requests), " waiting\n\n", FormatTable(rows),
                      details.empty() ? "" : "\n", details);
}

}  // namespace

absl::Status Chat(int argc, const char* const* argv) {
  FlagSet flags("baton chat", "Chats with a running cluster. Each line of input is one turn.");
  ChatRequest conversation;
  std::optional<std::string> system;
  flags.Add("--model", &conversation.model, "A served name (default: the router's first)");
  flags.Add("--system", &system, "The system message (default: the chat template's)");
  flags.Add("--temperature", &conversation.temperature, "0 is greedy (default: the model's)").AtLeast(0);
  flags.Add("--max-tokens", &conversation.max_tokens, "The longest answer (default: no limit)").AtLeast(1);
  ABSL_ASSIGN_OR_RETURN(const Endpoint router, ParseWithEndpoint(flags, argc, argv));

  // A wrong address, key or name should show before the user has typed anything.
  ABSL_ASSIGN_OR_RETURN(const std::vector<std::string> names, FetchModelNames(router));
  const std::string model = conversation.model.value_or(names.front());
  if (std::ranges::find(names, model) == names.end()) {
    return InvalidArgument("--model is '", model, "' but ", router.url, " serves ",
                           absl::StrJoin(names, ", "));
  }
  if (system) conversation.messages.push_back({"system", *system});

  const bool interactive = isatty(STDIN_FILENO) == 1;
  if (interactive) absl::FPrintF(stderr, "Chatting with %s. Ctrl-D ends the chat.\n", Printable(model));
  while (std::optional<std::string> text = ReadTurn(interactive)) {
    TakeTurn(router, *std::move(text), conversation);
    if (std::ferror(stdout) != 0) return absl::AbortedError("cannot write the answer to stdout");
  }
  if (interactive) std::fputs("\n", stderr);
  return absl::OkStatus();
}

absl::Status ShowStatus(int argc, const char* const* argv) {
  FlagSet flags("baton status", "Lists a running cluster's workers, their load and their KV paths.");
  bool json = false;
  flags.Add("--json", &json, "Print the router's /status instead of a table");
  ABSL_ASSIGN_OR_RETURN(const Endpoint router, ParseWithEndpoint(flags, argc, argv));

  ABSL_ASSIGN_OR_RETURN(const ClusterStatus status, FetchStatus(router));
  Print(json ? status.json + "\n" : DescribeStatus(status));
  return absl::OkStatus();
}

}  // namespace baton::cli
