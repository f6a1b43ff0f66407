#include "services/router/dispatch/worker_table.h"

#include <algorithm>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace baton::router {
namespace {

// Each time that the workers of a role have had one request each, their intake keeps this share of itself.
constexpr double kIntakeKept = 0.95;

// One spelling for "org/name", "org/name/" and that model's folder in a Hugging Face cache.
std::string CanonicalModelName(std::string_view name) {
  constexpr std::string_view kCachePrefix = "models--";
  const size_t begin = name.rfind(kCachePrefix);
  const size_t end = name.find("/snapshots/", begin);
  if (end != std::string_view::npos) {
    return absl::StrReplaceAll(name.substr(begin, end - begin).substr(kCachePrefix.size()), {{"--", "/"}});
  }
  if (name.starts_with("./")) name.remove_prefix(2);
  while (name.ends_with('/')) name.remove_suffix(1);
  return std::string(name);
}

std::string_view HostOf(std::string_view address) { return address.substr(0, address.rfind(':')); }

std::string_view WeightsOf(const WorkerIdentity& identity) {
  const auto weights = identity.fingerprint.find("weights");
  return weights == identity.fingerprint.end() ? std::string_view() : weights->second;
}

}  // namespace

std::string_view Name(WorkerRole role) { return role == WorkerRole::kPrefill ? "prefill" : "decode"; }

std::string_view Name(WorkerState state) {
  switch (state) {
    case WorkerState::kReady:
      return "ready";
    case WorkerState::kDraining:
      return "draining";
    case WorkerState::kLost:
      return "lost";
    case WorkerState::kIgnored:
      break;
  }
  return "ignored";
}

WorkerTable::WorkerTable(std::vector<std::string> model_names, ModelMetadata metadata)
    : model_names_(std::move(model_names)), metadata_(std::move(metadata)) {
  CHECK(!model_names_.empty());
}

const Worker& WorkerTable::Add(WorkerId id, std::string address, WorkerIdentity identity, absl::Time now) {
  std::erase_if(workers_, [&](const auto& entry) {
    return entry.second.state == WorkerState::kLost && entry.second.address == address;
  });
  const std::optional<std::string> reason = ReasonToIgnore(identity);
  Worker worker{.id = id,
                .address = std::move(address),
                .identity = std::move(identity),
                .state = reason ? WorkerState::kIgnored : WorkerState::kReady,
                .detail = reason.value_or(""),
                .last_heard = now,
                .slot = FreeSlot()};
  worker.kinds = KindsOf(worker);
  // As the others', or a newcomer would draw requests away from their caches.
  const std::span<const Worker* const> peers = ready(worker.identity.role);
  if (!peers.empty()) worker.intake = std::ranges::min(peers, {}, &Worker::intake)->intake;
  const auto [entry, is_new] = workers_.emplace(id, std::move(worker));
  CHECK(is_new);
  OnStateChanged();
  return entry->second;
}

Worker::Kinds WorkerTable::KindsOf(const Worker& worker) {
  const WorkerIdentity& identity = worker.identity;
  const int fresh = ++last_kind_;
  Worker::Kinds kinds = {fresh, fresh, fresh, fresh};
  for (const auto& [id, other] : workers_) {
    if (kinds.fingerprint == fresh && other.identity.fingerprint == identity.fingerprint) {
      kinds.fingerprint = other.kinds.fingerprint;
    }
    if (WeightsOf(other.identity) == WeightsOf(identity)) kinds.weights = other.kinds.weights;
    if (other.identity.numerics_id == identity.numerics_id) kinds.numerics = other.kinds.numerics;
    if (HostOf(other.address) == HostOf(worker.address)) kinds.host = other.kinds.host;
  }
  return kinds;
}

int WorkerTable::FreeSlot() const {
  std::vector<bool> taken(workers_.size() + 1);
  for (const auto& [id, worker] : workers_) {
    if (worker.InUse() && worker.slot < std::ssize(taken)) taken[worker.slot] = true;
  }
  return static_cast<int>(std::find(taken.begin(), taken.end(), false) - taken.begin());
}

bool WorkerTable::ServesOurModel(const WorkerIdentity& identity) const {
  if (std::ranges::count(model_names_, CanonicalModelName(identity.model), CanonicalModelName) > 0)
    return true;
  // No name on the hub starts like a path.
  const bool has_folder = metadata_.router_has_folder || identity.model.find_first_of("/.~") == 0;
  return has_folder && !metadata_.fingerprint.empty() &&
         std::ranges::includes(identity.fingerprint, metadata_.fingerprint);
}

std::optional<std::string> WorkerTable::ReasonToIgnore(const WorkerIdentity& identity) const {
  if (!ServesOurModel(identity)) {
    return absl::StrCat("it serves ", identity.model, " but this router serves ", model_names_.front(),
                        "; give both the same --model");
  }
  for (const auto& [id, other] : workers_) {
    if (other.InUse() && other.identity.incarnation == identity.incarnation) {
      return absl::StrCat("it is the same worker as ", other.address);
    }
  }
  return std::nullopt;
}

void WorkerTable::Report(WorkerId id, WorkerLoad load, absl::Time now) {
  Worker& worker = workers_.at(id);
  if (worker.identity.role == WorkerRole::kDecode) {
    worker.others_work.sequences =
        std::max<int64_t>(0, load.running_sequences + load.waiting_sequences - worker.own_work.sequences);
  }
  worker.others_work.tokens = std::max<int64_t>(0, load.queued_tokens - worker.own_work.tokens);
  if (load.draining && worker.state == WorkerState::kReady) {
    worker.state = WorkerState::kDraining;
    OnStateChanged();
  }
  worker.load = std::move(load);
  worker.last_heard = now;
}

void WorkerTable::MarkLost(WorkerId id, std::string reason, absl::Time now) {
  Worker& worker = workers_.at(id);
  worker.state = WorkerState::kLost;
  worker.detail = std::move(reason);
  worker.last_heard = now;
  OnStateChanged();
}

void WorkerTable::ForgetLostBefore(absl::Time time) {
  const size_t forgotten = std::erase_if(workers_, [&](const auto& entry) {
    return entry.second.state == WorkerState::kLost && entry.second.last_heard < time;
  });
  if (forgotten > 0) NameAdapters();
}

void WorkerTable::Excuse(absl::Duration pause, absl::Time now) {
  for (auto& [id, worker] : workers_) worker.last_heard = std::min(worker.last_heard + pause, now);
}

void WorkerTable::AddWork(WorkerId id, Work work) {
  const auto entry = workers_.find(id);
  if (entry == workers_.end()) return;
  entry->second.own_work.sequences += work.sequences;
  entry->second.own_work.tokens += work.tokens;
}

void WorkerTable::CountPick(WorkerId id, int uncached_tokens) {
  Worker& picked = workers_.at(id);
  picked.last_picked = ++picks_;
  picked.intake += uncached_tokens;
  const WorkerRole role = picked.identity.role;
  size_t& picks = picks_since_fading_[static_cast<int>(role)];
  if (++picks < ready(role).size()) return;
  picks = 0;
  for (auto& [other_id, worker] : workers_) {
    if (worker.identity.role == role) worker.intake *= kIntakeKept;
  }
}

void WorkerTable::SetNextCacheEvents(WorkerId id, std::optional<uint64_t> sequence) {
  workers_.at(id).next_cache_events = sequence;
}

void WorkerTable::SetAdapters(WorkerId id, std::vector<AdapterInfo> adapters) {
  const auto entry = workers_.find(id);
  if (entry == workers_.end() || !entry->second.InUse()) return;
  entry->second.identity.adapters = std::move(adapters);
  NameAdapters();
}

void WorkerTable::NameAdapters() {
  adapters_.clear();
  std::map<std::pair<std::string, std::string>, int> holders;
  for (const auto& [id, worker] : workers_) {
    if (worker.identity.adapters.empty() || !ServesOurModel(worker.identity)) continue;
    for (const AdapterInfo& adapter : worker.identity.adapters) {
      AdapterInfo& chosen = adapters_[adapter.name];
      if (worker.state != WorkerState::kReady || worker.identity.role != WorkerRole::kDecode) continue;
      // A tie goes to the newer worker.
      const int count = ++holders[{adapter.name, adapter.digest}];
      if (count >= holders[{adapter.name, chosen.digest}]) chosen = adapter;
    }
  }
}

void WorkerTable::OnStateChanged() {
  NameAdapters();
  ready_ = {};
  for (const auto& [id, worker] : workers_) {
    if (worker.state == WorkerState::kReady)
      ready_[static_cast<int>(worker.identity.role)].push_back(&worker);
  }
  limits_.reset();
  block_size_ = 0;
  std::map<int, int> block_sizes;
  for (const Worker* worker : ready(WorkerRole::kDecode)) {
    const WorkerIdentity& identity = worker->identity;
    if (!limits_) limits_ = identity.limits;
    limits_->vocab_size = std::min(limits_->vocab_size, identity.limits.vocab_size);
    limits_->max_model_len = std::min(limits_->max_model_len, identity.limits.max_model_len);
    if (++block_sizes[identity.block_size] > block_sizes[block_size_]) block_size_ = identity.block_size;
  }
}

const Worker* WorkerTable::Find(WorkerId id) const {
  const auto entry = workers_.find(id);
  return entry == workers_.end() ? nullptr : &entry->second;
}

}  // namespace baton::router
