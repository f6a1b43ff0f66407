#include "services/router/model_catalog.h"

#include <algorithm>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "engine/hub/hub.h"
#include "engine/model/model.h"
#include "engine/text/utf8.h"
#include "services/router/generation/model_specs.h"
#include "services/router/worker_address.h"

namespace baton::router {
namespace {

struct LoadedModel {
  ServedModel served;
  DispatcherOptions dispatcher;
};

absl::StatusOr<std::vector<WorkerAddress>> ParseWorkers(const std::vector<std::string>& entries) {
  if (entries.empty()) return InvalidArgument("--workers is empty; list each worker as host:port");
  std::vector<WorkerAddress> workers;
  for (const std::string& entry : entries) {
    ABSL_ASSIGN_OR_RETURN(workers.emplace_back(), WorkerAddress::Parse(entry));
  }
  return workers;
}

absl::StatusOr<ModelMetadata> ReadMetadata(const std::string& source, const std::filesystem::path& folder) {
  std::error_code error;
  ModelMetadata metadata = {.router_has_folder = std::filesystem::is_directory(source, error)};
  ABSL_ASSIGN_OR_RETURN(const ModelConfig config, LoadModelConfig(folder));
  ABSL_ASSIGN_OR_RETURN(metadata.fingerprint, ModelFingerprint(folder, config, /*checkpoint=*/nullptr));
  metadata.fingerprint.erase("weights");
  return metadata;
}

// All but what depends on the model.
DispatcherOptions MakeDispatcherOptions(const RouterOptions& options) {
  DispatcherOptions result{.max_local_prompt_tokens = options.max_local_prompt_tokens,
                           .max_queued_requests = options.max_queued_requests,
                           .max_migrations = options.max_migrations,
                           .worker_timeout = absl::Seconds(options.worker_timeout_seconds),
                           .placement = {.policy = ParseRoutingPolicy(options.routing_policy),
                                         .max_indexed_blocks = options.max_indexed_blocks,
                                         .max_prefill_queue_tokens = options.max_prefill_queue_tokens},
                           .spread_adapters = options.allow_runtime_lora_updating};
  for (const Disaggregation mode : {Disaggregation::kAlways, Disaggregation::kAuto, Disaggregation::kNever}) {
    if (options.disaggregation == Name(mode)) result.disaggregation = mode;
  }
  return result;
}

void WarnOfMissingParts(const ServedModel& model) {
  if (!model.tokenizer) {
    LOG(WARNING) << model.root
                 << " has no tokenizer.json: prompts must be token ids, and replies have no text";
  } else if (!model.chat_template) {
    LOG(WARNING) << model.root << " has no chat template: chat requests fail unless --chat-template is given";
  }
}

absl::Status ChooseParsers(const RouterOptions& options, ServedModel& model) {
  OutputFormat& format = model.output_format;
  if (options.tool_call_parser) {
    ABSL_ASSIGN_OR_RETURN(format.tools, ToolFormatNamed(*options.tool_call_parser));
  }
  if (options.reasoning_parser) {
    ABSL_ASSIGN_OR_RETURN(format.reasoning, ReasoningFormatNamed(*options.reasoning_parser));
  }
  if (!options.enable_auto_tool_choice) format.tools = ToolFormat::kNone;
  LOG_IF(INFO, format != OutputFormat()) << model.root << " has --tool-call-parser " << Name(format.tools)
                                         << " and --reasoning-parser " << Name(format.reasoning);
  return absl::OkStatus();
}

absl::StatusOr<LoadedModel> LoadModel(const ModelSpec& spec, const RouterOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const std::filesystem::path folder,
                        FetchModel(spec.source, spec.revision, ModelFiles::kMetadata));
  LoadedModel loaded{.dispatcher = MakeDispatcherOptions(options)};
  ABSL_ASSIGN_OR_RETURN(loaded.dispatcher.model_metadata, ReadMetadata(spec.source, folder));
  loaded.dispatcher.model_names = {spec.source};
  std::error_code error;
  const std::filesystem::path full_path = std::filesystem::canonical(folder, error);
  if (!error) loaded.dispatcher.model_names.push_back(full_path.string());

  ABSL_ASSIGN_OR_RETURN(loaded.served,
                        ServedModel::Load(folder, spec.source, spec.names, spec.chat_template));
  WarnOfMissingParts(loaded.served);
  ABSL_RETURN_IF_ERROR(ChooseParsers(options, loaded.served));
  return loaded;
}

// Two fine-tunes of one base differ only in their weights, which a router never sees. Matching them to
// workers by their metadata would serve one in place of the other.
void MatchLookalikesByNameOnly(std::vector<LoadedModel>& models) {
  const auto fingerprint = [](const LoadedModel& model) {
    return model.dispatcher.model_metadata.fingerprint;
  };
  std::vector<LoadedModel*> lookalikes;
  for (LoadedModel& model : models) {
    if (std::ranges::count(models, fingerprint(model), fingerprint) > 1) lookalikes.push_back(&model);
  }
  for (LoadedModel* model : lookalikes) model->dispatcher.model_metadata.fingerprint.clear();
}

}  // namespace

HostedModel::HostedModel(ServedModel served, const DispatcherOptions& options,
                         std::vector<WorkerAddress> workers, const TlsFiles& cluster_tls,
                         prometheus::Registry& registry)
    : model(std::move(served)),
      matcher(options.model_names, options.model_metadata),
      metrics(registry, name()),
      fleet(options, std::move(workers), cluster_tls) {}

absl::StatusOr<std::unique_ptr<ModelCatalog>> ModelCatalog::Load(const RouterOptions& options,
                                                                 prometheus::Registry& registry) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<WorkerAddress> workers, ParseWorkers(options.workers));
  ABSL_ASSIGN_OR_RETURN(const std::vector<ModelSpec> specs,
                        ParseModelSpecs(options.models.empty() ? std::vector{options.model} : options.models,
                                        {.revision = options.revision,
                                         .names = options.served_model_names,
                                         .chat_template = options.chat_template}));
  std::vector<LoadedModel> models;
  for (const ModelSpec& spec : specs) {
    ABSL_ASSIGN_OR_RETURN(models.emplace_back(), LoadModel(spec, options));
  }
  MatchLookalikesByNameOnly(models);

  auto catalog = std::make_unique<ModelCatalog>();
  if (models.size() > 1) catalog->unassigned_requests_.emplace(registry, /*model_name=*/"");
  for (LoadedModel& model : models) {
    model.dispatcher.log_other_models = models.size() == 1;
    catalog->models_.push_back(std::make_unique<HostedModel>(std::move(model.served), model.dispatcher,
                                                             workers, options.cluster_tls, registry));
  }
  return catalog;
}

absl::StatusOr<HostedModel*> ModelCatalog::Find(std::string_view name) const {
  ABSL_ASSIGN_OR_RETURN(const Target target, Resolve(name));
  return target.hosted;
}

absl::StatusOr<ModelCatalog::Target> ModelCatalog::Resolve(std::string_view name) const {
  if (name.empty() && models_.size() == 1) return Target{models_.front().get()};
  for (const auto& hosted : models_) {
    if (std::ranges::count(hosted->model.names, name) > 0) return Target{hosted.get()};
  }
  for (const auto& hosted : models_) {
    const std::shared_ptr<const AdaptersByName> adapters = hosted->fleet.Adapters();
    if (const auto found = adapters->find(name); found != adapters->end())
      return Target{hosted.get(), found->second};
  }
  const std::string names = absl::StrJoin(models_, "', '", [](std::string* out, const auto& hosted) {
    *out += absl::StrJoin(hosted->model.names, "', '");
    const std::shared_ptr<const AdaptersByName> adapters = hosted->fleet.Adapters();
    for (const auto& [adapter, info] : *adapters) absl::StrAppend(out, "', '", adapter);
  });
  if (name.empty()) return InvalidArgument("model is not set but this router serves several: '", names, "'");
  return absl::NotFoundError(absl::StrCat("model '", RepairUtf8(name.substr(0, 256)),
                                          "' does not exist; this router serves '", names, "'"));
}

absl::Status ModelCatalog::Liveness() const {
  for (const auto& hosted : models_) ABSL_RETURN_IF_ERROR(hosted->fleet.Liveness());
  return absl::OkStatus();
}

void ModelCatalog::CountRefusal(std::string_view name, absl::StatusCode code) {
  if (const absl::StatusOr<HostedModel*> hosted = Find(name); hosted.ok()) {
    (*hosted)->metrics.CountRequest(code);
  } else if (unassigned_requests_) {
    unassigned_requests_->Count(code);
  }
}

void ModelCatalog::Stop() {
  for (const auto& hosted : models_) hosted->fleet.Stop();
}

void ModelCatalog::InspectFrom(size_t index, Inspector inspect, absl::AnyInvocable<void()> done) const {
  if (index == models_.size()) return done();
  models_[index]->fleet.Inspect([this, index, inspect = std::move(inspect),
                                 done = std::move(done)](const Dispatcher& dispatcher) mutable {
    std::vector<const Worker*> workers;
    for (const auto& [id, worker] : dispatcher.workers().all()) {
      if (Reports(index, worker)) workers.push_back(&worker);
    }
    inspect(*models_[index], dispatcher, workers);
    InspectFrom(index + 1, std::move(inspect), std::move(done));
  });
}

bool ModelCatalog::Reports(size_t index, const Worker& worker) const {
  const auto serves = [&](const auto& hosted) { return hosted->matcher.ServesOurModel(worker.identity); };
  return serves(models_[index]) || (index == 0 && std::ranges::none_of(models_, serves));
}

}  // namespace baton::router
