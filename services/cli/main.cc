#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_format.h"
#include "services/cli/commands.h"
#include "services/cli/terminal.h"
#include "services/common/process.h"

namespace baton::cli {
namespace {

constexpr int kUsageExitCode = 2;

struct Command {
  std::string_view name;
  std::string_view summary;
  absl::Status (*run)(int argc, const char* const* argv);
};

constexpr std::array kCommands = {
    Command{"serve", "Run a router and its workers on this machine", Serve},
    Command{"demo", "Start a small cluster, stream one answer and show which worker did what", Demo},
    Command{"chat", "Chat with a running cluster", Chat},
    Command{"status", "List a running cluster's workers, their load and their KV paths", ShowStatus},
};

std::string Usage() {
  std::string text =
      "Baton serves language models, with prefill and decode on separate workers.\n\n"
      "Usage: baton COMMAND [FLAGS]\n\n";
  for (const Command& command : kCommands) {
    absl::StrAppendFormat(&text, "  %-8s%s\n", command.name, command.summary);
  }
  return text +
         "\n`baton COMMAND --help` lists a command's flags, and `baton --version` prints the version.\n";
}

int Run(int argc, const char* const* argv) {
  if (argc < 2) {
    std::fputs(Usage().c_str(), stderr);
    return kUsageExitCode;
  }
  const std::string_view name = argv[1];
  if (name == "--help" || name == "-h" || name == "help") {
    Print(Usage());
    return 0;
  }
  if (name == "--version") {
    Print(absl::StrFormat("baton %s\n", Version()));
    return 0;
  }
  const auto* const command = std::ranges::find(kCommands, name, &Command::name);
  if (command == kCommands.end()) {
    absl::FPrintF(stderr, "baton: unknown command '%s'\n\n%s", name, Usage());
    return kUsageExitCode;
  }
  const absl::Status status = command->run(argc - 1, argv + 1);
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
