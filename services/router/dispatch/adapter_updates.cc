#include "services/router/dispatch/adapter_updates.h"

#include <algorithm>

#include "base/status.h"

namespace baton::router {

void AdapterUpdates::Start(AdapterOrder order, Done done) {
  Update update{.order = std::move(order), .done = std::move(done)};
  const uint64_t id = ++last_id_;
  for (const auto& [worker_id, worker] : workers_.all()) {
    if (TakesOrders(worker_id)) Ask(worker_id, id, update);
  }
  if (!update.awaited.empty()) {
    updates_.emplace(id, std::move(update));
  } else if (workers_.Limits()) {
    update.done(InvalidArgument("no worker has room for adapters; start them with --enable-lora"));
  } else {
    update.done(Outcome(update));
  }
}

void AdapterUpdates::CatchUp(WorkerId newcomer) {
  if (!TakesOrders(newcomer)) return;
  std::set<std::string> settled;
  for (const AdapterInfo& adapter : workers_.Find(newcomer)->identity.adapters) settled.insert(adapter.name);
  for (auto& [id, update] : updates_) {
    settled.insert(update.order.name);
    Ask(newcomer, id, update);
  }
  for (const auto& [id, worker] : workers_.all()) {
    if (!worker.InUse()) continue;
    for (const AdapterInfo& adapter : worker.identity.adapters) {
      if (!adapter.loaded_at_run_time || !settled.insert(adapter.name).second) continue;
      // Nobody waits for the result. The worker logs a failure.
      sends_.push_back({newcomer, ++last_id_, {adapter.name, adapter.source}});
    }
  }
}

void AdapterUpdates::OnResult(WorkerId worker, uint64_t id, const absl::Status& status) {
  const auto entry = updates_.find(id);
  if (entry == updates_.end() || !TakesOrders(worker) || entry->second.awaited.erase(worker) == 0) return;
  Update& update = entry->second;
  if (status.ok()) {
    ++update.successes;
  } else {
    update.error.Update(WithContext(status, absl::StrCat("worker ", workers_.Find(worker)->address)));
  }
}

std::vector<AdapterUpdates::Send> AdapterUpdates::Advance() {
  for (auto entry = updates_.begin(); entry != updates_.end();) {
    if (std::ranges::any_of(entry->second.awaited, [this](WorkerId id) { return TakesOrders(id); })) {
      ++entry;
      continue;
    }
    entry->second.done(Outcome(entry->second));
    entry = updates_.erase(entry);
  }
  return std::exchange(sends_, {});
}

bool AdapterUpdates::TakesOrders(WorkerId id) const {
  const Worker* worker = workers_.Find(id);
  return worker != nullptr && worker->InUse() && worker->identity.adapter_slots > 0;
}

void AdapterUpdates::Ask(WorkerId worker, uint64_t id, Update& update) {
  update.awaited.insert(worker);
  sends_.push_back({worker, id, update.order});
}

absl::Status AdapterUpdates::Outcome(const Update& update) {
  const absl::Status& error = update.error;
  // An unload fails only where there was nothing to unload.
  if (update.successes > 0 && (error.ok() || update.order.source.empty())) return absl::OkStatus();
  if (error.ok()) return absl::UnavailableError("no worker that takes adapters is there; try again shortly");
  const bool keeps_code = absl::IsNotFound(error) || absl::IsUnavailable(error);
  return {keeps_code ? error.code() : absl::StatusCode::kInvalidArgument,
          absl::StrCat(error.message(),
                       update.successes == 0
                           ? ""
                           : absl::StrCat(" (it did load on ", update.successes, " of the others)"))};
}

}  // namespace baton::router
