#include "services/cli/batch_runner.h"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "services/cli/batch_lines.h"

namespace baton::cli {
namespace {

constexpr std::chrono::milliseconds kProgressInterval(100);
constexpr absl::Duration kFirstRetryDelay = absl::Milliseconds(100);
constexpr absl::Duration kLongestRetryDelay = absl::Seconds(1);
// Of results that wait for an earlier, slower request. No further one starts beyond this.
constexpr size_t kMaxHeldBytes = size_t{256} << 20;

class BatchRun {
 public:
  BatchRun(const Endpoint& router, std::istream& requests, std::ostream& results, const BatchOptions& options)
      : router_(router), requests_(requests), results_(results), options_(options) {}

  absl::Status Run() {
    std::vector<std::jthread> threads;
    threads.reserve(options_.max_concurrency);
    for (int i = 0; i < options_.max_concurrency; ++i) threads.emplace_back([this] { Work(); });
    std::unique_lock lock(mutex_);
    for (bool is_over = false; !is_over;) {
      is_over = over_.wait_for(lock, kProgressInterval,
                               [this] { return idle_threads_ == options_.max_concurrency; });
      status_.Update(options_.on_progress(counts_));
      if (!results_.flush()) status_.Update(absl::ErrnoToStatus(errno, "cannot write the results"));
    }
    // After an early end, the results beyond a gap are still worth having.
    for (const auto& [index, line] : held_) results_ << line;
    results_.flush();
    return status_;
  }

 private:
  struct Task {
    int64_t index;
    BatchRequest request;
  };

  void Work() {
    while (const std::optional<Task> task = Take()) {
      if (!task->request.error.ok()) {
        Record(task->index, ErrorLine(task->request, task->request.error), /*succeeded=*/false);
      } else {
        Send(*task);
      }
    }
    const std::scoped_lock lock(mutex_);
    ++idle_threads_;
    over_.notify_one();
  }

  std::optional<Task> Take() {
    // Apart from `mutex_`, so that input which is slow to come holds up no result.
    const std::scoped_lock input_lock(input_mutex_);
    {
      std::unique_lock lock(mutex_);
      while (status_.ok() && held_bytes_ > kMaxHeldBytes) written_.wait_for(lock, kProgressInterval);
      if (!status_.ok()) return std::nullopt;
    }
    for (std::string text; std::getline(requests_, text);) {
      ++lines_read_;
      // Files that were joined have a byte-order mark at each seam.
      const std::string_view json = absl::StripAsciiWhitespace(absl::StripPrefix(text, "\xef\xbb\xbf"));
      if (json.empty()) continue;
      BatchRequest request = ParseBatchLine(json, lines_read_);
      if (request.custom_id) {
        const auto [first, is_new] = first_lines_.try_emplace(*request.custom_id, lines_read_);
        if (!is_new) request.error = InvalidArgument("custom_id is also that of line ", first->second);
      }
      return Task{tasks_taken_++, std::move(request)};
    }
    if (requests_.bad()) Abandon(absl::ErrnoToStatus(errno, "cannot read the requests"));
    return std::nullopt;
  }

  void Send(const Task& task) {
    std::optional<absl::Time> first_failure;
    for (absl::Duration delay = kFirstRetryDelay;; delay = std::min(2 * delay, kLongestRetryDelay)) {
      int code = 0;
      std::string body;
      const absl::Status sent =
          SendRequest(router_, task.request.path, task.request.body, [&](int status, std::string_view piece) {
            code = status;
            body += piece;
            return absl::OkStatus();
          });
      if (absl::IsCancelled(sent)) return Abandon(sent);
      const bool is_away = !sent.ok() || code == 503;
      if (!is_away) first_failure.reset();
      if (is_away && !first_failure) first_failure = absl::Now();
      const bool is_out_of_time =
          is_away && absl::Now() - *first_failure >= absl::Seconds(options_.retry_seconds);
      // A 429 comes from a router that is working, so it is waited out.
      if ((is_away || code == 429) && !is_out_of_time && !IsAbandoned()) {
        absl::SleepFor(delay);
        continue;
      }
      Record(task.index, sent.ok() ? ResponseLine(task.request, code, body) : ErrorLine(task.request, sent),
             sent.ok() && code == 200);
      if (!sent.ok()) Abandon(sent);
      return;
    }
  }

  void Record(int64_t index, std::string line, bool succeeded) {
    const std::scoped_lock lock(mutex_);
    ++(succeeded ? counts_.succeeded : counts_.failed);
    held_bytes_ += line.size();
    held_.emplace(index, std::move(line));
    while (const auto next = held_.extract(tasks_written_)) {
      results_ << next.mapped();
      held_bytes_ -= next.mapped().size();
      ++tasks_written_;
    }
    written_.notify_one();
  }

  void Abandon(const absl::Status& error) {
    const std::scoped_lock lock(mutex_);
    status_.Update(error);
  }

  bool IsAbandoned() {
    const std::scoped_lock lock(mutex_);
    return !status_.ok();
  }

  const Endpoint& router_;
  std::istream& requests_;
  std::ostream& results_;
  const BatchOptions& options_;

  std::mutex input_mutex_;  // Guards `requests_` and the next three. Taken before `mutex_`.
  int64_t lines_read_ = 0;
  int64_t tasks_taken_ = 0;
  absl::flat_hash_map<std::string, int64_t> first_lines_;

  std::mutex mutex_;  // Guards `results_` and the rest.
  std::condition_variable written_;
  std::condition_variable over_;
  std::map<int64_t, std::string> held_;
  size_t held_bytes_ = 0;
  int64_t tasks_written_ = 0;
  int idle_threads_ = 0;
  BatchCounts counts_;
  absl::Status status_;
};

}  // namespace

absl::Status RunBatch(const Endpoint& router, std::istream& requests, std::ostream& results,
                      const BatchOptions& options) {
  return BatchRun(router, requests, results, options).Run();
}

}  // namespace baton::cli
