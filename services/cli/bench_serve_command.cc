// `baton bench serve`: the terminal and the files. The work is in bench_serve/.
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>
#include <utility>

#include "absl/strings/str_format.h"
#include "base/numbers.h"
#include "base/status.h"
#include "services/cli/bench_serve/reports.h"
#include "services/cli/bench_serve/sweep.h"
#include "services/cli/bench_serve/tables.h"
#include "services/cli/commands.h"
#include "services/cli/terminal.h"

namespace baton::cli {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kBarColumns = 20;
constexpr const char* kEraseLine = "\r\x1b[K";

std::string ProgressLine(std::string_view title, const bench::Progress& progress) {
  const int64_t filled = kBarColumns * progress.ended / std::max<int64_t>(1, progress.planned);
  const double rate =
      progress.seconds > 0 ? static_cast<double>(progress.output_tokens) / progress.seconds : 0;
  return absl::StrFormat("[%-*s] %s/%s, %s running, %s failed, %s tokens/s, %.0f s: %s", kBarColumns,
                         std::string(filled, '#'), WithCommas(progress.ended), WithCommas(progress.planned),
                         WithCommas(progress.running), WithCommas(progress.failed), bench::Figure(rate),
                         progress.seconds, title);
}

// A line that wraps could not be erased.
size_t UsableColumns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col - 1 : 79;
}

class Display final : public bench::SweepObserver {
 public:
  explicit Display(const bench::ReportOptions& options)
      : show_tables_(!options.print_json), show_bar_(options.show_progress && isatty(STDERR_FILENO) == 1) {}
  ~Display() override { EraseBar(); }

  bool StopRequested() override { return cli::StopRequested(); }

  void OnStart(const bench::Run& run) override {
    if (show_tables_) Print(FormatTable(bench::SetupTable(run)));
  }

  void OnProgress(std::string_view title, const bench::Progress& progress) override {
    if (!show_bar_) return;
    absl::FPrintF(stderr, "%s%s", kEraseLine, ProgressLine(title, progress).substr(0, UsableColumns()));
    bar_is_up_ = true;
  }

  void OnPoint(const bench::Run& run, const bench::Point& point) override {
    EraseBar();
    bench::Table totals = bench::TotalsTable(run, point);
    totals.insert(totals.begin(),
                  {"Load", point.title + (point.measurement.interrupted ? " (interrupted)" : "")});
    ShowTable(totals);
    ShowTable(bench::LatencyTable(run, point));
    ShowTable(bench::FailureTable(point));
    for (const std::string& warning : point.summary.warnings) absl::FPrintF(stderr, "warning: %s\n", warning);
  }

  void ShowTable(const bench::Table& table) const {
    if (show_tables_ && !table.empty()) Print("\n" + FormatTable(table));
  }

 private:
  void EraseBar() {
    if (std::exchange(bar_is_up_, false)) std::fputs(kEraseLine, stderr);
  }

  const bool show_tables_;
  const bool show_bar_;
  bool bar_is_up_ = false;
};

absl::Status WriteError(const fs::path& path) {
  const int cause = errno;
  return absl::ErrnoToStatus(cause, "cannot write " + path.string());
}

// A run can take hours, so find out beforehand. An earlier file stays as it is until then.
absl::Status CheckWritable(const fs::path& path) {
  if (path.empty()) return absl::OkStatus();
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  if (fs::is_directory(path, ignored)) return InvalidArgument(path.string(), " is a folder; name a file");
  if (fs::exists(fs::symlink_status(path, ignored))) {
    return access(path.c_str(), W_OK) == 0 ? absl::OkStatus() : WriteError(path);
  }
  if (!std::ofstream(path)) return WriteError(path);
  fs::remove(path, ignored);
  return absl::OkStatus();
}

absl::Status Save(const fs::path& path, const std::string& content) {
  std::ofstream file(path);
  if (!(file << content << std::flush)) return WriteError(path);
  absl::FPrintF(stderr, "Wrote %s\n", Printable(path.string()));
  return absl::OkStatus();
}

// One output that fails does not keep the others from being written.
absl::Status WriteReports(const bench::Run& run) {
  const bench::ReportOptions& options = run.options.report;
  const std::string json = options.print_json || !options.json_file.empty() ? bench::JsonReport(run) : "";
  absl::Status status;
  if (options.print_json) Print(json);
  if (std::ferror(stdout) != 0) status = absl::AbortedError("cannot write the results to stdout");
  if (!options.json_file.empty()) status.Update(Save(options.json_file, json));
  if (!options.html_file.empty()) status.Update(Save(options.html_file, bench::HtmlReport(run)));
  return status;
}

}  // namespace

absl::Status BenchServe(int argc, const char* const* argv) {
  WatchStopSignals();
  ABSL_ASSIGN_OR_RETURN(bench::Options options, bench::ParseOptions(argc, argv));
  ABSL_RETURN_IF_ERROR(CheckWritable(options.report.json_file));
  ABSL_RETURN_IF_ERROR(CheckWritable(options.report.html_file));

  Display display(options.report);
  ABSL_ASSIGN_OR_RETURN(const bench::Run run, bench::RunSweep(std::move(options), display));
  if (run.points.size() > 1) display.ShowTable(bench::SweepTable(run));
  ABSL_RETURN_IF_ERROR(WriteReports(run));

  if (run.interrupted()) return absl::CancelledError("interrupted");
  if (std::ranges::any_of(run.points,
                          [](const bench::Point& point) { return point.summary.completed > 0; })) {
    return absl::OkStatus();
  }
  return absl::UnknownError("every request failed: " + run.points.front().summary.failures.front().example);
}

}  // namespace baton::cli
