#include "services/worker/router_links.h"

#include <optional>
#include <utility>

#include "base/status.h"

namespace baton {

RouterLinks::RouterLinks(Engine& engine, PeerLinks& peers, wire::Identity self,
                         std::function<wire::Load()> read_load, bool has_prefix_cache)
    : engine_(engine),
      peers_(peers),
      self_(std::move(self)),
      read_load_(std::move(read_load)),
      has_prefix_cache_(has_prefix_cache),
      adapters_(ToWire(engine.Info().first_adapters)) {}

grpc::ServerBidiReactor<wire::RouterMessage, wire::WorkerMessage>* RouterLinks::Accept(
    grpc::CallbackServerContext* context) {
  const auto stream = std::make_shared<ServerStream<wire::WorkerMessage, wire::RouterMessage>>(context);
  const std::scoped_lock lock(mutex_);
  const auto link = links_.insert(links_.end(), Link{.stream = stream});
  *link->draft.mutable_identity() = self_;
  *link->draft.mutable_adapters() = adapters_;
  SendDraft(*link);
  return stream->Start({
      .on_message = [this, link](const wire::RouterMessage& message) { OnMessage(*link, message); },
      .on_closed =
          [this, link](const absl::Status& status) {
            const std::scoped_lock closed_lock(mutex_);
            Close(*link, status);
            links_.erase(link);
          },
  });
}

void RouterLinks::Publish(const std::vector<RequestOutput>& outputs) {
  const std::scoped_lock lock(mutex_);
  for (const RequestOutput& output : outputs) {
    const auto found = owners_.find(output.id);
    if (found == owners_.end()) continue;  // Its cancel is on the way to the engine.
    const auto [link, id] = found->second;
    wire::RequestOutput& message = *link->draft.add_outputs();
    message = ToWire(output);
    message.set_id(id);
    if (output.finished) {
      link->requests.erase(id);
      owners_.erase(found);
    }
  }
  for (Link& link : links_) {
    if (!link.draft.outputs().empty()) SendDraft(link);
  }
}

void RouterLinks::Publish(const CacheEvents& events) {
  const std::scoped_lock lock(mutex_);
  for (const BlockKey key : events.removed) cached_.erase(key);
  cached_.insert(events.stored.begin(), events.stored.end());
  for (Link& link : links_) {
    if (!link.cache_feed) continue;
    link.cache_feed->Add(events);
    if (link.requests.empty()) SendDraft(link);
  }
}

void RouterLinks::SendHeartbeats() {
  const std::scoped_lock lock(mutex_);
  for (Link& link : links_) SendDraft(link);
}

bool RouterLinks::HasRequests() const {
  const std::scoped_lock lock(mutex_);
  return !owners_.empty();
}

void RouterLinks::CloseAll(const absl::Status& status) {
  const std::scoped_lock lock(mutex_);
  for (Link& link : links_) Close(link, status);
}

void RouterLinks::OnMessage(Link& link, const wire::RouterMessage& message) {
  const std::scoped_lock lock(mutex_);
  if (link.closing) return;
  for (const wire::RouterMessage::Submit& submit : message.submits()) {
    // An error output would be taken for the running request's, so only the stream can carry this one.
    if (link.requests.contains(submit.id())) {
      return Close(link, InvalidArgument("request id ", submit.id(), " is already in use on this stream"));
    }
    Submit(link, submit);
  }
  for (const wire::RouterMessage::Cancel& cancel : message.cancels()) Cancel(link, cancel);
  for (const wire::AdapterOrder& order : message.adapter_orders()) UpdateAdapter(link, order);
  if (message.watch_cache() && has_prefix_cache_) Watch(link);
  if (!link.draft.outputs().empty()) SendDraft(link);
}

void RouterLinks::UpdateAdapter(const Link& link, const wire::AdapterOrder& order) {
  engine_.UpdateAdapter({order.name(), order.source(), order.replace()},
                        [this, asker = std::weak_ptr(link.stream), id = order.id()](
                            const absl::Status& status, const std::vector<AdapterInfo>& adapters) {
                          OnAdapterUpdated(asker.lock().get(), id, status, ToWire(adapters));
                        });
}

void RouterLinks::OnAdapterUpdated(const Stream<wire::WorkerMessage>* asker, uint64_t id,
                                   const absl::Status& status, wire::Adapters adapters) {
  const std::scoped_lock lock(mutex_);
  adapters_ = std::move(adapters);
  for (Link& link : links_) {
    *link.draft.mutable_adapters() = adapters_;
    if (link.stream.get() == asker) {
      wire::AdapterResult& result = *link.draft.add_adapter_results();
      result.set_id(id);
      *result.mutable_status() = ToWire(status);
    }
    SendDraft(link);
  }
}

void RouterLinks::Watch(Link& link) {
  link.cache_feed.emplace().Add({.stored = {cached_.begin(), cached_.end()}});
  // In pieces, so that a large cache does not hold up the router's streams.
  while (link.cache_feed->has_news()) SendDraft(link);
}

void RouterLinks::Submit(Link& link, const wire::RouterMessage::Submit& submit) {
  if (self_.role() != wire::ROLE_DECODE) {
    *link.draft.add_outputs() =
        ToWire(RequestOutput{.id = RequestId{submit.id()},
                             .finished = true,
                             .error = absl::FailedPreconditionError(
                                 "this is a prefill worker; send requests to a decode worker")});
    return;
  }
  std::optional<PeerId> prefill_peer;
  if (!submit.prefill_address().empty() && !submit.prefill_incarnation().empty()) {
    prefill_peer = peers_.Dial(submit.prefill_address(), submit.prefill_incarnation());
  }
  const RequestId id{++last_request_};
  link.requests[submit.id()] = id;
  owners_[id] = {.link = &link, .id = submit.id()};
  engine_.Submit(id, FromWire(submit.request()), prefill_peer);
}

void RouterLinks::Cancel(Link& link, const wire::RouterMessage::Cancel& cancel) {
  const auto found = link.requests.find(cancel.id());
  if (found == link.requests.end()) return;  // It has just finished.
  const RequestId id = found->second;
  if (cancel.has_choice_index()) return engine_.CancelChoice(id, cancel.choice_index());
  engine_.Cancel(id);
  owners_.erase(id);
  link.requests.erase(found);
}

void RouterLinks::SendDraft(Link& link) {
  *link.draft.mutable_load() = read_load_();
  if (link.cache_feed && link.cache_feed->has_news())
    *link.draft.mutable_cache_events() = link.cache_feed->Take();
  link.stream->Send(std::exchange(link.draft, wire::WorkerMessage()));
}

void RouterLinks::Close(Link& link, const absl::Status& status) {
  link.closing = true;
  for (const auto& [router_id, id] : link.requests) {
    engine_.Cancel(id);
    owners_.erase(id);
  }
  link.requests.clear();
  link.stream->Close(status);
}

}  // namespace baton
