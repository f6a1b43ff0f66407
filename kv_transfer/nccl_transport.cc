#include "kv_transfer/nccl_transport.h"

#include <future>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "base/status.h"
#include "kv_transfer/nccl_communicator.h"
#include "kv_transfer/nccl_receiver.h"
#include "kv_transfer/nccl_sender.h"
#include "kv_transfer/nccl_serves.h"
#include "kv_transfer/nccl_wire.h"
#include "kv_transfer/socket.h"
#include "kv_transfer/thread_setup.h"

namespace baton {
namespace {

// Each has a thread, and once it has joined, NCCL's threads and buffers.
constexpr size_t kMaxReaders = 256;

nccl::Token NewToken() {
  std::random_device random;
  return nccl::Token{std::uniform_int_distribution<uint64_t>()(random)};
}

// Each communicator has a thread of its own, so that one stuck peer holds up no other. One more accepts
// readers and clears up.
class NcclTransport final : public Transport {
 public:
  NcclTransport(const nccl::Library& library, PoolMemory pool, const TransportOptions& options, Socket socket,
                Listener& listener)
      : listener_(listener),
        device_{library, pool, options.patience_seconds},
        socket_(std::move(socket)),
        address_{NewToken(), pool.bytes.size(), socket_.address()},
        serves_(pool.bytes.size(), options.patience_seconds, listener) {}

  // Every line is cut before any thread is waited for, since one communicator's end waits for all kernels.
  ~NcclTransport() override {
    while (!connected_.empty()) DropPeer(connected_.begin()->first);
    thread_.request_stop();
    socket_.ShutDown();
  }

  absl::Status Start() {
    std::promise<absl::Status> started;
    std::future<absl::Status> status = started.get_future();
    thread_ = std::jthread([this, started = std::move(started)](const std::stop_token& stop) mutable {
      SetUpTransportThread("kv-send");  // The senders inherit it.
      started.set_value(nccl::Communicator::Rehearse(device_));
      Run(stop);
    });
    return status.get();
  }

  std::string Address() const override { return nccl::EncodeAddress(address_); }

  void Connect(PeerId peer, std::string address) override {
    DropPeer(peer);
    const absl::StatusOr<nccl::PoolAddress> decoded = nccl::DecodeAddress(address);
    if (decoded.ok()) serves_.AddPeer(peer, *decoded);
    const std::scoped_lock lock(mutex_);
    connected_.emplace(peer,
                       std::make_shared<nccl::Receiver>(device_, address_.token, peer, decoded, listener_));
  }

  void ExpectPulls(PeerId peer) override {
    if (const auto receiver = ReceiverOf(peer)) receiver->Open();
  }

  void Disconnect(PeerId peer) override { DropPeer(peer); }

  void Pull(PeerId peer, PullId pull, std::vector<ByteRange> ranges) override {
    if (const auto receiver = ReceiverOf(peer)) {
      receiver->Pull(pull, std::move(ranges));
    } else {
      listener_.OnPulled(peer, pull, absl::FailedPreconditionError("the peer is not connected"));
    }
  }

  void Serve(PeerId peer, PullId pull, std::vector<ByteRange> ranges) override {
    serves_.Add(peer, pull, std::move(ranges));
  }

 private:
  void Run(const std::stop_token& stop) {
    std::list<nccl::Sender> senders;
    while (!stop.stop_requested()) {
      if (std::optional<Socket> socket = socket_.Accept(Patience::kInterval)) {
        if (senders.size() < kMaxReaders) {
          senders.emplace_back(device_, address_.token, *std::move(socket), serves_, listener_);
        } else {
          LOG_EVERY_N_SEC(WARNING, 60) << "refused a reader of KV: there are " << kMaxReaders << " already";
        }
      }
      serves_.Expire();
      senders.remove_if([](const nccl::Sender& sender) { return sender.finished(); });
      const std::scoped_lock lock(mutex_);
      std::erase_if(disconnected_, [](const auto& receiver) { return receiver->finished(); });
    }
    for (nccl::Sender& sender : senders) sender.Stop();
  }

  std::shared_ptr<nccl::Receiver> ReceiverOf(PeerId peer) {
    const std::scoped_lock lock(mutex_);
    const auto found = connected_.find(peer);
    return found == connected_.end() ? nullptr : found->second;
  }

  void DropPeer(PeerId peer) {
    serves_.RemovePeer(peer);
    const std::scoped_lock lock(mutex_);
    auto removed = connected_.extract(peer);
    if (removed) disconnected_.emplace_back(std::move(removed.mapped()))->Disconnect();
  }

  Listener& listener_;
  nccl::Device device_;
  const Socket socket_;
  const nccl::PoolAddress address_;
  nccl::Serves serves_;

  std::mutex mutex_;  // Guards the next two.
  std::map<PeerId, std::shared_ptr<nccl::Receiver>> connected_;
  std::vector<std::shared_ptr<nccl::Receiver>> disconnected_;  // Until their threads end.

  std::jthread thread_;
};

}  // namespace

absl::Status CheckNccl(bool on_gpu) {
  if (on_gpu) return nccl::LoadLibrary().status();
  return absl::FailedPreconditionError(
      "--kv-transport is nccl, which moves only GPU memory, but this worker runs on the CPU; use "
      "--kv-transport ucx or --device cuda");
}

absl::StatusOr<std::unique_ptr<Transport>> CreateNcclTransport(PoolMemory pool,
                                                               const TransportOptions& options,
                                                               Transport::Listener* listener) {
  ABSL_RETURN_IF_ERROR(CheckNccl(pool.on_gpu));
  ABSL_RETURN_IF_ERROR(nccl::PrepareEnvironment(options));
  ABSL_ASSIGN_OR_RETURN(const nccl::Library library, nccl::LoadLibrary());
  LOG_IF(WARNING, options.shares_gpu)
      << "NCCL joins workers that share a GPU only over the network; --kv-transport ucx is far faster here";
  return CreateNcclTransportOver(library, pool, options, listener);
}

absl::StatusOr<std::unique_ptr<Transport>> CreateNcclTransportOver(const nccl::Library& library,
                                                                   PoolMemory pool,
                                                                   const TransportOptions& options,
                                                                   Transport::Listener* listener) {
  if (pool.bytes.empty()) return InvalidArgument("a transport needs a pool of at least one byte");
  ABSL_ASSIGN_OR_RETURN(Socket socket, Socket::Listen(options.host));
  auto transport = std::make_unique<NcclTransport>(library, pool, options, std::move(socket), *listener);
  ABSL_RETURN_IF_ERROR(transport->Start());
  return transport;
}

}  // namespace baton
