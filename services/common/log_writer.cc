#include "services/common/log_writer.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <string_view>
#include <utility>

namespace baton {
namespace {

// Lets lines gather, so that a busy service wakes the thread a hundred times a second at most.
constexpr absl::Duration kGatherTime = absl::Milliseconds(10);

bool HasRoom(int descriptor, int timeout_ms) {
  pollfd event{.fd = descriptor, .events = POLLOUT};
  return poll(&event, 1, timeout_ms) > 0;
}

void WriteAll(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {
      HasRoom(descriptor, /*timeout_ms=*/-1);
    } else if (errno != EINTR) {
      return;
    }
  }
}

// A write of up to PIPE_BUF is never interleaved with that of another process.
void WriteLines(int descriptor, const std::vector<std::string>& lines) {
  std::string batch;
  for (const std::string& line : lines) {
    if (batch.size() + line.size() > PIPE_BUF) WriteAll(descriptor, std::exchange(batch, {}));
    batch += line;
  }
  WriteAll(descriptor, batch);
}

}  // namespace

LogWriter::LogWriter(int descriptor, size_t max_backlog_bytes,
                     std::function<std::string(int64_t)> describe_drops)
    : descriptor_(descriptor),
      max_backlog_bytes_(max_backlog_bytes),
      describe_drops_(std::move(describe_drops)) {}

LogWriter::~LogWriter() {
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void LogWriter::Post(std::string line) {
  const std::lock_guard lock(mutex_);
  Enqueue(std::move(line));
}

void LogWriter::Write(std::string line) {
  std::unique_lock lock(mutex_);
  // A pipe that has room at all has room for PIPE_BUF.
  if (writing_ || !backlog_.empty() || line.size() > PIPE_BUF || !HasRoom(descriptor_, /*timeout_ms=*/0)) {
    return Enqueue(std::move(line));
  }
  writing_ = true;
  lock.unlock();
  WriteAll(descriptor_, line);
  lock.lock();
  writing_ = false;
  changed_.notify_all();
}

bool LogWriter::Flush(absl::Duration timeout) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, absl::ToChronoNanoseconds(timeout),
                           [this] { return !writing_ && backlog_.empty(); });
}

void LogWriter::Enqueue(std::string line) {
  if (backlog_bytes_ >= max_backlog_bytes_) {
    ++dropped_;
    return;
  }
  if (!thread_.joinable()) thread_ = std::thread([this] { Run(); });
  backlog_bytes_ += line.size();
  backlog_.push_back(std::move(line));
  if (backlog_.size() == 1) changed_.notify_all();
}

void LogWriter::Run() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return !writing_ && (stopped_ || !backlog_.empty()); });
    if (backlog_.empty()) return;
    changed_.wait_for(lock, absl::ToChronoNanoseconds(kGatherTime), [this] { return stopped_; });
    std::vector<std::string> lines = std::exchange(backlog_, {});
    const int64_t dropped = std::exchange(dropped_, 0);
    backlog_bytes_ = 0;
    writing_ = true;
    lock.unlock();
    if (dropped > 0) lines.push_back(describe_drops_(dropped));
    WriteLines(descriptor_, lines);
    lines.clear();
    lock.lock();
    writing_ = false;
    changed_.notify_all();
  }
}

}  // namespace baton
