#include "services/router/dispatch/worker_table.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace baton::router {
namespace {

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

bool IsReady(const Worker& worker, WorkerRole role) {
  return worker.state == WorkerState::kReady && worker.identity.role == role;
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
                .last_heard = now};
  const auto [entry, is_new] = workers_.emplace(id, std::move(worker));
  CHECK(is_new);
  return entry->second;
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
  const int64_t work = worker.identity.role == WorkerRole::kDecode
                           ? load.running_sequences + load.waiting_sequences
                           : load.queued_tokens;
  worker.others_work = std::max<int64_t>(0, work - worker.own_work);
  if (load.draining && worker.state == WorkerState::kReady) worker.state = WorkerState::kDraining;
  worker.load = std::move(load);
  worker.last_heard = now;
}

void WorkerTable::MarkLost(WorkerId id, std::string reason, absl::Time now) {
  Worker& worker = workers_.at(id);
  worker.state = WorkerState::kLost;
  worker.detail = std::move(reason);
  worker.last_heard = now;
}

void WorkerTable::ForgetLostBefore(absl::Time time) {
  std::erase_if(workers_, [&](const auto& entry) {
    return entry.second.state == WorkerState::kLost && entry.second.last_heard < time;
  });
}

void WorkerTable::Excuse(absl::Duration pause, absl::Time now) {
  for (auto& [id, worker] : workers_) worker.last_heard = std::min(worker.last_heard + pause, now);
}

void WorkerTable::AddWork(WorkerId id, int64_t work) {
  if (const auto entry = workers_.find(id); entry != workers_.end()) entry->second.own_work += work;
}

template <typename Eligible>
const Worker* WorkerTable::Pick(WorkerRole role, const Worker* like, Eligible eligible) {
  // Lowest first. Equally loaded workers take turns.
  const auto rank = [&](const Worker& worker) {
    return std::tuple(like != nullptr && worker.identity.fingerprint != like->identity.fingerprint,
                      like != nullptr && worker.identity.numerics_id != like->identity.numerics_id,
                      worker.own_work + worker.others_work, worker.last_picked);
  };
  Worker* best = nullptr;
  for (auto& [id, worker] : workers_) {
    if (!IsReady(worker, role) || !eligible(worker)) continue;
    if (best == nullptr || rank(worker) < rank(*best)) best = &worker;
  }
  if (best != nullptr) best->last_picked = ++picks_;
  return best;
}

const Worker* WorkerTable::PickDecode(const Request& request, std::span<const WorkerId> tried) {
  const int64_t length = std::ssize(request.prompt) + request.sampling.max_tokens;
  return Pick(WorkerRole::kDecode, tried.empty() ? nullptr : Find(tried.back()), [&](const Worker& worker) {
    return length <= worker.identity.limits.max_model_len && std::ranges::count(tried, worker.id) == 0;
  });
}

const Worker* WorkerTable::PickPrefill(const Request& request, const Worker& decode) {
  return Pick(WorkerRole::kPrefill, &decode, [&](const Worker& worker) {
    return std::ssize(request.prompt) < worker.identity.limits.max_model_len &&
           worker.identity.fingerprint == decode.identity.fingerprint;
  });
}

std::optional<RequestLimits> WorkerTable::Limits() const {
  std::optional<RequestLimits> limits;
  for (const auto& [id, worker] : workers_) {
    if (!IsReady(worker, WorkerRole::kDecode)) continue;
    if (!limits) limits = worker.identity.limits;
    limits->vocab_size = std::min(limits->vocab_size, worker.identity.limits.vocab_size);
    limits->max_model_len = std::min(limits->max_model_len, worker.identity.limits.max_model_len);
  }
  return limits;
}

const Worker* WorkerTable::Find(WorkerId id) const {
  const auto entry = workers_.find(id);
  return entry == workers_.end() ? nullptr : &entry->second;
}

}  // namespace baton::router
