// Writes lines to a descriptor that may stop taking them, such as a pipe that nobody reads.
#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/time/time.h"

namespace baton {

// Thread-safe. Lines end in a newline, and go out in order. What cannot go out waits in a backlog, and beyond
// `max_backlog_bytes` it is dropped: a line from `describe_drops` then marks the gap.
class LogWriter {
 public:
  LogWriter(int descriptor, size_t max_backlog_bytes,
            std::function<std::string(int64_t lines)> describe_drops);
  // Waits for the backlog.
  ~LogWriter();

  // Leaves the line to the writer's thread.
  void Post(std::string line);
  // Writes the line before returning if the descriptor has room and nothing is ahead of it, and otherwise
  // posts it.
  void Write(std::string line);
  // Whether the backlog went out in time.
  bool Flush(absl::Duration timeout);

 private:
  void Enqueue(std::string line);
  void Run();

  const int descriptor_;
  const size_t max_backlog_bytes_;
  const std::function<std::string(int64_t)> describe_drops_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::string> backlog_;
  size_t backlog_bytes_ = 0;
  int64_t dropped_ = 0;  // Since the backlog's last line.
  bool writing_ = false;
  bool stopped_ = false;
  std::thread thread_;  // Started when first needed: most programs never are behind.
};

}  // namespace baton
