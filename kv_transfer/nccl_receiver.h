// The reader's side of one peer: a line, a communicator, and a thread that takes its pulls one by one.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/byte_range.h"
#include "base/ids.h"
#include "kv_transfer/nccl_communicator.h"
#include "kv_transfer/nccl_line.h"
#include "kv_transfer/nccl_wire.h"
#include "kv_transfer/transport.h"

namespace baton::nccl {

// Thread-safe. After its first error it stays failed.
class Receiver {
 public:
  Receiver(Device& device, Token own_token, PeerId peer, const absl::StatusOr<PoolAddress>& source,
           Transport::Listener& listener);
  // Waits for the thread, so Disconnect comes first.
  ~Receiver() = default;

  // Dials the source, unless that has been done.
  void Open();
  void Pull(PullId id, std::vector<ByteRange> ranges);
  void Disconnect();

  // Whether the destructor would return at once.
  bool finished() const { return !running_; }

 private:
  struct OpenPull {
    PullId id;
    std::vector<ByteRange> ranges;
  };

  void Run();
  // Returns only with an error.
  absl::Status Work(Communicator& communicator);
  absl::StatusOr<OpenPull> AwaitPull();
  absl::Status Fetch(const OpenPull& pull, Communicator& communicator);

  Device& device_;
  const Token own_token_;
  const PeerId peer_;
  const PoolAddress source_;
  Transport::Listener& listener_;

  std::mutex mutex_;  // Guards the next three, though the thread uses the line without it.
  absl::Status error_;
  std::deque<OpenPull> pulls_;  // Oldest first.
  std::optional<Line> line_;
  std::condition_variable changed_;

  std::atomic<bool> running_ = false;
  std::jthread thread_;
};

}  // namespace baton::nccl
