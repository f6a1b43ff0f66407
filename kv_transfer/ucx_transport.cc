#include "kv_transfer/ucx_transport.h"

#include <algorithm>
#include <future>
#include <list>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/any_invocable.h"
#include "base/status.h"
#include "kv_transfer/thread_setup.h"
#include "kv_transfer/ucx_link.h"
#include "kv_transfer/ucx_wire.h"
#include "kv_transfer/ucx_worker.h"

namespace baton {
namespace {

// Every call into UCX is made by one thread. The public methods only queue commands for it.
class UcxTransport final : public Transport {
 public:
  explicit UcxTransport(Listener& listener) : listener_(listener) {}

  ~UcxTransport() override {
    Post([this] { Stop(); });
    thread_.join();
  }

  absl::Status Start(PoolMemory pool, const TransportOptions& options) {
    std::promise<absl::Status> started;
    std::future<absl::Status> status = started.get_future();
    thread_ = std::thread([this, pool, options, started = std::move(started)]() mutable {
      SetUpTransportThread("kv-transfer");
      started.set_value(CreateWorker(pool, options));
      if (worker_ != nullptr) Run();
    });
    return status.get();
  }

  std::string Address() const override { return address_; }

  void Connect(PeerId peer, std::string address) override {
    Post([this, peer, address = std::move(address)] {
      DropPeer(peer);
      if (!stopping_) connected_[peer] = &links_.emplace_back(*worker_, peer, address, listener_);
    });
  }

  void ExpectPulls(PeerId peer) override {
    Post([this, peer] {
      if (const auto link = connected_.find(peer); link != connected_.end()) link->second->Open();
    });
  }

  void Disconnect(PeerId peer) override {
    Post([this, peer] { DropPeer(peer); });
  }

  void Pull(PeerId peer, PullId pull, std::vector<ByteRange> ranges) override {
    Post([this, peer, pull, ranges = std::move(ranges)]() mutable {
      if (const auto link = connected_.find(peer); link != connected_.end()) {
        link->second->Pull(pull, std::move(ranges));
      } else {
        listener_.OnPulled(peer, pull, absl::FailedPreconditionError("the peer is not connected"));
      }
    });
  }

  void Serve(PeerId peer, PullId pull, std::vector<ByteRange> /*ranges*/) override {
    listener_.OnServed(peer, pull);
  }

 private:
  using Command = absl::AnyInvocable<void()>;

  void Post(Command command) {
    const std::scoped_lock lock(mutex_);
    commands_.push_back(std::move(command));
    if (commands_.size() == 1 && worker_ != nullptr) worker_->Wake();
  }

  absl::Status CreateWorker(PoolMemory pool, const TransportOptions& options) {
    const auto on_reply = [this](const ucx::ReadReply& reply, std::span<const std::byte> bytes) {
      for (ucx::Link& link : links_) link.OnReply(reply, bytes);
    };
    ABSL_ASSIGN_OR_RETURN(worker_, ucx::Worker::Create(pool, options, on_reply));
    address_ = ucx::EncodeAddress(worker_->address());
    return absl::OkStatus();
  }

  void Run() {
    while (true) {
      bool busy = worker_->Progress();
      busy |= RunCommands();
      busy |= AdvanceLinks();
      if (busy) continue;
      if (stopping_ && links_.empty()) break;
      if (std::ranges::any_of(links_, &ucx::Link::must_poll)) {
        std::this_thread::yield();
      } else {
        worker_->Sleep();
      }
    }
    const std::scoped_lock lock(mutex_);
    worker_.reset();
  }

  bool RunCommands() {
    std::vector<Command> commands;
    {
      const std::scoped_lock lock(mutex_);
      commands.swap(commands_);
    }
    for (Command& command : commands) command();
    return !commands.empty();
  }

  bool AdvanceLinks() {
    bool busy = false;
    for (ucx::Link& link : links_) busy |= link.Collect();
    if (std::ranges::none_of(links_, &ucx::Link::must_close)) {
      for (ucx::Link& link : links_) busy |= link.StartReads();
    } else if (std::ranges::none_of(links_, &ucx::Link::copying_by_cuda_ipc)) {
      // Closing an endpoint unmaps its peer's GPU memory under every other link to that process, so the
      // copies drain first. They need nothing from any peer.
      for (ucx::Link& link : links_) busy |= link.CloseIfFailed();
    }
    links_.remove_if([](const ucx::Link& link) { return link.finished(); });
    return busy;
  }

  void DropPeer(PeerId peer) {
    const auto entry = connected_.extract(peer);
    if (!entry.empty()) entry.mapped()->Disconnect();
  }

  void Stop() {
    stopping_ = true;
    while (!connected_.empty()) DropPeer(connected_.begin()->first);
  }

  Listener& listener_;
  std::string address_;  // Constant after Start.

  std::mutex mutex_;
  std::vector<Command> commands_;
  std::unique_ptr<ucx::Worker> worker_;  // Other threads only wake it, under the mutex.

  // The thread's own. A link outlives its entry in `connected_` until its reads have ended.
  std::list<ucx::Link> links_;
  absl::flat_hash_map<PeerId, ucx::Link*> connected_;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Transport>> CreateUcxTransport(PoolMemory pool,
                                                              const TransportOptions& options,
                                                              Transport::Listener* listener) {
  if (pool.bytes.empty()) return InvalidArgument("a transport needs a pool of at least one byte");
  auto transport = std::make_unique<UcxTransport>(*listener);
  ABSL_RETURN_IF_ERROR(transport->Start(pool, options));
  return transport;
}

}  // namespace baton
