#include "engine/hub/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "base/numbers.h"

namespace baton::hub {
namespace {

constexpr absl::Duration kBarInterval = absl::Milliseconds(100);
constexpr absl::Duration kLineInterval = absl::Seconds(5);
constexpr size_t kMaxBarWidth = 30;

size_t TerminalWidth() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

Progress::Progress(std::string name, uint64_t done_bytes, uint64_t total_bytes, bool enabled)
    : name_(std::move(name)),
      total_bytes_(total_bytes),
      enabled_(enabled && total_bytes >= kSmallestShownBytes),
      on_terminal_(isatty(STDERR_FILENO) == 1),
      start_(absl::Now()),
      start_bytes_(done_bytes) {
  if (enabled_) Show(done_bytes, start_);
}

Progress::~Progress() {
  if (enabled_ && on_terminal_) absl::FPrintF(stderr, "\n");
}

void Progress::Update(uint64_t done_bytes) {
  if (!enabled_) return;
  start_bytes_ = std::min(start_bytes_, done_bytes);  // A download may start over.
  const absl::Time now = absl::Now();
  if (done_bytes == total_bytes_ || now - last_shown_ >= (on_terminal_ ? kBarInterval : kLineInterval)) {
    Show(done_bytes, now);
  }
}

void Progress::Show(uint64_t done_bytes, absl::Time now) {
  last_shown_ = now;
  std::string figures =
      absl::StrFormat("%3d%% of %s", done_bytes * 100 / total_bytes_, HumanBytes(total_bytes_));
  if (done_bytes > start_bytes_ && now > start_) {
    const double rate = static_cast<double>(done_bytes - start_bytes_) / absl::ToDoubleSeconds(now - start_);
    absl::StrAppendFormat(&figures, ", %s/s", HumanBytes(static_cast<uint64_t>(rate)));
  }
  if (!on_terminal_) {
    absl::FPrintF(stderr, "Downloading %s: %s\n", name_, figures);
    return;
  }
  // A line that wraps cannot be drawn over.
  constexpr size_t kRoomForFigures = 36;
  const size_t columns = TerminalWidth() - 1;
  const size_t width = std::min(kMaxBarWidth, columns - std::min(columns, name_.size() + kRoomForFigures));
  std::string bar(done_bytes * width / total_bytes_, '#');
  bar.resize(width, '.');
  absl::FPrintF(stderr, "\r%s\033[K", absl::StrFormat("%s [%s] %s", name_, bar, figures).substr(0, columns));
}

}  // namespace baton::hub
