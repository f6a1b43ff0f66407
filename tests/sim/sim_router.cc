#include "tests/sim/sim_router.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace baton::sim {
namespace {

constexpr double kTickSeconds = 0.25;

}  // namespace

SimRouter::SimRouter(World* world, Network* network, Clients* clients, const std::vector<SimWorker*>* workers,
                     router::DispatcherOptions options)
    : Process(world, "router"),
      network_(*network),
      clients_(*clients),
      workers_(*workers),
      dispatcher_(std::move(options)) {
  Every(kTickSeconds, [this] { Tick(); });
}

void SimRouter::SubmitRequest() {
  const RequestId id = clients_.NewRequest();
  if (const absl::Status refusal = dispatcher_.Admit(1); !refusal.ok()) {
    JudgeError(id, refusal);
    clients_.Close(id);
    return;
  }
  dispatcher_.Submit(id, clients_.request(id));
  CarryOutEffects();
}

void SimRouter::CancelARequest() {
  const std::vector<RequestId> open = clients_.OpenRequests();
  if (open.empty()) return;
  const RequestId id = world().Pick(open);
  world().Count(address(), "request cancelled");
  clients_.Close(id);
  dispatcher_.Cancel(id);
  CarryOutEffects();
}

void SimRouter::CancelAChoice() {
  const std::vector<RequestId> open = clients_.OpenRequests();
  if (open.empty()) return;
  const RequestId id = world().Pick(open);
  const int choice = world().Pick(clients_.request(id).choices).index;
  clients_.CloseChoice(id, choice);
  if (clients_.request(id).choices.size() > 1) world().Count(address(), "choice cancelled");
  dispatcher_.CancelChoice(id, choice);
  CarryOutEffects();
}

bool SimRouter::KnowsEveryWorker() const {
  return std::ranges::all_of(workers_, [&](const SimWorker* worker) {
    return worker->alive() && !worker->draining() && std::ranges::any_of(links_, [&](const auto& entry) {
             const router::Worker* known = dispatcher_.workers().Find(entry.first);
             return entry.second.worker == worker && entry.second.stream->works() && known != nullptr &&
                    known->state == router::WorkerState::kReady;
           });
  });
}

bool SimRouter::GaugesAreZero() const {
  for (const auto& [id, worker] : dispatcher_.workers().all()) {
    if (worker.own_work != router::Work() || (worker.InUse() && worker.others_work != router::Work()))
      return false;
  }
  return dispatcher_.waiting_requests() == 0 && dispatcher_.running_requests() == 0;
}

void SimRouter::Tick() {
  dispatcher_.Tick(Now());
  CarryOutEffects();
  for (SimWorker* worker : workers_) {
    const auto has_its_address = [&](const auto& entry) {
      return entry.second.worker->address() == worker->address();
    };
    if (worker->alive() && std::ranges::none_of(links_, has_its_address)) Dial(*worker);
  }
}

void SimRouter::Dial(SimWorker& worker) {
  const router::WorkerId id{++last_link_};
  Stream& stream = network_.Connect(*this, worker);
  links_[id] = {&worker, &stream};
  incarnations_[worker.identity().incarnation] = &worker;
  stream.OnEnded(*this, [this, id] {
    Disconnect(id);
    dispatcher_.RemoveWorker(id, "its stream ended", Now());
    CarryOutEffects();
  });
  stream.Send(*this, [this, id, &worker, &stream] {
    worker.Attach(stream, [this, id](router::WorkerLoad load, std::vector<RequestOutput> outputs) {
      OnReport(id, std::move(load), std::move(outputs));
    });
  });
}

void SimRouter::OnReport(router::WorkerId id, router::WorkerLoad load, std::vector<RequestOutput> outputs) {
  Link& link = links_.at(id);
  if (!std::exchange(link.greeted, true)) {
    dispatcher_.AddWorker(id, link.worker->address(), link.worker->identity(), Now());
  }
  if (load.draining) draining_.insert(id);
  dispatcher_.OnWorkerMessage(id, std::move(load), std::move(outputs), Now());
  CarryOutEffects();
}

void SimRouter::Disconnect(router::WorkerId id) {
  if (const auto link = links_.extract(id)) link.mapped().stream->Close(*this);
}

void SimRouter::CarryOutEffects() {
  router::Effects effects = dispatcher_.TakeEffects();
  for (router::Effects::Submit& submit : effects.submits) Send(std::move(submit));
  for (const router::Effects::Cancel& cancel : effects.cancels) {
    const Link& link = links_.at(cancel.worker);
    link.stream->Send(*this,
                      [link, cancel] { link.worker->Cancel(*link.stream, cancel.id, cancel.choice_index); });
  }
  for (const router::WorkerId id : effects.disconnects) {
    world().Count(address(), "worker silent");
    Disconnect(id);
  }
  for (const router::Effects::Delivery& delivery : effects.deliveries) {
    if (!delivery.output.error.ok()) JudgeError(delivery.output.id, delivery.output.error);
    clients_.OnOutput(delivery.output);
  }
}

void SimRouter::Send(router::Effects::Submit submit) {
  const Link& link = links_.at(submit.worker);
  JudgePlacement(submit);
  SimWorker* prefill =
      submit.prefill_address.empty() ? nullptr : incarnations_.at(submit.prefill_incarnation);
  link.stream->Send(*this, [link, prefill, id = submit.id, request = std::move(submit.request)]() mutable {
    link.worker->Submit(*link.stream, id, std::move(request), prefill);
  });
}

void SimRouter::JudgePlacement(const router::Effects::Submit& submit) {
  if (draining_.contains(submit.worker)) world().Violate("a request was sent to a draining worker");
  if (IsOutOfMoves(submit.id)) world().Violate("a request moved too often");
  const auto [entry, is_new] = journeys_.try_emplace(submit.id, Journey{submit.worker});
  if (is_new) return;
  Journey& journey = entry->second;
  if (!draining_.contains(journey.worker)) ++journey.counted_moves;
  journey.worker = submit.worker;
  const bool begun = !submit.request.choices.front().generated.empty();
  world().Count(address(), begun ? "moved mid-stream" : "moved before its first token");
}

bool SimRouter::IsOutOfMoves(RequestId id) const {
  const auto found = journeys_.find(id);
  return found != journeys_.end() && !draining_.contains(found->second.worker) &&
         found->second.counted_moves >= dispatcher_.options().max_migrations;
}

void SimRouter::JudgeError(RequestId id, const absl::Status& error) {
  const auto can_decode = [&](const auto& entry) {
    const Link& link = entry.second;
    return link.worker->identity().role == router::WorkerRole::kDecode && link.greeted &&
           !draining_.contains(entry.first);
  };
  if (absl::IsUnavailable(error) && std::ranges::none_of(links_, can_decode)) {
    world().Count(address(), "error: no decode worker");
  } else if (absl::IsUnavailable(error) && IsOutOfMoves(id)) {
    world().Count(address(), "error: moved too often");
  } else if (absl::IsResourceExhausted(error) && !journeys_.contains(id) &&
             std::ssize(clients_.OpenRequests()) > dispatcher_.options().max_queued_requests) {
    world().Count(address(), "error: queue full");
  } else {
    world().Violate(
        absl::StrCat("request ", static_cast<uint64_t>(id), " failed with no cause: ", error.ToString()));
  }
}

absl::Time SimRouter::Now() const {
  return absl::UnixEpoch() + absl::FromChrono(world().now().time_since_epoch());
}

}  // namespace baton::sim
