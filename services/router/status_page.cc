#include "services/router/status_page.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "services/common/process.h"

namespace baton::router {
namespace {

void WriteLoad(const WorkerLoad& load, JsonWriter& json) {
  json.Key("load").BeginObject();
  json.Key("running_sequences").Int(load.running_sequences);
  json.Key("waiting_sequences").Int(load.waiting_sequences);
  json.Key("queued_tokens").Int(load.queued_tokens);
  json.Key("blocks_in_use").Int(load.blocks_in_use);
  json.Key("cached_blocks").Int(load.cached_blocks);
  json.EndObject();
  json.Key("computed_prompt_tokens").Int(load.computed_prompt_tokens);
  json.Key("computed_generated_tokens").Int(load.computed_generated_tokens);
  json.Key("kv_paths").BeginArray();
  for (const WorkerLoad::Path& path : load.paths) {
    json.BeginObject()
        .Key("path")
        .String(path.name)
        .Key("bytes")
        .Int(static_cast<int64_t>(path.bytes))
        .EndObject();
  }
  json.EndArray();
}

void WriteWorker(const Worker& worker, std::string_view role, std::string_view state, JsonWriter& json) {
  const WorkerIdentity& identity = worker.identity;
  json.BeginObject();
  json.Key("address").String(worker.address);
  json.Key("role").String(role);
  json.Key("state").String(state);
  json.Key("detail").String(worker.detail);
  json.Key("model").String(identity.model);
  json.Key("incarnation").String(identity.incarnation);
  json.Key("version").String(identity.version);
  json.Key("device").String(identity.device);
  json.Key("numerics_id").String(identity.numerics_id);
  json.Key("max_model_len").Int(identity.limits.max_model_len);
  json.Key("block_size").Int(identity.block_size);
  json.Key("num_blocks").Int(identity.num_blocks);
  json.Key("cache_indexed").Bool(worker.InUse() && worker.next_cache_events.has_value());
  json.Key("lora_adapters").BeginObject();
  for (const AdapterInfo& adapter : identity.adapters) json.Key(adapter.name).String(adapter.digest);
  json.EndObject();
  WriteLoad(worker.load, json);
  json.EndObject();
}

}  // namespace

void StatusPage::AddModel(std::string_view name, const Dispatcher& dispatcher,
                          std::span<const Worker* const> workers,
                          std::span<const UnreachedWorker> unreached) {
  const std::optional<RequestLimits> limits = dispatcher.workers().Limits();
  models_.push_back({.name = std::string(name),
                     .max_model_len = limits ? std::optional(limits->max_model_len) : std::nullopt,
                     .requests = {dispatcher.running_requests(), dispatcher.waiting_requests()}});
  disaggregation_ = dispatcher.options().disaggregation;
  policy_ = dispatcher.options().placement.policy;
  JsonWriter json(workers_);
  for (const Worker* worker : workers) {
    WriteWorker(*worker, Name(worker->identity.role), Name(worker->state), json);
    listed_addresses_.insert(worker->address);
  }
  for (const UnreachedWorker& target : unreached) unreached_.try_emplace(target.address, target);
}

std::string StatusPage::Render(bool ready) const {
  Requests all;
  for (const Model& model : models_) {
    all.running += model.requests.running;
    all.waiting += model.requests.waiting;
  }
  std::string out;
  JsonWriter json(out);
  json.BeginObject();
  json.Key("model").String(models_.front().name);
  json.Key("version").String(Version());
  json.Key("ready").Bool(ready);
  json.Key("disaggregation").String(Name(disaggregation_));
  json.Key("routing_policy").String(Name(policy_));
  json.Key("max_model_len").IntOrNull(models_.front().max_model_len);
  WriteRequests(all, json);

  json.Key("models").BeginArray();
  for (const Model& model : models_) {
    json.BeginObject().Key("model").String(model.name).Key("ready").Bool(ready && model.max_model_len);
    WriteRequests(model.requests, json.Key("max_model_len").IntOrNull(model.max_model_len));
    json.EndObject();
  }
  json.EndArray();

  json.Key("workers");
  out += workers_;
  const auto is_listed = [this](const std::string& address) { return listed_addresses_.contains(address); };
  for (const auto& [address, target] : unreached_) {
    if (is_listed(address) || std::ranges::any_of(target.resolved, is_listed)) continue;
    WriteWorker({.address = address, .detail = target.reason}, "unknown", "connecting", json);
  }
  json.EndArray().EndObject();
  return out;
}

void StatusPage::WriteRequests(const Requests& requests, JsonWriter& json) {
  json.Key("requests").BeginObject();
  json.Key("running").Int(requests.running).Key("waiting").Int(requests.waiting).EndObject();
}

}  // namespace baton::router
