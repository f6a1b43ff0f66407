// An engine with no model, whose steps the test takes by hand. A sequence counts up from its prompt's last
// token. A prompt that is sent to a peer gets its first token from there, and is computed here if that peer
// is lost.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/log/check.h"
#include "absl/log/log.h"
#include "engine/api/engine.h"

namespace baton {

class FakeEngine final : public Engine {
 public:
  static constexpr uint64_t kHandoffBytes = 4096;

  FakeEngine(EngineInfo info, Listener& listener) : info_(std::move(info)), listener_(listener) {}

  const EngineInfo& Info() const override { return info_; }
  absl::Duration StepAge() const override { return stuck ? absl::Hours(1) : absl::ZeroDuration(); }

  WorkerStats Stats() const override {
    const std::scoped_lock lock(mutex_);
    const int running = static_cast<int>(sequences_.size());
    return {.running_sequences = running,
            .free_blocks = info_.num_blocks - running,
            .blocks_in_use = running,
            .computed_generated_tokens = generated_};
  }

  void Submit(RequestId id, Request request, std::optional<PeerId> peer) override {
    const std::scoped_lock lock(mutex_);
    CHECK(!sequences_.contains(id));
    sequences_[id] = {.last = request.prompt.back(), .left = request.sampling.max_tokens, .peer = peer};
    if (peer)
      unsent_.push_back({*peer, {HandoffId{static_cast<uint64_t>(id)}, handoff::Start{std::move(request)}}});
  }

  void Cancel(RequestId id) override {
    const std::scoped_lock lock(mutex_);
    sequences_.erase(id);
  }

  void CancelChoice(RequestId id, int /*choice_index*/) override {
    const std::scoped_lock lock(mutex_);
    sequences_.at(id).left = 0;
  }

  void UpdateAdapter(AdapterOrder /*order*/, AdapterCallback /*done*/) override {
    LOG(FATAL) << "this engine has no slot for an adapter";
  }

  void AddPeer(PeerId peer) override {
    const std::scoped_lock lock(mutex_);
    CHECK(peers_.try_emplace(peer).second);
    ++peers_added;
  }

  void ConnectPeer(PeerId peer, std::string transport_address, bool is_source) override {
    const std::scoped_lock lock(mutex_);
    peers_.at(peer) = std::move(transport_address);
    ++peers_connected;
    sources_connected += is_source ? 1 : 0;
  }

  void Deliver(PeerId peer, HandoffMessage message) override {
    const std::scoped_lock lock(mutex_);
    CHECK(!peers_.at(peer).empty()) << "a message came before ConnectPeer";
    if (const auto* start = std::get_if<handoff::Start>(&message.body)) {
      unsent_.push_back(
          {peer, {message.id, handoff::Done{.first_tokens = {{start->request.prompt.back() + 1}}}}});
      return;
    }
    Sequence& sequence = sequences_.at(RequestId{static_cast<uint64_t>(message.id)});
    sequence.last = std::get<handoff::Done>(message.body).first_tokens.at(0).token - 1;
    sequence.peer.reset();
    sequence.remote = true;
  }

  void RemovePeer(PeerId peer) override {
    const std::scoped_lock lock(mutex_);
    peers_.erase(peer);
  }

  // Each peer's transport address, which is empty until it is connected.
  std::map<PeerId, std::string> Peers() const {
    const std::scoped_lock lock(mutex_);
    return peers_;
  }

  void Step() {
    std::unique_lock lock(mutex_);
    std::vector<RequestOutput> outputs;
    for (auto& [id, sequence] : sequences_) {
      if (!sequence.peer || !peers_.contains(*sequence.peer)) outputs.push_back(Advance(id, sequence));
    }
    bool received = false;
    for (const RequestOutput& output : outputs) {
      received |= output.prompt && output.prompt->remote;
      if (output.finished) sequences_.erase(output.id);
    }
    auto messages = std::exchange(unsent_, {});
    lock.unlock();

    if (received) listener_.OnHandoffRecord({.received = true, .bytes = kHandoffBytes, .path = "fake"});
    for (auto& [peer, message] : messages) listener_.OnHandoffMessage(peer, std::move(message));
    if (!outputs.empty()) listener_.OnOutputs(std::move(outputs));
  }

  Listener& listener() const { return listener_; }

  std::atomic<bool> stuck = false;
  std::atomic<int> peers_added = 0;
  std::atomic<int> peers_connected = 0;
  std::atomic<int> sources_connected = 0;

 private:
  struct Sequence {
    TokenId last = 0;
    int left = 0;
    std::optional<PeerId> peer;  // That has the prompt.
    bool remote = false;
    bool started = false;
  };

  RequestOutput Advance(RequestId id, Sequence& sequence) {
    RequestOutput output{.id = id};
    if (!std::exchange(sequence.started, true)) output.prompt = PromptReport{.remote = sequence.remote};
    if (sequence.left > 0) {
      output.choices.push_back({.tokens = {{++sequence.last}}});
      --sequence.left;
      ++generated_;
    }
    output.finished = sequence.left == 0;
    return output;
  }

  const EngineInfo info_;
  Listener& listener_;

  mutable std::mutex mutex_;
  std::map<RequestId, Sequence> sequences_;
  std::map<PeerId, std::string> peers_;
  std::vector<std::pair<PeerId, HandoffMessage>> unsent_;
  int64_t generated_ = 0;
};

}  // namespace baton
