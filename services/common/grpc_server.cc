#include "services/common/grpc_server.h"

#include <google/protobuf/message.h>
#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>

#include <algorithm>
#include <climits>
#include <cstdint>

#include "absl/log/log.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "grpc/health/v1/health.pb.h"
#include "services/common/net.h"
#include "services/common/tls_grpc.h"

namespace baton {
namespace {

// Pings are the last resort against a peer that vanished without a reset. Heartbeats above gRPC act sooner.
constexpr int kPingIntervalMs = 10'000;
constexpr int kPingTimeoutMs = 20'000;
constexpr int kMinAcceptedPingIntervalMs = 1'000;
constexpr int kTlsHandshakeTimeoutMs = 30'000;

void InitGrpcOnce() {
  static std::once_flag once;
  std::call_once(once, [] {
    // Never undone. Otherwise the library would shut down with the last channel, on whichever thread drops
    // it.
    grpc_init();
    grpc::EnableDefaultHealthCheckService(true);
    // Makes the linker keep the descriptor with which reflection describes that service.
    google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });
}

// gRPC then sends GOAWAY, at that age give or take a tenth. To it, INT_MAX is for ever.
void LimitConnectionAge(grpc::ServerBuilder& builder, absl::Duration age) {
  if (age <= absl::ZeroDuration()) return;
  const int64_t milliseconds = std::clamp<int64_t>(absl::ToInt64Milliseconds(age), 1, INT_MAX);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS, static_cast<int>(milliseconds));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_GRACE_MS, INT_MAX);
}

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcServer>> GrpcServer::Start(const GrpcServerOptions& options,
                                                              const std::vector<grpc::Service*>& services) {
  // gRPC only logs why it could not bind, so try first to learn the reason.
  ABSL_RETURN_IF_ERROR(Listen(options.host, options.port, options.port_flag).status());
  InitGrpcOnce();
  ABSL_ASSIGN_OR_RETURN(const auto credentials, NewServerCredentials(options.tls));

  const std::string address = JoinHostPort(options.host, options.port);
  int port = 0;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, credentials, &port);
  builder.SetMaxReceiveMessageSize(options.max_receive_bytes);
  // With SO_REUSEPORT a second server would start, and silently take half of the connections.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kPingIntervalMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kMinAcceptedPingIntervalMs);
  if (options.tls.enabled()) {
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kTlsHandshakeTimeoutMs);
  }
  LimitConnectionAge(builder, options.max_connection_age);
  for (grpc::Service* service : services) builder.RegisterService(service);

  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) {
    return absl::UnavailableError(
        absl::StrCat("cannot serve gRPC on ", address, "; check --host and ", options.port_flag));
  }
  grpc::HealthCheckServiceInterface& health = *server->GetHealthCheckService();
  health.SetServingStatus(false);
  for (const std::string& name : options.health_names) health.SetServingStatus(name, false);
  return std::unique_ptr<GrpcServer>(new GrpcServer(std::move(server), port));
}

void GrpcServer::SetServing(bool serving) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(serving_, serving) != serving)
    server_->GetHealthCheckService()->SetServingStatus(serving);
}

void GrpcServer::Stop(absl::Duration grace) {
  SetServing(false);
  server_->Shutdown(absl::ToChronoTime(absl::Now() + grace));
}

std::shared_ptr<grpc::Channel> NewChannel(const std::string& address, const TlsFiles& cluster_tls) {
  InitGrpcOnce();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxGrpcMessageBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1'000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1'000);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kPingIntervalMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  const auto credentials = NewClusterCredentials(cluster_tls);
  // With no credentials, gRPC makes a channel on which every call fails.
  if (!credentials.ok()) LOG_EVERY_N_SEC(ERROR, 10) << credentials.status().message();
  // With the scheme spelt out, a host that is called "unix" or "dns" is still a host.
  return grpc::CreateCustomChannel("dns:///" + address, credentials.value_or(nullptr), arguments);
}

grpc::Status ToGrpcStatus(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

absl::Status FromGrpcStatus(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace baton
