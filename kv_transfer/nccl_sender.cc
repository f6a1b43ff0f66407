#include "kv_transfer/nccl_sender.h"

#include <utility>

#include "absl/log/log.h"
#include "base/status.h"

namespace baton::nccl {

Sender::Sender(Device& device, Token own_token, Socket socket, Serves& serves, Transport::Listener& listener)
    : device_(device),
      own_token_(own_token),
      line_(std::make_shared<Line>(std::move(socket))),
      serves_(serves),
      listener_(listener),
      thread_([this] {
        Run();
        finished_ = true;
      }) {}

void Sender::Stop() { line_->Cut(absl::CancelledError("the transport is stopping")).IgnoreError(); }

void Sender::Run() {
  Communicator communicator(device_, Communicator::Role::kSource);
  const absl::Status reason = line_->Cut(Work(communicator));
  // The reader learns only that the line was cut, so this is the one place that says why.
  LOG_IF(WARNING, !absl::IsCancelled(reason)) << "stopped sending KV to a peer: " << reason.message();
}

absl::Status Sender::Work(Communicator& communicator) {
  Patience patience(device_.patience_seconds, "the peer's hello");
  ABSL_ASSIGN_OR_RETURN(const Hello hello, line_->Receive<Hello>(&patience));
  if (hello.source != own_token_) return InvalidArgument("it has the address of an earlier process");
  reader_ = hello.reader;
  // A reader may have given up while this process was paused, and an id that it never joins is never freed.
  ABSL_RETURN_IF_ERROR(Watch());
  ABSL_ASSIGN_OR_RETURN(const UniqueId id, communicator.NewId());
  ABSL_RETURN_IF_ERROR(line_->Send(Welcome{id}));
  ABSL_RETURN_IF_ERROR(communicator.Join(id, [this] { return Watch(); }));
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const Want want, line_->Receive<Want>());
    ABSL_ASSIGN_OR_RETURN(const Serves::Taken serve, serves_.Take(reader_, want.pull, line_));
    const absl::Status sent = Send(want, serve, communicator);
    listener_.OnServed(serve.peer, want.pull);
    ABSL_RETURN_IF_ERROR(sent);
  }
}

absl::Status Sender::Send(const Want& want, const Serves::Taken& serve, Communicator& communicator) {
  if (want != Want::Of(want.pull, serve.ranges)) {
    return InvalidArgument("it asks for other ranges than it announced");
  }
  ABSL_RETURN_IF_ERROR(Watch());
  ABSL_RETURN_IF_ERROR(line_->Send(Sending{want.pull}));
  ABSL_RETURN_IF_ERROR(communicator.Move(serve.ranges, [this] { return Watch(); }));
  return line_->Send(Sent{want.pull});
}

absl::Status Sender::Watch() {
  serves_.Renew(reader_);
  return line_->Check();
}

}  // namespace baton::nccl
