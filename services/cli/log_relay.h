// Merges the logs of a local cluster's services into our stderr.
#pragma once

#include <cstdint>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

namespace baton::cli {

enum class Verbosity : uint8_t {
  kAll,
  kProblems,  // Each distinct warning or error once, and whatever is no log line, such as download progress.
};

// One service's part in the log.
struct LogSource {
  std::string program_name;  // As the service marks its lines: "decode".
  std::string label;         // What takes its place: "decode-2".
  // The error with which it exited. It is kept instead of printed, since the other services often fail in the
  // same way, and the user should read it once.
  std::string exit_error;
};

class LogRelay {
 public:
  explicit LogRelay(Verbosity verbosity) : verbosity_(verbosity) {}

  // Takes a piece of a child's output. Thread-safe, with one thread for each source.
  void Relay(LogSource& source, std::string_view output);

 private:
  bool ShouldShow(std::string_view message);

  const Verbosity verbosity_;
  std::mutex mutex_;
  std::set<std::string> shown_problems_;
};

}  // namespace baton::cli
