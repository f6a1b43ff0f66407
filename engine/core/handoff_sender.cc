#include "engine/core/handoff_sender.h"

#include <algorithm>
#include <variant>
#include <vector>

#include "base/status.h"

namespace baton {

void HandoffSender::RemovePeer(PeerId peer) {
  for (const Key& key : HandoffsOf(peer)) Drop(key);
  peers_.erase(peer);
}

void HandoffSender::Deliver(PeerId peer, HandoffMessage message, Instant now) {
  if (std::holds_alternative<handoff::Start>(message.body))
    peers_.try_emplace(peer, Peer{.heartbeat_sent = now});
  if (const auto known = peers_.find(peer); known != peers_.end()) {
    known->second.heard = now;
    if (std::holds_alternative<handoff::Heartbeat>(message.body)) known->second.waiting = true;
  }

  const Key key = {peer, message.id};
  if (auto* start = std::get_if<handoff::Start>(&message.body)) {
    OnStart(key, std::move(start->request), now);
  } else if (auto* pull = std::get_if<handoff::Pull>(&message.body)) {
    OnPull(key, std::move(*pull));
  } else if (auto* release = std::get_if<handoff::Release>(&message.body)) {
    OnRelease(key, std::move(*release));
  } else if (std::holds_alternative<handoff::Cancel>(message.body)) {
    Drop(key);
  }
}

void HandoffSender::OnStart(Key key, Request request, Instant now) {
  // Only first tokens are drawn here, so the output's length is no concern of this worker's limit.
  request.sampling.max_tokens = 1;
  request.sampling.min_tokens = std::min(request.sampling.min_tokens, 1);
  absl::Status status = ValidateRequest(request, options_.limits);
  if (Drop(key)) status = InvalidArgument("a hand-off id was used twice");
  if (!status.ok()) {
    effects_.messages.push_back({key.first, {key.second, handoff::Failed{std::move(status)}}});
    return;
  }
  const RequestId id{next_request_++};
  handoffs_[key].request = id;
  keys_[id] = key;
  scheduler_.Add(id, std::move(request), {.for_peer = true}, now);
}

void HandoffSender::OnProgress(PrefillProgress progress) {
  const auto found = keys_.find(progress.id);
  if (found == keys_.end()) return;
  const auto [peer, id] = found->second;
  if (!progress.error.ok()) {
    Drop({peer, id});
    effects_.messages.push_back({peer, {id, handoff::Failed{std::move(progress.error)}}});
    return;
  }

  handoff::Blocks message;
  BlockList& held = *handoffs_.at(found->second).held;
  for (PlacedBlock& block : progress.blocks) {
    message.blocks.push_back(
        {block.group, block.index, layout_.BlockOffset(block.group, block.lease.block())});
    held.push_back(std::move(block.lease));
  }
  // Sent even if empty: it shows the peer that its prompt is moving.
  effects_.messages.push_back({peer, {id, std::move(message)}});
  if (progress.done) effects_.messages.push_back({peer, {id, std::move(*progress.done)}});
}

void HandoffSender::OnPull(Key key, handoff::Pull message) {
  // A pull of a forgotten hand-off is served too, since a two-sided transport must match every receive. The
  // peer discards those bytes.
  if (const auto found = handoffs_.find(key); found != handoffs_.end()) {
    serving_[{key.first, message.pull}] = found->second.held;
  }
  effects_.serves.push_back({key.first, message.pull, std::move(message.ranges)});
}

void HandoffSender::OnRelease(Key key, handoff::Release message) {
  const bool held = Drop(key);
  if (held) effects_.records.push_back({.bytes = message.bytes, .path = std::move(message.path)});
  effects_.messages.push_back({key.first, {key.second, handoff::Released{held}}});
}

void HandoffSender::Tick(Instant now) {
  for (auto& [id, peer] : peers_) {
    if (SecondsBetween(peer.heard, now) > options_.lease_seconds) ExpireLeases(id);
    if (SecondsBetween(peer.heartbeat_sent, now) < options_.heartbeat_seconds) continue;
    if (std::exchange(peer.waiting, false) || HasHandoffs(id)) {
      peer.heartbeat_sent = now;
      effects_.messages.push_back({id, {.body = handoff::Heartbeat{}}});
    }
  }
}

void HandoffSender::Excuse(Instant::duration pause, Instant now) {
  for (auto& [id, peer] : peers_) peer.heard = std::min(peer.heard + pause, now);
}

void HandoffSender::ExpireLeases(PeerId peer) {
  for (const Key& key : HandoffsOf(peer)) {
    Drop(key);
    const absl::Status expired = absl::DeadlineExceededError("the lease ran out; see --kv-lease-seconds");
    effects_.messages.push_back({peer, {key.second, handoff::Failed{expired}}});
  }
}

bool HandoffSender::Drop(Key key) {
  const auto node = handoffs_.extract(key);
  if (!node) return false;
  keys_.erase(node.mapped().request);
  scheduler_.Cancel(node.mapped().request);
  return true;
}

bool HandoffSender::HasHandoffs(PeerId peer) const {
  const auto first = handoffs_.lower_bound({peer, HandoffId{}});
  return first != handoffs_.end() && first->first.first == peer;
}

std::vector<HandoffSender::Key> HandoffSender::HandoffsOf(PeerId peer) const {
  std::vector<Key> keys;
  for (auto entry = handoffs_.lower_bound({peer, HandoffId{}});
       entry != handoffs_.end() && entry->first.first == peer; ++entry) {
    keys.push_back(entry->first);
  }
  return keys;
}

}  // namespace baton
