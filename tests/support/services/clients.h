// Clients for tests of servers on loopback. Waits are bounded only so that a failure does not hang.
#pragma once

#include <grpcpp/grpcpp.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "services/common/stream.h"

namespace baton {

inline constexpr std::chrono::seconds kPatience{60};

bool Eventually(const std::function<bool()>& condition);

// A queue from any thread to the test's.
template <typename T>
class Inbox {
 public:
  void Push(T value) {
    const std::scoped_lock lock(mutex_);
    values_.push_back(std::move(value));
    arrived_.notify_all();
  }

  T Pop() {
    std::unique_lock lock(mutex_);
    if (!arrived_.wait_for(lock, kPatience, [this] { return !values_.empty(); })) {
      throw std::runtime_error("nothing arrived");
    }
    T value = std::move(values_.front());
    values_.pop_front();
    return value;
  }

  bool Empty() {
    const std::scoped_lock lock(mutex_);
    return values_.empty();
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<T> values_;
};

// What one end of a stream has been told.
template <typename In>
struct StreamLog {
  std::shared_ptr<Inbox<In>> messages = std::make_shared<Inbox<In>>();
  std::shared_ptr<Inbox<absl::Status>> closed = std::make_shared<Inbox<absl::Status>>();

  StreamCallbacks<In> Callbacks() const {
    return {.on_message = [inbox = messages](In message) { inbox->Push(std::move(message)); },
            .on_closed = [inbox = closed](const absl::Status& status) { inbox->Push(status); }};
  }
};

// A blocking TCP connection to 127.0.0.1, for speaking HTTP byte by byte.
class RawClient {
 public:
  explicit RawClient(int port);
  ~RawClient() { Close(); }
  RawClient(const RawClient&) = delete;
  RawClient& operator=(const RawClient&) = delete;

  void Send(std::string_view bytes) const;
  // Up to and including `end`; or all that came, if the connection ends first.
  std::string ReadThrough(std::string_view end);
  std::string ReadToEnd() { return ReadThrough({}); }
  void Close();

 private:
  int socket_;
  std::string received_;
};

// The whole reply, head included.
std::string HttpGet(int port, std::string_view path);

std::string Loopback(int port);

// What grpc.health.v1 says of `service`: "SERVING", "NOT_SERVING" or an error.
std::string GrpcHealth(int port, const std::string& service = "");

}  // namespace baton
