#include "services/cli/log_relay.h"

#include <cstdio>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace baton::cli {

// The two forms are those of services/common/process.h: "name: error: message" at an exit, and
// "time name: message" otherwise.
void LogRelay::Relay(LogSource& source, std::string_view output) {
  const std::string mark = absl::StrCat(source.program_name, ": ");
  // An error of several lines goes on to the end of the output.
  if (!source.exit_error.empty() || absl::ConsumePrefix(&output, mark + "error: ")) {
    source.exit_error += output;
    return;
  }
  const std::string_view time = output.substr(0, output.find(' ') + 1);
  std::string_view message = output.substr(time.size());
  if (!absl::ConsumePrefix(&message, mark)) {
    absl::FPrintF(stderr, "%s", output);
  } else if (ShouldShow(message)) {
    std::fputs(absl::StrCat(time, source.label, ": ", message).c_str(), stderr);
  }
}

bool LogRelay::ShouldShow(std::string_view message) {
  if (verbosity_ == Verbosity::kAll) return true;
  if (!message.starts_with("warning: ") && !message.starts_with("error: ")) return false;
  const std::lock_guard lock(mutex_);
  return shown_problems_.emplace(message).second;
}

}  // namespace baton::cli
