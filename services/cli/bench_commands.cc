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

// The benchmarks that link UCX or CUDA are programs of their own.
absl::Status Become(const std::filesystem::path& program, int argc, const char* const* argv) {
  std::vector<const char*> arguments(argv, argv + argc);
  arguments.front() = program.c_str();
  arguments.push_back(nullptr);
  execv(program.c_str(), const_cast<char* const*>(arguments.data()));
  const int cause = errno;
  return absl::ErrnoToStatus(cause, absl::StrCat("cannot start ", program.string()));
}

absl::Status BenchTransfer(int argc, const char* const* argv) {
  ABSL_ASSIGN_OR_RETURN(const std::filesystem::path program, FindSibling("baton-bench-transfer"));
  return Become(program, argc, argv);
}

absl::Status BenchKernels(int argc, const char* const* argv) {
  const absl::StatusOr<std::filesystem::path> program = FindSibling("baton-bench-kernels");
  if (!program.ok())
    return WithContext(program.status(), "this benchmark needs a build with CUDA (./dev --cuda build)");
  return Become(*program, argc, argv);
}

constexpr std::array kBenchmarks = {
    Command{"kernels", "Time the GPU's kernels against their rooflines and cuBLASLt", BenchKernels},
    Command{"plan", "Simulate fleets under a trace, and recommend the numbers of workers", BenchPlan},
    Command{"serve", "Measure a server's latency and throughput under load", BenchServe},
    Command{"transfer", "Time one prompt's KV between two processes, by each path", BenchTransfer},
};

}  // namespace

absl::Status Bench(int argc, const char* const* argv) {
  return RunCommand({"baton bench", "Benchmarks.", kBenchmarks}, argc, argv);
}

}  // namespace baton::cli
