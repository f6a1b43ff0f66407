// A pool with a transport on it, in this process or in a child.
#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kv_transfer/transport.h"

namespace baton {

inline constexpr uint64_t kPoolBytes = (uint64_t{8} << 20) + 24;
using Bytes = std::vector<uint8_t>;  // Unoptimised, a vector of std::byte is slow to fill.

// One way to run the conformance suite. A new transport adds its own to AllSetups.
struct TransportSetup {
  std::string name;
  absl::StatusOr<std::unique_ptr<Transport>> (*create)(PoolMemory, const TransportOptions&,
                                                       Transport::Listener*);
  bool on_gpu = false;
  std::map<std::string, std::string> environment;
  std::string path;
  TransportOptions options = {.shares_gpu = true, .patience_seconds = 60};
};

const std::vector<TransportSetup>& AllSetups();
const TransportSetup& SetupNamed(std::string_view name);
bool HasGpu();

// The first content of a pool.
Bytes RandomBytes(uint64_t seed);

// Host or GPU memory of kPoolBytes.
class TestPool {
 public:
  TestPool(bool on_gpu, uint64_t seed);
  ~TestPool();
  TestPool(const TestPool&) = delete;
  TestPool& operator=(const TestPool&) = delete;

  PoolMemory memory() const { return memory_; }
  Bytes Read() const;
  void Write(const Bytes& bytes);

 private:
  Bytes host_;
  PoolMemory memory_;
};

// Keeps what a transport reports, and dies if it reports anything twice.
class Recorder final : public Transport::Listener {
 public:
  void OnPulled(PeerId peer, PullId pull, absl::StatusOr<std::string> path) override;
  void OnServed(PeerId peer, PullId pull) override;

  // Both die rather than hang.
  absl::StatusOr<std::string> AwaitPulled(PullId pull);
  void AwaitServed(PullId pull);
  size_t pulls_ended();
  size_t serves_ended();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<PullId, absl::StatusOr<std::string>> pulled_;
  std::map<PullId, PeerId> served_;
};

class LocalNode {
 public:
  LocalNode(const TransportSetup& setup, uint64_t seed);

  TestPool pool;
  Recorder recorder;
  std::unique_ptr<Transport> transport;
};

// A LocalNode in a child process, which is killed with this object. No call waits unless it says so.
class RemoteNode {
 public:
  RemoteNode(const TransportSetup& setup, uint64_t seed);
  ~RemoteNode();
  RemoteNode(const RemoteNode&) = delete;
  RemoteNode& operator=(const RemoteNode&) = delete;

  pid_t pid() const { return pid_; }
  const std::string& address() const { return address_; }

  void Connect(PeerId peer, std::string_view address) const;
  void Disconnect(PeerId peer) const;
  void Pull(PeerId peer, PullId pull, std::span<const ByteRange> ranges) const;
  void Serve(PeerId peer, PullId pull, std::span<const ByteRange> ranges) const;

  // These wait for their effect.
  bool AwaitPulled(PullId pull) const;  // Whether it succeeded.
  void AwaitServed(PullId pull) const;
  void ForbidTracing() const;
  void Freeze() const;
  void Kill();

  void Thaw() const;

 private:
  pid_t pid_ = -1;
  int socket_ = -1;
  std::string address_;
};

// The child's main(). `arguments` follow kChildFlag.
inline constexpr std::string_view kChildFlag = "--remote-node";
int RunRemoteNode(std::span<char*> arguments);

}  // namespace baton
