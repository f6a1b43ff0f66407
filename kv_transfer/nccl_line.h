// The TCP connection beside a communicator. It carries the messages of nccl_wire.h, and its end is how either
// side learns that the other has died or given up.
#pragma once

#include <cstddef>
#include <mutex>
#include <span>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/status.h"
#include "kv_transfer/patience.h"
#include "kv_transfer/socket.h"

namespace baton::nccl {

// One thread uses it, and any may cut it.
class Line {
 public:
  explicit Line(Socket socket) : socket_(std::move(socket)) {}

  // Hangs up. From now on every call fails, with the first reason given, which this returns.
  absl::Status Cut(const absl::Status& reason);
  // Whether it is still up. Does not wait.
  absl::Status Check();

  template <typename Message>
  absl::Status Send(const Message& message) {
    return Write(std::as_bytes(std::span(&message, 1)));
  }

  // Without `patience`, waits until the line is cut.
  template <typename Message>
  absl::StatusOr<Message> Receive(Patience* patience = nullptr) {
    Message message;
    ABSL_RETURN_IF_ERROR(Read(std::as_writable_bytes(std::span(&message, 1)), patience));
    return message;
  }

 private:
  // OK unless `status` is an error or the line has been cut.
  absl::Status CutOnError(const absl::Status& status);
  absl::Status Write(std::span<const std::byte> bytes);
  absl::Status Read(std::span<std::byte> bytes, Patience* patience);

  const Socket socket_;
  std::mutex mutex_;
  absl::Status reason_;
};

}  // namespace baton::nccl
