// A clock that jumps from one event to the next. Times are seconds from the start.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "engine/core/instant.h"

namespace baton::planning {

class Timeline {
 public:
  using Task = absl::AnyInvocable<void()>;

  double now() const { return now_; }
  Instant instant() const { return Instant(FromSeconds(now_)); }

  // Tasks for one time run in the order in which they were added.
  void At(double time, Task task) {
    events_.push_back({time, added_++, std::move(task)});
    std::ranges::push_heap(events_, Later());
  }

  // Runs the next task, or moves to `deadline` and returns false if there is none by then.
  bool RunNext(double deadline) {
    if (events_.empty() || events_.front().time > deadline) {
      now_ = std::max(now_, deadline);
      return false;
    }
    std::ranges::pop_heap(events_, Later());
    Event event = std::move(events_.back());
    events_.pop_back();
    now_ = event.time;
    event.task();
    return true;
  }

 private:
  struct Event {
    double time = 0;
    uint64_t order = 0;
    Task task;
  };

  struct Later {
    bool operator()(const Event& a, const Event& b) const {
      return std::tie(a.time, a.order) > std::tie(b.time, b.order);
    }
  };

  double now_ = 0;
  uint64_t added_ = 0;
  std::vector<Event> events_;
};

}  // namespace baton::planning
