#include "services/router/fleet.h"

#include <map>
#include <string_view>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace baton::router {
namespace {

constexpr absl::Duration kTickInterval = absl::Milliseconds(100);
constexpr absl::Duration kStuckAfter = absl::Seconds(30);

RequestId PromptId(GenerationId id, int prompt_index) {
  return RequestId{static_cast<uint64_t>(id) + prompt_index};
}

std::string DescribeDifferences(const WorkerIdentity& first, const WorkerIdentity& second) {
  std::map<std::string, std::pair<std::string, std::string>> fields;
  for (const auto& [name, value] : first.fingerprint) fields[name].first = value;
  for (const auto& [name, value] : second.fingerprint) fields[name].second = value;
  std::vector<std::string> differences;
  for (const auto& [name, values] : fields) {
    if (values.first == values.second) continue;
    differences.push_back(absl::StrCat(name, " is '", values.first, "' and '", values.second, "'"));
  }
  return absl::StrJoin(differences, "; ");
}

// Such workers never meet, so neither of them could say what is wrong.
void LogMismatch(const Worker& worker, const Worker& other) {
  if (!worker.InUse() || !other.InUse() || other.identity.role == worker.identity.role) return;
  if (other.identity.fingerprint == worker.identity.fingerprint) return;
  LOG(WARNING) << "workers " << worker.address << " and " << other.address
               << " will not be paired: " << DescribeDifferences(worker.identity, other.identity);
}

void LogState(const Worker& worker) {
  LOG(LEVEL(worker.InUse() ? absl::LogSeverity::kInfo : absl::LogSeverity::kWarning))
      << Name(worker.identity.role) << " worker " << worker.address << " is " << Name(worker.state)
      << (worker.detail.empty() ? "" : ": ") << worker.detail;
}

}  // namespace

Fleet::Fleet(DispatcherOptions options, std::vector<WorkerAddress> workers, TlsFiles cluster_tls)
    : dispatcher_(std::move(options)),
      links_(WorkerLinks::Create(std::move(workers), this, std::move(cluster_tls))) {
  links_->Start();
  // Events carry the time at which they were posted, so a backlog on this thread is nobody's silence.
  ticker_ = Repeat(kTickInterval, [this] { Post([this, now = MonotonicNow()] { Tick(now); }); });
}

void Fleet::Stop() {
  ticker_ = {};
  loop_.Stop();
  links_->Stop();
}

GenerationId Fleet::Start(std::shared_ptr<Generation> generation) {
  const GenerationId id{next_id_.fetch_add(generation->num_prompts())};
  ++unfinished_generations_;
  std::vector<PromptKeys> keys(generation->num_prompts());
  for (int index = 0; index < generation->num_prompts(); ++index) {
    keys[index] = HashPrompt(generation->request(index), hashed_block_size_);
  }
  Post([this, id, generation = std::move(generation), keys = std::move(keys)]() mutable {
    Admit(id, generation, std::move(keys));
  });
  return id;
}

void Fleet::Cancel(GenerationId id) {
  Post([this, first = PromptId(id, 0)] {
    const auto owner = owners_.find(first);
    if (owner == owners_.end()) return;
    owner->second.generation->Abandon();
    Retire(first);
  });
}

void Fleet::FailAll(absl::Status error) {
  Post([this, error = std::move(error)] {
    while (!owners_.empty()) {
      owners_.begin()->second.generation->Fail(error);
      Retire(owners_.begin()->first);
    }
  });
}

void Fleet::UpdateAdapter(AdapterOrder order, AdapterUpdates::Done done) {
  Post([this, order = std::move(order), done = std::move(done)]() mutable {
    adapter_updates_.Start(std::move(order), std::move(done));
  });
}

void Fleet::Inspect(absl::AnyInvocable<void(const Dispatcher&)> read) {
  loop_.Post([this, read = std::move(read)]() mutable { read(dispatcher_); });
}

std::optional<RequestLimits> Fleet::Limits() const {
  const std::lock_guard lock(published_mutex_);
  return published_limits_;
}

std::shared_ptr<const AdaptersByName> Fleet::Adapters() const {
  const std::lock_guard lock(published_mutex_);
  return published_adapters_;
}

absl::Status Fleet::Liveness() const {
  const std::lock_guard lock(published_mutex_);
  if (MonotonicNow() - published_at_ < kStuckAfter) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat("the router has been stuck for ", absl::FormatDuration(kStuckAfter)));
}

void Fleet::OnAttached(WorkerId id, std::string address, WorkerIdentity identity) {
  Post([this, id, address = std::move(address), identity = std::move(identity),
        now = MonotonicNow()]() mutable {
    dispatcher_.AddWorker(id, std::move(address), std::move(identity), now);
    if (dispatcher_.options().spread_adapters) adapter_updates_.CatchUp(id);
    Publish();
  });
}

void Fleet::OnMessage(WorkerId id, WorkerNews news) {
  Post([this, id, news = std::move(news), now = MonotonicNow()]() mutable {
    if (news.cache_sequence) dispatcher_.OnCacheEvents(id, *news.cache_sequence, news.cache_events);
    dispatcher_.OnWorkerMessage(id, std::move(news.load), std::move(news.outputs), now);
    for (const auto& [order, status] : news.adapter_results) adapter_updates_.OnResult(id, order, status);
    if (!news.adapters) return;
    dispatcher_.OnAdapters(id, *std::move(news.adapters));
    Publish();
  });
}

void Fleet::OnDetached(WorkerId id, const absl::Status& status) {
  Post([this, id, status, now = MonotonicNow()] {
    dispatcher_.RemoveWorker(id, status.message().empty() ? "its stream ended" : status.message(), now);
    Publish();
  });
}

// The effects wait their turn behind the events that are already queued, so a burst of requests goes to each
// worker in one message.
void Fleet::Post(TaskQueue::Task event) {
  loop_.Post([this, event = std::move(event)]() mutable {
    std::move(event)();
    if (!std::exchange(effects_scheduled_, true)) loop_.Post([this] { CarryOutEffects(); });
  });
}

void Fleet::CarryOutEffects() {
  effects_scheduled_ = false;
  for (const AdapterUpdates::Send& send : adapter_updates_.Advance()) links_->Send(send);
  // A delivery can end a choice, which is a further effect.
  for (bool delivered = true; delivered;) {
    Effects effects = dispatcher_.TakeEffects();
    for (const WorkerId id : effects.watches) links_->Watch(id);
    links_->Send(effects.submits, effects.cancels);
    for (const WorkerId id : effects.disconnects) links_->Disconnect(id);
    const absl::Time now = MonotonicNow();
    for (Effects::Delivery& delivery : effects.deliveries) Deliver(std::move(delivery), now);
    delivered = !effects.deliveries.empty();
  }
}

void Fleet::Admit(GenerationId id, const std::shared_ptr<Generation>& generation,
                  std::vector<PromptKeys> keys) {
  if (const absl::Status refusal = dispatcher_.Admit(generation->num_prompts()); !refusal.ok()) {
    generation->Fail(refusal);
    --unfinished_generations_;
    return;
  }
  for (int index = 0; index < generation->num_prompts(); ++index) {
    owners_.emplace(PromptId(id, index), Owner{generation, index});
    dispatcher_.Submit(PromptId(id, index), generation->TakeRequest(index), std::move(keys[index]));
  }
}

void Fleet::Deliver(Effects::Delivery delivery, absl::Time now) {
  const RequestId id = delivery.output.id;
  const auto owner = owners_.find(id);
  if (owner == owners_.end()) return;
  Generation& generation = *owner->second.generation;
  for (const int choice : generation.OnDelivery(owner->second.prompt_index, std::move(delivery), now)) {
    dispatcher_.CancelChoice(id, choice);
  }
  if (generation.ended()) Retire(id);
}

// Forgets the generation that `id` is a prompt of, and cancels whatever of it still runs.
void Fleet::Retire(RequestId id) {
  const Owner owner = owners_.at(id);
  const GenerationId generation_id{static_cast<uint64_t>(id) - owner.prompt_index};
  for (int index = 0; index < owner.generation->num_prompts(); ++index) {
    dispatcher_.Cancel(PromptId(generation_id, index));
    owners_.erase(PromptId(generation_id, index));
  }
  --unfinished_generations_;
}

void Fleet::Tick(absl::Time now) {
  dispatcher_.Tick(now);
  Publish();
}

void Fleet::LogWorkerChanges() {
  const WorkerTable& workers = dispatcher_.workers();
  absl::erase_if(logged_states_, [&](const auto& entry) { return workers.Find(entry.first) == nullptr; });
  for (const auto& [id, worker] : workers.all()) {
    const auto [logged, is_new] = logged_states_.try_emplace(id, worker.state);
    if (!is_new && std::exchange(logged->second, worker.state) == worker.state) continue;
    if (dispatcher_.options().log_other_models || workers.ServesOurModel(worker.identity)) LogState(worker);
    if (!is_new) continue;
    // Ids are given out when dialling, so they do not tell which of two workers attached first.
    for (const auto& [other_id, other] : workers.all()) {
      if (logged_states_.contains(other_id)) LogMismatch(worker, other);
    }
  }
}

// Tells the log and the other threads how the workers stand.
void Fleet::Publish() {
  LogWorkerChanges();
  hashed_block_size_ = dispatcher_.hashed_block_size();
  const std::lock_guard lock(published_mutex_);
  published_limits_ = dispatcher_.workers().Limits();
  published_adapters_ = std::make_shared<AdaptersByName>(dispatcher_.workers().adapters());
  published_at_ = MonotonicNow();
}

}  // namespace baton::router
