// Moves byte ranges between workers' pools. A transport knows no model, block or request.
//
// The reader pulls, so only a worker ever writes its own pool. The interface is two-sided all the same: the
// reader tells the source of each pull over its control stream, and the source calls Serve. A transport with
// one-sided reads has nothing to do there; one without answers with sends, in order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/byte_range.h"
#include "base/ids.h"

namespace baton {

// The memory that peers may read and that pulls write. It outlives the transport.
struct PoolMemory {
  std::span<std::byte> bytes;
  bool on_gpu = false;  // If so, one whole cudaMalloc allocation on `gpu_index`.
  int gpu_index = 0;
};

struct TransportOptions {
  // The address that the worker listens on. With a loopback address, the transport listens on no other.
  std::string host = "127.0.0.1";
  // Refuse to move bytes over sockets: fail to start if there is no other path, and else fail such pulls.
  bool require_fast_path = false;
  // Peers may be on the pool's own GPU, which NCCL must be told.
  bool shares_gpu = false;
  // How long a two-sided transport lets a kernel or a serve wait for a peer.
  double patience_seconds = 3;
  // Whether UCX's transport reads a pool on its own GPU with a kernel, rather than with gets.
  bool use_gather_kernel = true;
};

// All methods are thread-safe, and none waits for a peer. Destruction aborts what is under way and calls the
// listener no more once it returns.
class Transport {
 public:
  // Called on the transport's own thread, or from within the call that started the work. Must not block.
  class Listener {
   public:
    // Exactly once for each Pull. From then on nothing writes its destination, whether it failed or not.
    // `path` is what really carried the bytes: "cuda_ipc", "cma", "tcp", "rc", "nccl" and so on, or "none"
    // if there were no bytes.
    virtual void OnPulled(PeerId peer, PullId pull, absl::StatusOr<std::string> path) = 0;
    // Exactly once for each Serve. From then on the transport itself no longer reads its source.
    virtual void OnServed(PeerId peer, PullId pull) = 0;

   protected:
    ~Listener() = default;
  };

  virtual ~Transport() = default;

  // Opaque bytes with which a peer reaches this pool.
  virtual std::string Address() const = 0;

  // If the address is bad or the peer cannot be reached, pulls from it fail and say why.
  virtual void Connect(PeerId peer, std::string address) = 0;
  // A hint that this side will pull from the peer: starts to open what the first pull would wait for.
  virtual void ExpectPulls(PeerId peer) = 0;
  // Ends the peer's pulls, with an error unless they have finished, and drops its endpoint and mappings.
  // Does nothing for a peer that is not connected.
  virtual void Disconnect(PeerId peer) = 0;

  // Reads the ranges, merging those that are neighbours on both sides. A range outside either pool is an
  // error. No `pull` is used twice, even with another peer.
  virtual void Pull(PeerId peer, PullId pull, std::vector<ByteRange> ranges) = 0;
  // The source's half of the same pull.
  virtual void Serve(PeerId peer, PullId pull, std::vector<ByteRange> ranges) = 0;
};

}  // namespace baton
