// The source's side of one line: a communicator, and a thread that sends what the reader asks for.
#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "absl/status/status.h"
#include "kv_transfer/nccl_communicator.h"
#include "kv_transfer/nccl_line.h"
#include "kv_transfer/nccl_serves.h"
#include "kv_transfer/nccl_wire.h"
#include "kv_transfer/socket.h"
#include "kv_transfer/transport.h"

namespace baton::nccl {

// It runs until its line is cut, from either end.
class Sender {
 public:
  Sender(Device& device, Token own_token, Socket socket, Serves& serves, Transport::Listener& listener);
  // Waits for the thread, so Stop comes first unless it has finished.
  ~Sender() = default;

  void Stop();
  bool finished() const { return finished_; }

 private:
  void Run();
  // Returns only with an error.
  absl::Status Work(Communicator& communicator);
  absl::Status Send(const Want& want, const Serves::Taken& serve, Communicator& communicator);
  absl::Status Watch();

  Device& device_;
  const Token own_token_;
  const std::shared_ptr<Line> line_;
  Serves& serves_;
  Transport::Listener& listener_;
  Token reader_{};

  std::atomic<bool> finished_ = false;
  std::jthread thread_;
};

}  // namespace baton::nccl
