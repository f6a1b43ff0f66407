#include "kv_transfer/nccl_serves.h"

#include <utility>

#include "base/status.h"
#include "kv_transfer/ranges.h"

namespace baton::nccl {

void Serves::AddPeer(PeerId peer, const PoolAddress& reader) {
  const std::scoped_lock lock(mutex_);
  peers_.emplace(peer, Peer{reader, Patience(patience_seconds_, "the reader to ask")});
}

void Serves::RemovePeer(PeerId peer) {
  std::unique_lock lock(mutex_);
  const auto removed = peers_.extract(peer);
  lock.unlock();
  if (!removed) return;
  if (const std::shared_ptr<Line> line = removed.mapped().line.lock()) {
    line->Cut(absl::CancelledError("the peer was disconnected")).IgnoreError();
  }
  Report(peer, removed.mapped().waiting);
}

void Serves::Add(PeerId peer, PullId pull, std::vector<ByteRange> ranges) {
  if (!Keep(peer, pull, std::move(ranges))) listener_.OnServed(peer, pull);
}

bool Serves::Keep(PeerId peer, PullId pull, std::vector<ByteRange> ranges) {
  const std::scoped_lock lock(mutex_);
  const auto found = peers_.find(peer);
  // The reader makes the same checks, and never asks for a pull that fails them.
  if (found == peers_.end() || !CheckRanges(ranges, pool_bytes_, found->second.reader.bytes).ok())
    return false;
  ranges = MergeNeighbours(std::move(ranges));
  if (ranges.empty()) return false;
  if (found->second.waiting.empty()) found->second.patience.Renew();
  added_.notify_all();
  return found->second.waiting.emplace(pull, std::move(ranges)).second;
}

absl::StatusOr<Serves::Taken> Serves::Take(Token reader, PullId pull, const std::shared_ptr<Line>& line) {
  Patience patience(patience_seconds_, "word of a pull that the reader asks for");
  std::unique_lock lock(mutex_);
  while (true) {
    for (auto& [id, peer] : peers_) {
      if (peer.reader.token != reader || !peer.waiting.contains(pull)) continue;
      peer.line = line;
      peer.patience.Renew();
      return Taken{id, std::move(peer.waiting.extract(pull).mapped())};
    }
    ABSL_RETURN_IF_ERROR(line->Check());
    ABSL_RETURN_IF_ERROR(patience.Check());
    added_.wait_for(lock, Patience::kInterval);
  }
}

void Serves::Renew(Token reader) {
  const std::scoped_lock lock(mutex_);
  for (auto& [id, peer] : peers_) {
    if (peer.reader.token == reader) peer.patience.Renew();
  }
}

void Serves::Expire() {
  std::map<PeerId, Waiting> expired;
  {
    const std::scoped_lock lock(mutex_);
    for (auto& [id, peer] : peers_) {
      if (peer.waiting.empty()) continue;
      const absl::Status status = peer.patience.Check();
      if (status.ok()) continue;
      expired[id] = std::exchange(peer.waiting, {});
      if (const std::shared_ptr<Line> line = peer.line.lock()) line->Cut(status).IgnoreError();
    }
  }
  for (const auto& [peer, serves] : expired) Report(peer, serves);
}

void Serves::Report(PeerId peer, const Waiting& serves) {
  for (const auto& [pull, ranges] : serves) listener_.OnServed(peer, pull);
}

}  // namespace baton::nccl
