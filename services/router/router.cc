#include "services/router/router.h"

#include <prometheus/registry.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "engine/hub/hub.h"
#include "engine/model/model.h"
#include "services/common/grpc_server.h"
#include "services/common/http_server.h"
#include "services/common/metrics.h"
#include "services/router/fleet.h"
#include "services/router/generation/router_metrics.h"
#include "services/router/generation/served_model.h"
#include "services/router/generator.h"
#include "services/router/grpc_api.h"
#include "services/router/http_api.h"
#include "services/router/threads.h"
#include "services/router/worker_address.h"

namespace baton::router {
namespace {

constexpr int kMaxRequestBytes = 64 << 20;
// Tokenizing is quick, so a small --max-queued-requests is no reason to refuse a burst before it.
constexpr int kMinTokenizerBacklog = 1024;
constexpr absl::Duration kHealthInterval = absl::Milliseconds(100);
// For the last replies to reach their clients, even after the drain timeout.
constexpr absl::Duration kMinFlushTime = absl::Seconds(1);

absl::StatusOr<std::vector<WorkerAddress>> ParseWorkers(const std::vector<std::string>& entries) {
  if (entries.empty()) return InvalidArgument("--workers is empty; list each worker as host:port");
  std::vector<WorkerAddress> workers;
  for (const std::string& entry : entries) {
    ABSL_ASSIGN_OR_RETURN(workers.emplace_back(), WorkerAddress::Parse(entry));
  }
  return workers;
}

absl::StatusOr<ModelMetadata> ReadMetadata(const RouterOptions& options,
                                           const std::filesystem::path& folder) {
  std::error_code error;
  ModelMetadata metadata = {.router_has_folder = std::filesystem::is_directory(options.model, error)};
  ABSL_ASSIGN_OR_RETURN(const ModelConfig config, LoadModelConfig(folder));
  ABSL_ASSIGN_OR_RETURN(metadata.fingerprint, ModelFingerprint(folder, config, /*checkpoint=*/nullptr));
  metadata.fingerprint.erase("weights");
  return metadata;
}

DispatcherOptions MakeDispatcherOptions(const RouterOptions& options, const std::filesystem::path& folder,
                                        ModelMetadata metadata) {
  DispatcherOptions result{.model_names = {options.model},
                           .max_local_prompt_tokens = options.max_local_prompt_tokens,
                           .max_queued_requests = options.max_queued_requests,
                           .max_migrations = options.max_migrations,
                           .worker_timeout = absl::Seconds(options.worker_timeout_seconds),
                           .model_metadata = std::move(metadata)};
  std::error_code error;
  const std::filesystem::path full_path = std::filesystem::canonical(folder, error);
  if (!error) result.model_names.push_back(full_path.string());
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

class RouterImpl final : public Router {
 public:
  RouterImpl(const RouterOptions& options, ServedModel model, DispatcherOptions dispatcher_options,
             std::vector<WorkerAddress> workers)
      : options_(options),
        model_(std::move(model)),
        metrics_(registry_, model_.names.front()),
        fleet_(std::move(dispatcher_options), std::move(workers)),
        generator_(model_, fleet_, metrics_, ResolveApiKey(options),
                   std::max(options.max_queued_requests, kMinTokenizerBacklog)),
        http_api_(generator_, fleet_, metrics_, registry_),
        grpc_api_(GrpcApi::Create(generator_)) {
    AddBuildInfo(registry_);
  }

  // Tasks refer to every part, so all threads end before any part does.
  ~RouterImpl() override {
    health_updater_ = {};
    if (http_server_) http_server_->Stop(absl::ZeroDuration());
    if (grpc_server_) grpc_server_->Stop(absl::ZeroDuration());
    generator_.Stop();
    fleet_.Stop();
  }

  absl::Status Listen() {
    ABSL_ASSIGN_OR_RETURN(http_server_, HttpServer::Start({.host = options_.host,
                                                           .port = options_.port,
                                                           .max_body_bytes = kMaxRequestBytes,
                                                           .format_error = ErrorResponse},
                                                          std::bind_front(&HttpApi::Handle, &http_api_)));
    ABSL_ASSIGN_OR_RETURN(grpc_server_, GrpcServer::Start({.host = options_.host,
                                                           .port = options_.grpc_port,
                                                           .port_flag = "--grpc-port",
                                                           .max_receive_bytes = kMaxRequestBytes,
                                                           .health_names = {kInferenceServiceName}},
                                                          {grpc_api_->service()}));
    health_updater_ = Repeat(kHealthInterval, [this] { grpc_server_->SetServing(generator_.Health().ok()); });
    return absl::OkStatus();
  }

  int http_port() const override { return http_server_->port(); }
  int grpc_port() const override { return grpc_server_->port(); }

  void Drain() override {
    generator_.BeginDrain();
    health_updater_ = {};
    grpc_server_->SetServing(false);
    absl::SleepFor(absl::Seconds(options_.drain_delay_seconds));

    const absl::Time deadline = MonotonicNow() + absl::Seconds(options_.drain_timeout_seconds);
    generator_.FinishDrain(deadline);
    http_server_->Stop(std::max(deadline - MonotonicNow(), kMinFlushTime));
    // The server's own grace would also wait for health watches, which never end.
    WaitUntil([this] { return grpc_api_->open_calls() == 0; }, deadline);
    grpc_server_->Stop(kMinFlushTime);
  }

 private:
  const RouterOptions options_;
  const ServedModel model_;
  prometheus::Registry registry_;
  RouterMetrics metrics_;
  Fleet fleet_;
  Generator generator_;
  HttpApi http_api_;
  std::unique_ptr<GrpcApi> grpc_api_;
  std::unique_ptr<HttpServer> http_server_;
  std::unique_ptr<GrpcServer> grpc_server_;
  std::jthread health_updater_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Router>> Router::Start(const RouterOptions& options) {
  ABSL_ASSIGN_OR_RETURN(std::vector<WorkerAddress> workers, ParseWorkers(options.workers));
  ABSL_ASSIGN_OR_RETURN(const std::filesystem::path folder,
                        FetchModel(options.model, options.revision, ModelFiles::kMetadata));
  ABSL_ASSIGN_OR_RETURN(ModelMetadata metadata, ReadMetadata(options, folder));
  ABSL_ASSIGN_OR_RETURN(
      ServedModel model,
      ServedModel::Load(folder, options.model, options.served_model_names, options.chat_template));
  WarnOfMissingParts(model);
  auto router = std::make_unique<RouterImpl>(options, std::move(model),
                                             MakeDispatcherOptions(options, folder, std::move(metadata)),
                                             std::move(workers));
  ABSL_RETURN_IF_ERROR(router->Listen());
  return router;
}

}  // namespace baton::router
