#include "services/cli/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace baton::cli {
namespace {

using Clock = std::chrono::steady_clock;

// Launchers such as timeout(1) signal a process and then its group. That is one request, not two.
constexpr std::chrono::milliseconds kSameRequestWindow(100);

std::atomic<Clock::time_point> first_stop_signal;

void OnStopSignal(int signal) {
  const Clock::time_point now = Clock::now();
  Clock::time_point first;
  if (first_stop_signal.compare_exchange_strong(first, now)) return;
  if (now - first > kSameRequestWindow) _exit(128 + signal);
}

// U+0080 to U+009F, in UTF-8.
bool StartsWithC1Control(std::string_view text) {
  return text.size() >= 2 && text[0] == '\xc2' && (static_cast<unsigned char>(text[1]) & 0xe0U) == 0x80;
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r') continue;
    const bool c1_control = StartsWithC1Control(text.substr(i));
    if (c1_control) ++i;
    const auto byte = static_cast<unsigned char>(text[i]);
    if (c1_control || (absl::ascii_iscntrl(byte) && byte != '\n' && byte != '\t')) {
      absl::StrAppendFormat(&result, "\\x%02x", byte);
    } else {
      result += text[i];
    }
  }
  return result;
}

void Print(std::string_view text) {
  std::fputs(Printable(text).c_str(), stdout);
  std::fflush(stdout);
}

std::string FormatTable(const std::vector<std::vector<std::string>>& rows) {
  constexpr size_t kGap = 2;
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string table;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      table += row[i];
      if (i + 1 < row.size()) table.append(widths[i] - row[i].size() + kGap, ' ');
    }
    table += '\n';
  }
  return table;
}

void WatchStopSignals() {
  struct sigaction action{};
  action.sa_handler = OnStopSignal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

bool StopRequested() { return first_stop_signal.load() != Clock::time_point(); }

}  // namespace baton::cli
