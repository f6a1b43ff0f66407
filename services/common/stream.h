// Long-lived bidirectional gRPC streams that any thread can send on without blocking.
//
//   auto stream = std::make_shared<ClientStream<RouterMessage, WorkerMessage>>();
//   stream->Start([&](auto* context, auto* reactor) { stub->async()->Attach(context, reactor); }, callbacks);
//
//   auto stream = std::make_shared<ServerStream<WorkerMessage, RouterMessage>>(context);
//   return stream->Start(callbacks);  // From a CallbackService's method.
//
// A started stream keeps itself alive until it has ended, so its handle may be kept or dropped at any time.
#pragma once

#include <grpcpp/grpcpp.h>
#include <grpcpp/support/client_callback.h>
#include <grpcpp/support/server_callback.h>

#include <cstddef>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "services/common/grpc_server.h"

namespace baton {

// Called on gRPC's threads, one at a time, and never from inside a method of the stream: the owner may hold
// its own lock around Start, Send and Close. They must not block, and are destroyed after `on_closed`.
template <typename In>
struct StreamCallbacks {
  absl::AnyInvocable<void(In)> on_message;
  // Comes exactly once, and last. Carries the status given to Close if that is what ended the stream.
  absl::AnyInvocable<void(const absl::Status&)> on_closed;
};

inline constexpr size_t kDefaultMaxUnsentBytes = size_t{256} << 20;

// Either end of a stream. Thread-safe.
template <typename Out>
class Stream {
 public:
  virtual ~Stream() = default;

  // Messages arrive in the order of the calls. False if the stream is ending and the message was dropped. A
  // peer that falls too far behind ends the stream with ResourceExhausted, so there is never a gap.
  virtual bool Send(Out message) = 0;

  // A server sends what is queued and then `status`; a client cancels at once. Later calls do nothing.
  virtual void Close(absl::Status status) = 0;
};

namespace stream_internal {

// What both ends share: the read loop, the queue of writes, and the lifetime.
template <typename Out, typename In, typename Reactor>
class Core : public Stream<Out>, public Reactor, public std::enable_shared_from_this<Core<Out, In, Reactor>> {
 public:
  bool Send(Out message) final {
    const size_t bytes = sizeof(Out) + message.ByteSizeLong();
    const std::scoped_lock lock(mutex_);
    if (outcome_) return false;
    if (unsent_bytes_ > max_unsent_bytes_) {
      outcome_ = absl::ResourceExhaustedError("the other side has stopped reading");
      broken_ = true;
      Cancel();
      Advance();
      return false;
    }
    unsent_bytes_ += bytes;
    unsent_.push_back({std::move(message), bytes});
    Advance();
    return true;
  }

 protected:
  explicit Core(size_t max_unsent_bytes) : max_unsent_bytes_(max_unsent_bytes) {}

  // Both are called with the lock held. Release comes once, when no operation will be started any more.
  virtual void Cancel() = 0;
  virtual void Release(const absl::Status& outcome) = 0;

  void Begin(StreamCallbacks<In> callbacks) {
    const std::scoped_lock lock(mutex_);
    callbacks_ = std::move(callbacks);
    self_ = this->shared_from_this();
    started_ = true;
    this->StartRead(&incoming_);
    Advance();
  }

  void CloseLocally(absl::Status status, bool flush) {
    const std::scoped_lock lock(mutex_);
    if (outcome_) return;
    outcome_ = std::move(status);
    if (!flush) {
      broken_ = true;
      Cancel();
    }
    Advance();
  }

  // For the reactor's OnDone. May destroy this object.
  void End(const absl::Status& remote_status) {
    const auto self = std::move(self_);
    StreamCallbacks<In> callbacks = std::exchange(callbacks_, {});
    std::unique_lock lock(mutex_);
    const absl::Status status = ended_remotely_ ? remote_status : outcome_.value_or(remote_status);
    unsent_.clear();
    lock.unlock();
    if (callbacks.on_closed) callbacks.on_closed(status);
  }

 private:
  struct Unsent {
    Out message;
    size_t bytes;
  };

  void OnReadDone(bool ok) final {
    std::unique_lock lock(mutex_);
    if (!ok) return EndRemotely();
    if (outcome_ && !ended_remotely_) return;
    lock.unlock();
    if (callbacks_.on_message) callbacks_.on_message(std::exchange(incoming_, In()));
    lock.lock();
    if (!released_) this->StartRead(&incoming_);
  }

  // A failed write does not end the stream: the reads will, after the peer's last messages.
  void OnWriteDone(bool ok) final {
    const std::scoped_lock lock(mutex_);
    writing_ = false;
    broken_ |= !ok;
    unsent_bytes_ -= unsent_.front().bytes;
    unsent_.pop_front();
    Advance();
  }

  void EndRemotely() {
    if (!outcome_) {
      outcome_ = absl::OkStatus();
      ended_remotely_ = true;
    }
    Advance();
  }

  void Advance() {
    if (!started_ || writing_ || released_) return;
    if (!unsent_.empty() && !broken_) {
      writing_ = true;
      this->StartWrite(&unsent_.front().message);
    } else if (outcome_) {
      released_ = true;
      Release(*outcome_);
    }
  }

  const size_t max_unsent_bytes_;
  StreamCallbacks<In> callbacks_;
  std::shared_ptr<Core> self_;
  In incoming_;

  std::mutex mutex_;
  std::deque<Unsent> unsent_;  // gRPC points at the front while `writing_`.
  size_t unsent_bytes_ = 0;
  std::optional<absl::Status> outcome_;  // Set once the stream is ending.
  bool ended_remotely_ = false;
  bool started_ = false;
  bool writing_ = false;
  bool broken_ = false;  // Nothing more can be written.
  bool released_ = false;
};

}  // namespace stream_internal

template <typename Out, typename In>
class ServerStream final : public stream_internal::Core<Out, In, grpc::ServerBidiReactor<In, Out>> {
 public:
  explicit ServerStream(grpc::CallbackServerContext* context,
                        size_t max_unsent_bytes = kDefaultMaxUnsentBytes)
      : ServerStream::Core(max_unsent_bytes), context_(context) {}

  // Returns what the service's method must return. Send and Close may come first.
  grpc::ServerBidiReactor<In, Out>* Start(StreamCallbacks<In> callbacks) {
    this->Begin(std::move(callbacks));
    return this;
  }

  void Close(absl::Status status) override { this->CloseLocally(std::move(status), /*flush=*/true); }

 private:
  void Cancel() override { context_->TryCancel(); }
  void Release(const absl::Status& outcome) override { this->Finish(ToGrpcStatus(outcome)); }
  void OnDone() override { this->End(absl::CancelledError("the other side ended the stream")); }

  grpc::CallbackServerContext* context_;
};

template <typename Out, typename In>
class ClientStream final : public stream_internal::Core<Out, In, grpc::ClientBidiReactor<Out, In>> {
 public:
  explicit ClientStream(size_t max_unsent_bytes = kDefaultMaxUnsentBytes)
      : ClientStream::Core(max_unsent_bytes) {}

  // `call(context, reactor)` invokes the stub's method. The stub and its channel need not be kept. Send and
  // Close may come first. If the server cannot be reached, the stream ends with Unavailable.
  template <typename Call>
  void Start(Call call, StreamCallbacks<In> callbacks) {
    call(&context_, static_cast<grpc::ClientBidiReactor<Out, In>*>(this));
    this->AddHold();  // Writes start outside reactions, so gRPC must wait to be told that they are over.
    this->Begin(std::move(callbacks));
    this->StartCall();
  }

  void Close(absl::Status status) override { this->CloseLocally(std::move(status), /*flush=*/false); }

 private:
  void Cancel() override { context_.TryCancel(); }
  void Release(const absl::Status& /*outcome*/) override { this->RemoveHold(); }
  void OnDone(const grpc::Status& status) override { this->End(FromGrpcStatus(status)); }

  grpc::ClientContext context_;
};

}  // namespace baton
