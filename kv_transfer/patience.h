#pragma once

#include <algorithm>
#include <chrono>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace baton {

// A limit on a wait that is checked at least every kInterval. A much longer gap means that this process was
// paused, and is not held against the peer.
class Patience {
 public:
  static constexpr std::chrono::milliseconds kInterval{100};

  // `awaited` is a literal that completes "waited 3 seconds for ...".
  Patience(double seconds, std::string_view awaited) : limit_(seconds), awaited_(awaited) {}

  absl::Status Check() {
    const Clock::time_point now = Clock::now();
    waited_ += std::min<Clock::duration>(now - checked_, 2 * kInterval);
    checked_ = now;
    if (waited_ <= limit_) return absl::OkStatus();
    return absl::DeadlineExceededError(absl::StrCat("waited ", limit_.count(), " seconds for ", awaited_));
  }

  void Renew() {
    waited_ = {};
    checked_ = Clock::now();
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::chrono::duration<double> limit_;
  std::string_view awaited_;
  Clock::duration waited_{};
  Clock::time_point checked_ = Clock::now();
};

}  // namespace baton
