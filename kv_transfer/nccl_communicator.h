// A non-blocking NCCL communicator of a source and a reader, with a stream of its own.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <future>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/byte_range.h"
#include "kv_transfer/nccl_library.h"
#include "kv_transfer/transport.h"

namespace baton::nccl {

// The kernels of all of a transport's communicators that may be waiting for a peer. Thread-safe.
class KernelLedger {
 public:
  uint64_t Add();
  void Remove(uint64_t kernel);
  // Returns once those that are there now have been removed.
  void AwaitEarlier();

 private:
  std::mutex mutex_;
  std::condition_variable removed_;
  std::set<uint64_t> running_;
  uint64_t added_ = 0;
};

// What a transport's communicators share.
struct Device {
  const Library library;
  const PoolMemory pool;
  const double patience_seconds;
  KernelLedger kernels;
};

// Stays on one thread. After an error it is only destroyed.
//
// Freeing a communicator waits for every kernel on the GPU, and meanwhile other threads' calls into CUDA may
// block. So while this one's kernel runs, its thread makes no such call, and stays free to abort it.
class Communicator {
 public:
  enum class Role : uint8_t { kSource, kReader };  // These are the ranks.
  // Polled during every wait, which its error ends.
  using Watch = absl::FunctionRef<absl::Status()>;

  Communicator(Device& device, Role role) : device_(device), role_(role) {}
  // Can take a second.
  ~Communicator();
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  // Runs a communicator of one rank, so that NCCL loads its kernels and shows its errors now, at start-up.
  static absl::Status Rehearse(Device& device);

  // For both sides' Join. It starts a thread in NCCL that ends only once they have called it.
  absl::StatusOr<UniqueId> NewId() const;
  // Also opens the connections, which NCCL would leave to the first send.
  absl::Status Join(const UniqueId& id, Watch watch);
  // Sends or receives the ranges, which are the same on both sides. Once it returns, with an error or not,
  // nothing of it touches the pool.
  absl::Status Move(std::span<const ByteRange> ranges, Watch watch);

 private:
  using Calls = absl::FunctionRef<absl::Status()>;

  absl::Status Initialise(const UniqueId& id, int ranks, Watch watch);
  absl::Status Post(const ByteRange& range);
  // Makes the calls as one group, and waits for its kernel.
  absl::Status Run(Calls calls, Watch watch);
  absl::Status AwaitKernel(Watch watch);
  // Waits until NCCL's own thread has finished the last call.
  absl::Status Settle(std::string_view action, Watch watch);
  Result State() const;
  void StartAbort();
  absl::Status ToStatus(Result result, std::string_view action) const;

  Device& device_;
  const Role role_;
  std::unique_ptr<Stream> stream_;
  void* handle_ = nullptr;  // Null again once the abort has started.
  std::future<void> aborted_;
};

}  // namespace baton::nccl
