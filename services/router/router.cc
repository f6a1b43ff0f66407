#include "services/router/router.h"

#include <prometheus/registry.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <optional>
#include <thread>
#include <utility>

#include "absl/time/clock.h"
#include "base/status.h"
#include "services/common/grpc_server.h"
#include "services/common/http_server.h"
#include "services/common/metrics.h"
#include "services/common/tls_flags.h"
#include "services/router/cors.h"
#include "services/router/generator.h"
#include "services/router/grpc_api.h"
#include "services/router/http_api.h"
#include "services/router/model_catalog.h"
#include "services/router/telemetry/otlp_settings.h"
#include "services/router/telemetry/request_reporter.h"
#include "services/router/threads.h"

namespace baton::router {
namespace {

constexpr int kMaxRequestBytes = 64 << 20;
// Tokenizing is quick, so a small --max-queued-requests is no reason to refuse a burst before it.
constexpr int kMinTokenizerBacklog = 1024;
constexpr absl::Duration kHealthInterval = absl::Milliseconds(100);
// For the last replies to reach their clients, even after the drain timeout.
constexpr absl::Duration kMinFlushTime = absl::Seconds(1);
// The last spans have what is left of the drain timeout, within kMinFlushTime and this.
constexpr absl::Duration kMaxSpanFlushTime = absl::Seconds(10);

absl::Duration MaxConnectionAge(const RouterOptions& options) {
  const double seconds = options.grpc_max_connection_age_seconds;
  return seconds > 0 ? absl::Seconds(seconds) : absl::InfiniteDuration();
}

RequestLogOptions MakeLogOptions(const RouterOptions& options) {
  return {.enabled = options.access_log,
          .with_prompts = options.enable_log_requests,
          .max_prompt_length = options.max_log_len};
}

class RouterImpl final : public Router {
 public:
  RouterImpl(const RouterOptions& options, std::unique_ptr<prometheus::Registry> registry,
             std::unique_ptr<ModelCatalog> models, const std::optional<OtlpSettings>& otlp, Cors cors)
      : options_(options),
        registry_(std::move(registry)),
        models_(std::move(models)),
        reporter_(MakeLogOptions(options), otlp, *registry_),
        generator_(*models_, reporter_, ResolveApiKeys(options),
                   std::max(options.max_queued_requests, kMinTokenizerBacklog)),
        http_api_(generator_, *models_, std::move(cors), *registry_, options.allow_runtime_lora_updating),
        inference_api_(NewInferenceApi(generator_)),
        vllm_api_(NewVllmApi(generator_, *models_)) {
    AddBuildInfo(*registry_);
  }

  // Tasks refer to every part, so all threads end before any part does.
  ~RouterImpl() override {
    health_updater_ = {};
    if (http_server_) http_server_->Stop(absl::ZeroDuration());
    if (grpc_server_) grpc_server_->Stop(absl::ZeroDuration());
    generator_.Stop();
    models_->Stop();
  }

  absl::Status Listen() {
    const auto format_error = std::bind_front(&HttpApi::FormatError, &http_api_);
    ABSL_ASSIGN_OR_RETURN(http_server_, HttpServer::Start({.host = options_.host,
                                                           .port = options_.port,
                                                           .tls = options_.client_tls,
                                                           .max_body_bytes = kMaxRequestBytes,
                                                           .format_error = format_error},
                                                          std::bind_front(&HttpApi::Handle, &http_api_)));
    ABSL_ASSIGN_OR_RETURN(grpc_server_,
                          GrpcServer::Start({.host = options_.host,
                                             .port = options_.grpc_port,
                                             .port_flag = "--grpc-port",
                                             .tls = options_.client_tls,
                                             .max_connection_age = MaxConnectionAge(options_),
                                             .max_receive_bytes = kMaxRequestBytes,
                                             .health_names = {kInferenceServiceName, kVllmServiceName}},
                                            {inference_api_->service(), vllm_api_->service()}));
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
    WaitUntil([this] { return inference_api_->open_calls() + vllm_api_->open_calls() == 0; }, deadline);
    grpc_server_->Stop(kMinFlushTime);
    reporter_.Flush(std::clamp(deadline - MonotonicNow(), kMinFlushTime, kMaxSpanFlushTime));
  }

 private:
  const RouterOptions options_;
  const std::unique_ptr<prometheus::Registry> registry_;
  const std::unique_ptr<ModelCatalog> models_;
  RequestReporter reporter_;
  Generator generator_;
  HttpApi http_api_;
  std::unique_ptr<GrpcApi> inference_api_;
  std::unique_ptr<GrpcApi> vllm_api_;
  std::unique_ptr<HttpServer> http_server_;
  std::unique_ptr<GrpcServer> grpc_server_;
  std::jthread health_updater_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Router>> Router::Start(const RouterOptions& options) {
  ABSL_RETURN_IF_ERROR(CheckClientTls(options.client_tls));
  ABSL_RETURN_IF_ERROR(CheckClusterTls(options.cluster_tls));
  if (options.enable_log_requests && !options.access_log) {
    return InvalidArgument(
        "--enable-log-requests adds prompts to the line that --no-access-log turns off; give one");
  }
  ABSL_ASSIGN_OR_RETURN(Cors cors, Cors::Parse(options.allowed_origins));
  std::optional<OtlpSettings> otlp;
  if (!options.otlp_traces_endpoint.empty()) {
    ABSL_ASSIGN_OR_RETURN(otlp, OtlpSettings::Read(options.otlp_traces_endpoint,
                                                   [](const char* name) { return std::getenv(name); }));
  }
  auto registry = std::make_unique<prometheus::Registry>();
  ABSL_ASSIGN_OR_RETURN(std::unique_ptr<ModelCatalog> models, ModelCatalog::Load(options, *registry));
  auto router =
      std::make_unique<RouterImpl>(options, std::move(registry), std::move(models), otlp, std::move(cors));
  ABSL_RETURN_IF_ERROR(router->Listen());
  return router;
}

}  // namespace baton::router
