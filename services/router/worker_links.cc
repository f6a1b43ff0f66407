#include "services/router/worker_links.h"

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/log/log.h"
#include "baton/cluster/v1/cluster.grpc.pb.h"
#include "services/common/grpc_server.h"
#include "services/common/stream.h"
#include "services/common/tls_grpc.h"
#include "services/common/wire.h"
#include "services/router/threads.h"

namespace baton::router {
namespace {

constexpr absl::Duration kResolveInterval = absl::Seconds(3);
constexpr absl::Duration kDialInterval = absl::Milliseconds(200);
// For a worker's first message. An address that drops packets would otherwise hold its dial for much longer.
constexpr absl::Duration kAttachTimeout = absl::Seconds(10);
// A batch is cut here, far below gRPC's limit on a message.
constexpr size_t kBatchBytes = size_t{4} << 20;

using AttachStream = ClientStream<wire::RouterMessage, wire::WorkerMessage>;

absl::StatusOr<WorkerIdentity> ReadIdentity(const wire::WorkerMessage& message) {
  const wire::Identity& identity = message.identity();
  if (identity.role() != wire::ROLE_PREFILL && identity.role() != wire::ROLE_DECODE) {
    return absl::FailedPreconditionError("it did not introduce itself as a prefill or a decode worker");
  }
  return WorkerIdentity{
      .role = identity.role() == wire::ROLE_PREFILL ? WorkerRole::kPrefill : WorkerRole::kDecode,
      .incarnation = identity.incarnation(),
      .model = identity.model(),
      .version = identity.version(),
      .device = identity.device(),
      .numerics_id = identity.numerics_id(),
      .fingerprint = {identity.fingerprint().begin(), identity.fingerprint().end()},
      .limits = {.vocab_size = identity.vocab_size(), .max_model_len = identity.max_model_len()},
      .block_size = identity.block_size(),
      .num_blocks = identity.num_blocks(),
      .adapter_slots = identity.adapter_slots(),
      .adapters = FromWire(message.adapters())};
}

WorkerLoad ReadLoad(const wire::Load& message) {
  WorkerLoad load{.running_sequences = message.running_sequences(),
                  .waiting_sequences = message.waiting_sequences(),
                  .queued_tokens = message.queued_tokens(),
                  .blocks_in_use = message.blocks_in_use(),
                  .cached_blocks = message.cached_blocks(),
                  .computed_prompt_tokens = message.computed_prompt_tokens(),
                  .computed_generated_tokens = message.computed_generated_tokens(),
                  .draining = message.draining()};
  for (const wire::Load::Path& path : message.paths()) load.paths.push_back({path.name(), path.bytes()});
  return load;
}

WorkerNews ReadNews(const wire::WorkerMessage& message) {
  WorkerNews news{.load = ReadLoad(message.load())};
  news.outputs.reserve(message.outputs_size());
  for (const wire::RequestOutput& output : message.outputs()) news.outputs.push_back(FromWire(output));
  if (message.has_cache_events()) {
    const wire::CacheEvents& events = message.cache_events();
    news.cache_sequence = events.sequence();
    news.cache_events = {.stored = {events.stored().begin(), events.stored().end()},
                         .removed = {events.removed().begin(), events.removed().end()}};
  }
  if (message.has_adapters()) news.adapters = FromWire(message.adapters());
  for (const wire::AdapterResult& result : message.adapter_results()) {
    news.adapter_results.emplace_back(result.id(), FromWire(result.status()));
  }
  return news;
}

// Returns the bytes added.
size_t AddSubmit(const Effects::Submit& submit, wire::RouterMessage& message) {
  wire::RouterMessage::Submit& entry = *message.add_submits();
  entry.set_id(static_cast<uint64_t>(submit.id));
  *entry.mutable_request() = ToWire(submit.request);
  entry.set_prefill_address(submit.prefill_address);
  entry.set_prefill_incarnation(submit.prefill_incarnation);
  return entry.ByteSizeLong();
}

void AddCancel(const Effects::Cancel& cancel, wire::RouterMessage& message) {
  wire::RouterMessage::Cancel& entry = *message.add_cancels();
  entry.set_id(static_cast<uint64_t>(cancel.id));
  if (cancel.choice_index) entry.set_choice_index(*cancel.choice_index);
}

class GrpcWorkerLinks final : public WorkerLinks {
 public:
  GrpcWorkerLinks(std::vector<WorkerAddress> targets, Listener* listener, TlsFiles tls)
      : listener_(listener), tls_(std::move(tls)) {
    for (WorkerAddress& address : targets) targets_.push_back({.address = std::move(address)});
  }
  ~GrpcWorkerLinks() override { Stop(); }

  // Two threads, so that slow DNS does not delay a redial.
  void Start() override {
    resolver_ = Repeat(kResolveInterval, [this] { ResolveTargets(); });
    dialler_ = Repeat(kDialInterval, [this] { DialMissing(); });
  }

  void Stop() override {
    resolver_ = {};
    dialler_ = {};
    std::unique_lock lock(mutex_);
    for (auto& [id, link] : links_) link.stream->Close(absl::CancelledError("the router is shutting down"));
    link_closed_.wait(lock, [this] { return links_.empty(); });
  }

  void Send(std::span<const Effects::Submit> submits, std::span<const Effects::Cancel> cancels) override {
    struct Batch {
      wire::RouterMessage message;
      size_t bytes = 0;
    };
    absl::flat_hash_map<WorkerId, Batch> batches;
    for (const Effects::Submit& submit : submits) {
      Batch& batch = batches[submit.worker];
      if (batch.bytes >= kBatchBytes) SendTo(submit.worker, std::exchange(batch, {}).message);
      batch.bytes += AddSubmit(submit, batch.message);
    }
    for (const Effects::Cancel& cancel : cancels) AddCancel(cancel, batches[cancel.worker].message);
    for (auto& [id, batch] : batches) SendTo(id, std::move(batch.message));
  }

  void Send(const AdapterUpdates::Send& send) override {
    wire::RouterMessage message;
    wire::AdapterOrder& order = *message.add_adapter_orders();
    order.set_id(send.id);
    order.set_name(send.order.name);
    order.set_source(send.order.source);
    order.set_replace(send.order.replace);
    SendTo(send.worker, std::move(message));
  }

  void Watch(WorkerId id) override {
    wire::RouterMessage message;
    message.set_watch_cache(true);
    SendTo(id, std::move(message));
  }

  void Disconnect(WorkerId id) override {
    if (const auto stream = FindStream(id))
      stream->Close(absl::CancelledError("the router closed the stream"));
  }

  std::vector<UnreachedWorker> Unreached() const override {
    const std::lock_guard lock(mutex_);
    std::vector<UnreachedWorker> unreached;
    for (const Target& target : targets_) {
      const bool reached = std::ranges::any_of(links_, [&](const auto& entry) {
        return entry.second.attached && target.StandsFor(entry.second.address);
      });
      if (!reached) unreached.push_back({target.address.ToString(), target.last_error, target.resolved});
    }
    return unreached;
  }

 private:
  struct Target {
    bool StandsFor(const std::string& ip_address) const {
      return std::ranges::count(resolved, ip_address) > 0;
    }

    WorkerAddress address;  // Never changes, so it may be read without the lock.
    std::vector<std::string> resolved;
    std::string last_error;
  };
  // Outlives its address's place in DNS: a draining worker is dropped from there first.
  struct Link {
    std::string address;
    std::shared_ptr<AttachStream> stream;
    absl::Time dialled;
    bool attached = false;
  };

  // A name that stops resolving keeps its last addresses.
  void ResolveTargets() {
    for (Target& target : targets_) {
      absl::StatusOr<std::vector<std::string>> addresses = target.address.Resolve();
      const std::lock_guard lock(mutex_);
      if (addresses.ok()) {
        target.resolved = *std::move(addresses);
      } else if (target.last_error != addresses.status().message()) {
        target.last_error = addresses.status().message();
        LOG(WARNING) << target.last_error;
      }
    }
    DialMissing();
  }

  void DialMissing() {
    const absl::Time now = MonotonicNow();
    const std::lock_guard lock(mutex_);
    std::set<std::string> missing;
    for (const Target& target : targets_) missing.insert(target.resolved.begin(), target.resolved.end());
    for (auto& [id, link] : links_) {
      missing.erase(link.address);
      if (!link.attached && now - link.dialled > kAttachTimeout) {
        link.stream->Close(absl::DeadlineExceededError("it does not answer"));
      }
    }
    for (const std::string& address : missing) Dial(address, now);
  }

  void Dial(const std::string& address, absl::Time now) {
    const WorkerId id{++last_id_};
    const auto stream = std::make_shared<AttachStream>();
    links_.emplace(id, Link{.address = address, .stream = stream, .dialled = now});
    const auto stub = wire::Worker::NewStub(NewChannel(address, tls_));
    stream->Start([&](auto* context, auto* reactor) { stub->async()->Attach(context, reactor); },
                  {.on_message = [this, id](const wire::WorkerMessage& message) { OnMessage(id, message); },
                   .on_closed = [this, id](const absl::Status& status) { OnClosed(id, status); }});
  }

  void OnMessage(WorkerId id, const wire::WorkerMessage& message) {
    if (EnsureAttached(id, message)) listener_->OnMessage(id, ReadNews(message));
  }

  bool EnsureAttached(WorkerId id, const wire::WorkerMessage& message) {
    const std::lock_guard lock(mutex_);
    Link& link = links_.at(id);
    if (link.attached) return true;
    absl::StatusOr<WorkerIdentity> identity = ReadIdentity(message);
    if (!identity.ok()) {
      link.stream->Close(identity.status());
      return false;
    }
    link.attached = true;
    listener_->OnAttached(id, link.address, *std::move(identity));
    return true;
  }

  void OnClosed(WorkerId id, const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    const auto entry = links_.extract(id);
    const Link& link = entry.mapped();
    const absl::Status cause = link.attached ? status : ExplainDialFailure(status, tls_);
    for (Target& target : targets_) {
      if (target.StandsFor(link.address)) target.last_error = cause.message();
    }
    if (absl::IsUnauthenticated(cause)) {
      LOG_EVERY_N_SEC(WARNING, 10) << "cannot attach to worker " << link.address << ": " << cause.message();
    }
    if (link.attached) listener_->OnDetached(id, status);
    link_closed_.notify_all();
  }

  std::shared_ptr<AttachStream> FindStream(WorkerId id) const {
    const std::lock_guard lock(mutex_);
    const auto entry = links_.find(id);
    return entry == links_.end() ? nullptr : entry->second.stream;
  }

  void SendTo(WorkerId id, wire::RouterMessage message) const {
    if (const auto stream = FindStream(id)) stream->Send(std::move(message));
  }

  Listener* const listener_;
  const TlsFiles tls_;
  mutable std::mutex mutex_;
  std::condition_variable link_closed_;
  std::vector<Target> targets_;
  std::map<WorkerId, Link> links_;
  uint64_t last_id_ = 0;
  std::jthread resolver_;
  std::jthread dialler_;
};

}  // namespace

std::unique_ptr<WorkerLinks> WorkerLinks::Create(std::vector<WorkerAddress> targets, Listener* listener,
                                                 TlsFiles tls) {
  return std::make_unique<GrpcWorkerLinks>(std::move(targets), listener, std::move(tls));
}

}  // namespace baton::router
