#include "services/worker/peer_links.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "baton/cluster/v1/cluster.grpc.pb.h"
#include "services/common/grpc_server.h"
#include "services/common/tls_grpc.h"

namespace baton {
namespace {

constexpr std::chrono::seconds kHelloTimeout{5};
constexpr std::chrono::seconds kBackOff{1};
// A mismatch, or a path that is refused, lasts as long as the peer does. Trying again repeats the warning.
constexpr std::chrono::seconds kMismatchBackOff{60};

std::string FieldOf(const wire::Identity& identity, const std::string& field) {
  const auto found = identity.fingerprint().find(field);
  return found == identity.fingerprint().end() ? "unset" : absl::StrCat("'", found->second, "'");
}

// The message reads the same in both workers' logs.
absl::Status CompareFingerprints(const wire::Identity& decode, const wire::Identity& prefill) {
  std::set<std::string> fields;
  for (const auto& entry : decode.fingerprint()) fields.insert(entry.first);
  for (const auto& entry : prefill.fingerprint()) fields.insert(entry.first);
  std::vector<std::string> differences;
  for (const std::string& field : fields) {
    if (FieldOf(decode, field) == FieldOf(prefill, field)) continue;
    differences.push_back(absl::StrCat(field, " is ", FieldOf(decode, field), " on the decode worker but ",
                                       FieldOf(prefill, field), " on the prefill worker"));
  }
  if (differences.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(absl::StrJoin(differences, "; "), "; start both with the same model and KV flags"));
}

}  // namespace

PeerLinks::PeerLinks(Engine& engine, const wire::Identity& self, TlsFiles cluster_tls)
    : engine_(engine), cluster_tls_(std::move(cluster_tls)) {
  *hello_.mutable_hello()->mutable_identity() = self;
  hello_.mutable_hello()->set_transport_address(engine.Info().transport_address);
}

std::optional<PeerId> PeerLinks::Dial(const std::string& address, const std::string& incarnation) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = dialled_.find(incarnation); found != dialled_.end()) return found->second;
  if (retry_at_.contains(incarnation)) return std::nullopt;

  const auto stream = std::make_shared<ClientStream<wire::PeerMessage, wire::PeerMessage>>();
  stream->Send(hello_);
  const PeerId peer = AddLink(
      {.stream = stream, .name = absl::StrCat("prefill worker ", address), .incarnation = incarnation});
  dialled_[incarnation] = peer;
  wire::Worker::Stub stub(NewChannel(address, cluster_tls_));
  stream->Start([&](auto* context, auto* reactor) { stub.async()->Pair(context, reactor); },
                CallbacksFor(peer));
  return peer;
}

grpc::ServerBidiReactor<wire::PeerMessage, wire::PeerMessage>* PeerLinks::Accept(
    grpc::CallbackServerContext* context) {
  const auto stream = std::make_shared<ServerStream<wire::PeerMessage, wire::PeerMessage>>(context);
  const std::scoped_lock lock(mutex_);
  const PeerId peer = AddLink({.stream = stream, .name = absl::StrCat("decode worker ", context->peer())});
  return stream->Start(CallbacksFor(peer));
}

void PeerLinks::Send(PeerId peer, const HandoffMessage& message) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = links_.find(peer); found != links_.end())
    found->second.stream->Send(ToWire(message));
}

void PeerLinks::Fail(PeerId peer, const absl::Status& status) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = links_.find(peer); found != links_.end()) Drop(peer, found->second, status);
}

void PeerLinks::Tick(Clock::time_point now) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(retry_at_, [now](const auto& entry) { return now >= entry.second; });
  for (auto& [peer, link] : links_) {
    if (link.state != State::kAwaitingHello || now < link.hello_deadline) continue;
    Drop(peer, link,
         absl::DeadlineExceededError(absl::StrCat("no hello within ", kHelloTimeout.count(), " s")));
  }
}

int PeerLinks::PairedCount() const {
  const std::scoped_lock lock(mutex_);
  return static_cast<int>(
      std::ranges::count_if(links_, [](const auto& entry) { return entry.second.state == State::kPaired; }));
}

void PeerLinks::CloseAll(const absl::Status& status) {
  const std::scoped_lock lock(mutex_);
  for (auto& [peer, link] : links_) Drop(peer, link, status);
}

void PeerLinks::AwaitClosed() {
  std::unique_lock lock(mutex_);
  link_ended_.wait(lock, [this] { return links_.empty(); });
}

StreamCallbacks<wire::PeerMessage> PeerLinks::CallbacksFor(PeerId peer) {
  return {.on_message = [this, peer](const wire::PeerMessage& message) { OnMessage(peer, message); },
          .on_closed = [this, peer](const absl::Status& status) { OnClosed(peer, status); }};
}

void PeerLinks::OnMessage(PeerId peer, const wire::PeerMessage& message) {
  absl::StatusOr<HandoffMessage> handoff = FromWire(message);
  const std::scoped_lock lock(mutex_);
  Link& link = links_.at(peer);
  if (link.state == State::kClosing) return;
  if (link.state == State::kAwaitingHello) {
    if (const absl::Status status = Greet(peer, link, message); !status.ok()) Drop(peer, link, status);
  } else if (handoff.ok()) {
    engine_.Deliver(peer, *std::move(handoff));
  } else {
    Drop(peer, link, handoff.status());
  }
}

void PeerLinks::OnClosed(PeerId peer, const absl::Status& status) {
  const std::scoped_lock lock(mutex_);
  Link& link = links_.at(peer);
  const bool dial_failed = link.state == State::kAwaitingHello && !link.incarnation.empty();
  Drop(peer, link, dial_failed ? ExplainDialFailure(status, cluster_tls_) : status);
  links_.erase(peer);
  link_ended_.notify_all();
}

PeerId PeerLinks::AddLink(Link link) {
  const PeerId peer{++last_peer_};
  link.hello_deadline = Clock::now() + kHelloTimeout;
  links_.emplace(peer, std::move(link));
  engine_.AddPeer(peer);
  return peer;
}

absl::Status PeerLinks::Greet(PeerId peer, Link& link, const wire::PeerMessage& message) {
  if (!message.has_hello()) return InvalidArgument("the first message must be a hello");
  const wire::Identity& self = hello_.hello().identity();
  const wire::Identity& other = message.hello().identity();
  const bool dialled = !link.incarnation.empty();
  // Answering, rather than speaking first, means that both sides have both hellos whichever gives up first.
  if (!dialled) link.stream->Send(hello_);

  if (other.role() != (dialled ? wire::ROLE_PREFILL : wire::ROLE_DECODE)) {
    return absl::FailedPreconditionError("a pair needs one prefill worker and one decode worker");
  }
  if (dialled && other.incarnation() != link.incarnation) {
    return absl::UnavailableError(
        absl::StrCat("incarnation ", link.incarnation, " has been replaced by ", other.incarnation()));
  }
  ABSL_RETURN_IF_ERROR(dialled ? CompareFingerprints(self, other) : CompareFingerprints(other, self));

  link.state = State::kPaired;
  engine_.ConnectPeer(peer, message.hello().transport_address(), /*is_source=*/dialled);
  LOG(INFO) << "paired with " << link.name;
  return absl::OkStatus();
}

void PeerLinks::Drop(PeerId peer, Link& link, const absl::Status& status) {
  const State state = std::exchange(link.state, State::kClosing);
  if (state == State::kClosing) return;
  const bool mismatch = absl::IsFailedPrecondition(status);
  if (state == State::kPaired) {
    LOG(LEVEL(mismatch ? absl::LogSeverity::kWarning : absl::LogSeverity::kInfo))
        << "parted from " << link.name << ": " << status.message();
  } else {
    LOG(WARNING) << "cannot pair with " << link.name << ": " << status.message();
  }
  engine_.RemovePeer(peer);
  link.stream->Close(status);
  if (dialled_.erase(link.incarnation) > 0) {
    retry_at_[link.incarnation] = Clock::now() + (mismatch ? kMismatchBackOff : kBackOff);
  }
}

}  // namespace baton
