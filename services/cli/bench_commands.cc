#include <unistd.h>

#include <array>
#include <cerrno>
#include <filesystem>
#include <vector>

#include "base/status.h"
#include "services/cli/child_process.h"
#include "services/cli/command_table.h"
#include "services/cli/commands.h"

namespace baton::cli {
namespace {

// This process becomes that program, which links UCX and CUDA.
absl::Status BenchTransfer(int argc, const char* const* argv) {
  ABSL_ASSIGN_OR_RETURN(const std::filesystem::path program, FindSibling("baton-bench-transfer"));
  std::vector<const char*> arguments(argv, argv + argc);
  arguments.front() = program.c_str();
  arguments.push_back(nullptr);
  execv(program.c_str(), const_cast<char* const*>(arguments.data()));
  const int cause = errno;
  return absl::ErrnoToStatus(cause, absl::StrCat("cannot start ", program.string()));
}

constexpr std::array kBenchmarks = {
    Command{"serve", "Measure a server's latency and throughput under load", BenchServe},
    Command{"transfer", "Time one prompt's KV between two processes, by each path", BenchTransfer},
};

}  // namespace

absl::Status Bench(int argc, const char* const* argv) {
  return RunCommand({"baton bench", "Benchmarks.", kBenchmarks}, argc, argv);
}

}  // namespace baton::cli
