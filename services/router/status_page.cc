#include "services/router/status_page.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "services/common/process.h"
#include "services/router/openai/json_writer.h"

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
  json.Key("incarnation").String(identity.incarnation);
  json.Key("version").String(identity.version);
  json.Key("device").String(identity.device);
  json.Key("numerics_id").String(identity.numerics_id);
  json.Key("max_model_len").Int(identity.limits.max_model_len);
  json.Key("block_size").Int(identity.block_size);
  json.Key("num_blocks").Int(identity.num_blocks);
  WriteLoad(worker.load, json);
  json.EndObject();
}

void WriteWorkers(const WorkerTable& workers, std::span<const UnreachedWorker> unreached, JsonWriter& json) {
  json.BeginArray();
  for (const auto& [id, worker] : workers.all()) {
    WriteWorker(worker, Name(worker.identity.role), Name(worker.state), json);
  }
  for (const UnreachedWorker& target : unreached) {
    const bool listed_as_lost = std::ranges::any_of(workers.all(), [&](const auto& entry) {
      return std::ranges::count(target.resolved, entry.second.address) > 0;
    });
    if (listed_as_lost) continue;
    WriteWorker({.address = target.address, .detail = target.reason}, "unknown", "connecting", json);
  }
  json.EndArray();
}

}  // namespace

std::string StatusPage(std::string_view model, bool ready, const Dispatcher& dispatcher,
                       std::span<const UnreachedWorker> unreached) {
  std::string out;
  JsonWriter json(out);
  json.BeginObject();
  json.Key("model").String(model);
  json.Key("version").String(Version());
  json.Key("ready").Bool(ready);
  json.Key("disaggregation").String(Name(dispatcher.options().disaggregation));
  const std::optional<RequestLimits> limits = dispatcher.workers().Limits();
  json.Key("max_model_len").IntOrNull(limits ? std::optional(limits->max_model_len) : std::nullopt);
  json.Key("requests").BeginObject();
  json.Key("running").Int(dispatcher.running_requests()).Key("waiting").Int(dispatcher.waiting_requests());
  json.EndObject();
  WriteWorkers(dispatcher.workers(), unreached, json.Key("workers"));
  json.EndObject();
  return out;
}

}  // namespace baton::router
