// Waits for launched steps on a thread of its own, so that the engine's thread never blocks on the device and
// can answer peers and routers in the middle of a step.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/time/time.h"
#include "engine/backend/backend.h"
#include "engine/core/instant.h"

namespace baton {

class StepWaiter {
 public:
  // `on_result` is called on the waiter's thread, once per step and in order, until one has failed.
  StepWaiter(Backend* backend, absl::AnyInvocable<void(absl::StatusOr<StepResult>)> on_result)
      : backend_(*backend),
        on_result_(std::move(on_result)),
        thread_([this](const std::stop_token& stop) { Run(stop); }) {}

  void OnLaunched() {
    const std::scoped_lock lock(mutex_);
    ++launched_;
    wake_.notify_one();
  }

  // How long it has been waiting for the current step; zero if there is none.
  absl::Duration StepAge() const {
    const Instant since = waiting_since_;
    return since == Instant() ? absl::ZeroDuration()
                              : absl::FromChrono(std::chrono::steady_clock::now() - since);
  }

 private:
  void Run(const std::stop_token& stop) {
    for (bool ok = true; ok && TakeLaunch(stop);) {
      waiting_since_ = std::chrono::steady_clock::now();
      absl::StatusOr<StepResult> result = backend_.Wait();
      waiting_since_ = Instant();
      ok = result.ok();
      on_result_(std::move(result));
    }
  }

  bool TakeLaunch(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    if (!wake_.wait(lock, stop, [this] { return launched_ > 0; })) return false;
    --launched_;
    return true;
  }

  Backend& backend_;
  absl::AnyInvocable<void(absl::StatusOr<StepResult>)> on_result_;
  std::mutex mutex_;
  std::condition_variable_any wake_;
  int launched_ = 0;
  std::atomic<Instant> waiting_since_;
  std::jthread thread_;
};

}  // namespace baton
