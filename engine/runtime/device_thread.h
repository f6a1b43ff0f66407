// Makes calls that block on the device, so that the engine's thread never does and can answer peers and
// routers in the middle of a step.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"
#include "engine/core/instant.h"

namespace baton {

class DeviceThread {
 public:
  // Returns whether it succeeded.
  using Call = absl::AnyInvocable<bool()>;

  DeviceThread() : thread_([this](const std::stop_token& stop) { Run(stop); }) {}

  // Calls are made in order, until one has failed.
  void Post(Call call) {
    const std::scoped_lock lock(mutex_);
    calls_.push_back(std::move(call));
    wake_.notify_one();
  }

  // How long the current call has lasted; zero if there is none.
  absl::Duration CallAge() const {
    const Instant since = calling_since_;
    return since == Instant() ? absl::ZeroDuration()
                              : absl::FromChrono(std::chrono::steady_clock::now() - since);
  }

 private:
  void Run(const std::stop_token& stop) {
    while (Call call = Take(stop)) {
      calling_since_ = std::chrono::steady_clock::now();
      const bool ok = call();
      calling_since_ = Instant();
      if (!ok) return;
    }
  }

  // Empty once the thread is to stop and no call is left.
  Call Take(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    if (!wake_.wait(lock, stop, [this] { return !calls_.empty(); })) return nullptr;
    Call call = std::move(calls_.front());
    calls_.pop_front();
    return call;
  }

  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::deque<Call> calls_;
  std::atomic<Instant> calling_since_;
  std::jthread thread_;
};

}  // namespace baton
