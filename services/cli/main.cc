#include <array>
#include <csignal>

#include "absl/status/status.h"
#include "services/cli/command_table.h"
#include "services/cli/commands.h"
#include "services/cli/terminal.h"
#include "services/common/process.h"

namespace baton::cli {
namespace {

constexpr std::array kCommands = {
    Command{"serve", "Run a router and its workers on this machine", Serve},
    Command{"demo", "Start a small cluster, stream one answer and show which worker did what", Demo},
    Command{"chat", "Chat with a running cluster", Chat},
    Command{"status", "List a running cluster's workers, their load and their KV paths", ShowStatus},
    Command{"batch", "Run a file of requests in OpenAI's batch format", Batch},
    Command{"bench", "Run a benchmark", Bench},
};

int Run(int argc, const char* const* argv) {
  const absl::Status status = RunCommand(
      {"baton", "Baton serves language models, with prefill and decode on separate workers.", kCommands},
      argc, argv);
  if (absl::IsCancelled(status)) return 128 + SIGINT;
  // Part of the message may be a server's.
  if (!status.ok()) ExitWithError({status.code(), Printable(status.message())});
  return 0;
}

}  // namespace
}  // namespace baton::cli

int main(int argc, char** argv) {
  baton::InitProcess("baton");
  return baton::cli::Run(argc, argv);
}
