// `baton bench transfer`: how fast one prompt's KV moves between two processes, by each path.
#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "services/bench_transfer/measure.h"
#include "services/bench_transfer/report.h"
#include "services/bench_transfer/source.h"
#include "services/bench_transfer/workload.h"
#include "services/common/flags.h"
#include "services/common/process.h"

namespace baton::bench {
namespace {

struct Options {
  Workload workload;
  std::vector<std::string> rows;
  std::string json_file;
  std::string source_of;
};

std::vector<std::string> RowNames() {
  std::vector<std::string> names(kRows.size());
  std::ranges::transform(kRows, names.begin(), [](const Row& row) { return std::string(row.name); });
  return names;
}

Options ParseFlags(int argc, const char* const* argv) {
  Options options;
  Workload& workload = options.workload;
  FlagSet flags("baton bench transfer",
                "Times one prompt's KV between two processes on this machine, by each path.");
  flags.Add("--blocks", &workload.blocks, "Blocks of the prompt").Range(1, 1 << 16);
  flags.Add("--block-bytes", &workload.block_bytes, "Size of a block, a multiple of 16")
      .Range(16, 1 << 30)
      .Check([&workload](std::string_view /*text*/) {
        return workload.block_bytes % 16 == 0 ? absl::OkStatus()
                                              : InvalidArgument("must be a multiple of 16");
      });
  flags.Add("--gpu", &workload.gpu_index, "The GPU that both processes use").AtLeast(0);
  flags.Add("--seconds", &workload.seconds, "Length of each timing").Range(0, 600);
  flags.Add("--rows", &options.rows, absl::StrCat("Some of ", absl::StrJoin(RowNames(), ", ")));
  flags.Add("--json", &options.json_file, "File that also gets the results");
  flags.Add(std::string(Source::kFlag), &options.source_of, "How the benchmark starts its second process")
      .OneOf(RowNames());
  flags.Refuse("--url", "this benchmark starts its own two processes, and needs no cluster");
  flags.ParseOrExit(argc, argv);
  return options;
}

void Print(const std::string& text) {
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
}

std::vector<Outcome> MeasureRows(const Options& options) {
  std::vector<Outcome> outcomes;
  std::map<bool, double> ceilings;  // By Row::on_gpu.
  Print(TableHead(options.workload));
  for (const Row& row : kRows) {
    if (!options.rows.empty() && std::ranges::count(options.rows, row.name) == 0) continue;
    const absl::Status available = CheckAvailable(row, options.workload);
    Outcome outcome = {&row, available.ok(), available.ok() ? Measure(row, options.workload) : available};
    if (outcome.figures.ok()) {
      const double speed = outcome.figures->bytes_per_second;
      if (row.transport.empty()) ceilings[row.on_gpu] = speed;
      if (ceilings.contains(row.on_gpu)) outcome.share_of_copy = speed / ceilings[row.on_gpu];
    }
    Print(TableLine(outcomes.emplace_back(outcome)));
  }
  return outcomes;
}

absl::Status Run(const Options& options) {
  if (!options.source_of.empty()) {
    return Source::Run(*std::ranges::find(kRows, options.source_of, &Row::name), options.workload);
  }
  for (const std::string& name : options.rows) {
    if (std::ranges::count(kRows, name, &Row::name) > 0) continue;
    return InvalidArgument("--rows has '", name, "' but the rows are ", absl::StrJoin(RowNames(), ", "));
  }
  const auto cannot_write = [&] {
    return absl::ErrnoToStatus(errno, "cannot write --json " + options.json_file);
  };
  std::ofstream json;
  if (!options.json_file.empty()) json.open(options.json_file);
  if (!json) return cannot_write();

  const std::vector<Outcome> outcomes = MeasureRows(options);
  if (json.is_open() && !(json << ToJson(options.workload, outcomes) << std::flush)) return cannot_write();
  for (const Outcome& outcome : outcomes) {
    if (outcome.available && !outcome.figures.ok())
      return WithContext(outcome.figures.status(), outcome.row->name);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace baton::bench

int main(int argc, char** argv) {
  baton::InitProcess("baton");
  const absl::Status status = baton::bench::Run(baton::bench::ParseFlags(argc, argv));
  if (!status.ok()) baton::ExitWithError(status);
  return 0;
}
