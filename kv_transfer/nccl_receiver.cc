#include "kv_transfer/nccl_receiver.h"

#include <string>
#include <utility>

#include "base/status.h"
#include "kv_transfer/ranges.h"
#include "kv_transfer/thread_setup.h"

namespace baton::nccl {
namespace {

template <typename Answer>
absl::Status AwaitAnswer(Line& line, PullId pull) {
  ABSL_ASSIGN_OR_RETURN(const Answer answer, line.Receive<Answer>());
  return answer.pull == pull ? absl::OkStatus() : absl::InternalError("the peer answered another pull");
}

}  // namespace

Receiver::Receiver(Device& device, Token own_token, PeerId peer, const absl::StatusOr<PoolAddress>& source,
                   Transport::Listener& listener)
    : device_(device),
      own_token_(own_token),
      peer_(peer),
      source_(source.value_or(PoolAddress{})),
      listener_(listener),
      error_(source.status()) {}

void Receiver::Open() {
  const std::scoped_lock lock(mutex_);
  if (line_ || !error_.ok()) return;
  absl::StatusOr<Socket> socket = Socket::Dial(source_.socket);
  error_ = socket.status();
  if (!socket.ok()) return;
  line_.emplace(*std::move(socket));
  running_ = true;
  thread_ = std::jthread([this] {
    SetUpTransportThread("kv-receive");
    Run();
    running_ = false;
  });
}

void Receiver::Pull(PullId id, std::vector<ByteRange> ranges) {
  Open();
  std::unique_lock lock(mutex_);
  const absl::Status status =
      error_.ok() ? CheckRanges(ranges, source_.bytes, device_.pool.bytes.size()) : error_;
  if (status.ok()) ranges = MergeNeighbours(std::move(ranges));
  if (status.ok() && !ranges.empty()) {
    pulls_.push_back({id, std::move(ranges)});
    changed_.notify_one();
    return;
  }
  lock.unlock();
  listener_.OnPulled(peer_, id, status.ok() ? absl::StatusOr<std::string>("none") : status);
}

void Receiver::Disconnect() {
  const std::scoped_lock lock(mutex_);
  error_.Update(absl::CancelledError("the peer was disconnected"));
  if (line_) line_->Cut(error_).IgnoreError();
  changed_.notify_one();
}

void Receiver::Run() {
  // Destroyed last, so that the pulls are reported without waiting for that.
  Communicator communicator(device_, Communicator::Role::kReader);
  const absl::Status error = line_->Cut(Work(communicator));
  std::unique_lock lock(mutex_);
  error_.Update(error);
  const std::deque<OpenPull> failed = std::exchange(pulls_, {});
  lock.unlock();
  for (const OpenPull& pull : failed) listener_.OnPulled(peer_, pull.id, error);
}

absl::Status Receiver::Work(Communicator& communicator) {
  ABSL_RETURN_IF_ERROR(line_->Send(Hello{.source = source_.token, .reader = own_token_}));
  ABSL_ASSIGN_OR_RETURN(const Welcome welcome, line_->Receive<Welcome>());
  ABSL_RETURN_IF_ERROR(communicator.Join(welcome.communicator, [this] { return line_->Check(); }));
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const OpenPull pull, AwaitPull());
    ABSL_RETURN_IF_ERROR(Fetch(pull, communicator));
    {
      const std::scoped_lock lock(mutex_);
      pulls_.pop_front();
    }
    listener_.OnPulled(peer_, pull.id, std::string("nccl"));
  }
}

absl::StatusOr<Receiver::OpenPull> Receiver::AwaitPull() {
  std::unique_lock lock(mutex_);
  while (pulls_.empty()) {
    ABSL_RETURN_IF_ERROR(line_->Check());
    changed_.wait_for(lock, Patience::kInterval);
  }
  return pulls_.front();
}

// Only the kernel's wait has a limit. The others cost the GPU nothing, and the caller's heartbeats end them.
absl::Status Receiver::Fetch(const OpenPull& pull, Communicator& communicator) {
  ABSL_RETURN_IF_ERROR(line_->Send(Want::Of(pull.id, pull.ranges)));
  ABSL_RETURN_IF_ERROR(AwaitAnswer<Sending>(*line_, pull.id));
  ABSL_RETURN_IF_ERROR(communicator.Move(pull.ranges, [this] { return line_->Check(); }));
  return AwaitAnswer<Sent>(*line_, pull.id);
}

}  // namespace baton::nccl
