// The serves that wait for their readers. A serve comes from the caller and names a peer, while the reader
// asks for it on a line, which names only a process. They meet here, by the reader's token and the pull's id.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "base/byte_range.h"
#include "base/ids.h"
#include "kv_transfer/nccl_line.h"
#include "kv_transfer/nccl_wire.h"
#include "kv_transfer/patience.h"
#include "kv_transfer/transport.h"

namespace baton::nccl {

// Thread-safe. It reports every serve, apart from those that Take hands out.
class Serves {
 public:
  struct Taken {
    PeerId peer;
    std::vector<ByteRange> ranges;  // Merged.
  };

  Serves(uint64_t pool_bytes, double patience_seconds, Transport::Listener& listener)
      : pool_bytes_(pool_bytes), patience_seconds_(patience_seconds), listener_(listener) {}

  void AddPeer(PeerId peer, const PoolAddress& reader);
  // Also cuts the line that took its serves.
  void RemovePeer(PeerId peer);
  void Add(PeerId peer, PullId pull, std::vector<ByteRange> ranges);

  // Waits for that serve, for as long as the patience and the line last.
  absl::StatusOr<Taken> Take(Token reader, PullId pull, const std::shared_ptr<Line>& line);
  // The reader is busy with a join or a transfer, so it is no fault that its other serves wait.
  void Renew(Token reader);
  // Gives up the serves of readers that have stopped asking, which would hold their blocks for ever. Call it
  // every Patience::kInterval.
  void Expire();

 private:
  using Waiting = std::map<PullId, std::vector<ByteRange>>;

  struct Peer {
    PoolAddress reader;
    Patience patience;
    Waiting waiting;
    std::weak_ptr<Line> line;
  };

  bool Keep(PeerId peer, PullId pull, std::vector<ByteRange> ranges);
  void Report(PeerId peer, const Waiting& serves);

  const uint64_t pool_bytes_;
  const double patience_seconds_;
  Transport::Listener& listener_;

  std::mutex mutex_;
  std::condition_variable added_;
  std::map<PeerId, Peer> peers_;
};

}  // namespace baton::nccl
