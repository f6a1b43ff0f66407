#include "services/bench_transfer/report.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/json.h"
#include "base/numbers.h"

namespace baton::bench {
namespace {

constexpr char kColumns[] = "%-13s %-9s %9s %9s %8s %8s  %s\n";

Json RowToJson(const Outcome& outcome) {
  Json row = {{"name", outcome.row->name}};
  if (!outcome.figures.ok()) {
    row[outcome.available ? "error" : "absent"] = outcome.figures.status().message();
    return row;
  }
  const Figures& figures = *outcome.figures;
  if (!figures.path.empty()) row["path"] = figures.path;
  row["first_seconds"] = figures.first_seconds;
  row["alone_seconds"] = figures.alone_seconds;
  row["bytes_per_second"] = figures.bytes_per_second;
  if (outcome.share_of_copy) row["share_of_copy"] = *outcome.share_of_copy;
  return row;
}

}  // namespace

std::string TableHead(const Workload& workload) {
  return absl::StrCat(
      "A prompt is ", workload.blocks, " shuffled blocks of ", HumanBytes(workload.block_bytes),
      ". GB/s is with ", kQueuedPrompts, " prompts queued. Every byte is verified.\n\n",
      absl::StrFormat(kColumns, "ROW", "PATH", "FIRST, ms", "ALONE, ms", "GB/s", "OF COPY", "WHAT"));
}

std::string TableLine(const Outcome& outcome) {
  if (!outcome.figures.ok()) {
    return absl::StrFormat("%-13s %s: %s\n", outcome.row->name, outcome.available ? "FAILED" : "absent",
                           outcome.figures.status().message());
  }
  const Figures& figures = *outcome.figures;
  return absl::StrFormat(
      kColumns, outcome.row->name, figures.path.empty() ? "-" : figures.path,
      absl::StrFormat("%.2f", figures.first_seconds * 1e3),
      absl::StrFormat("%.3f", figures.alone_seconds * 1e3),
      absl::StrFormat("%.1f", figures.bytes_per_second / 1e9),
      outcome.share_of_copy ? absl::StrFormat("%.1f%%", *outcome.share_of_copy * 100) : "-",
      outcome.row->description);
}

std::string ToJson(const Workload& workload, std::span<const Outcome> outcomes) {
  Json report = {{"blocks", workload.blocks},
                 {"block_bytes", workload.block_bytes},
                 {"queued_prompts", kQueuedPrompts},
                 {"rows", Json::array()}};
  for (const Outcome& outcome : outcomes) report["rows"].push_back(RowToJson(outcome));
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace baton::bench
