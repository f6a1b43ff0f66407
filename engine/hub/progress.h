// One download's progress on stderr: a bar on a terminal, and occasional lines in a log.
#pragma once

#include <cstdint>
#include <string>

#include "absl/time/time.h"

namespace baton::hub {

class Progress {
 public:
  static constexpr uint64_t kSmallestShownBytes = 1 << 20;

  // Shows nothing unless `enabled`, nor for a file too small to wait for.
  Progress(std::string name, uint64_t done_bytes, uint64_t total_bytes, bool enabled);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  // Ends the bar's line.
  ~Progress();

  void Update(uint64_t done_bytes);

 private:
  void Show(uint64_t done_bytes, absl::Time now);

  const std::string name_;
  const uint64_t total_bytes_;
  const bool enabled_;
  const bool on_terminal_;
  const absl::Time start_;
  uint64_t start_bytes_;
  absl::Time last_shown_;
};

}  // namespace baton::hub
