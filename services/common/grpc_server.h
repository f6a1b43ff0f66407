// gRPC servers and channels, set up the way that every Baton service wants them.
#pragma once

#include <grpcpp/grpcpp.h>

#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "services/common/tls_files.h"

namespace baton {

// Room for the prompt logprobs of a million tokens.
inline constexpr int kMaxGrpcMessageBytes = 256 << 20;

struct GrpcServerOptions {
  std::string host = "127.0.0.1";
  int port = 0;                      // 0 lets the system pick.
  std::string port_flag = "--port";  // Named in errors.
  TlsFiles tls;
  // Clients are then asked to open a new connection, and may reach another server. Calls under way finish.
  absl::Duration max_connection_age = absl::InfiniteDuration();
  int max_receive_bytes = kMaxGrpcMessageBytes;
  // Health answers for these, such as "baton.v1.Inference", as it does for the empty name.
  std::vector<std::string> health_names;
};

// Serves `services`, which must outlive it, with grpc.health.v1 and reflection.
class GrpcServer {
 public:
  // Health says NOT_SERVING until SetServing.
  static absl::StatusOr<std::unique_ptr<GrpcServer>> Start(const GrpcServerOptions& options,
                                                           const std::vector<grpc::Service*>& services);
  ~GrpcServer() { Stop(absl::ZeroDuration()); }

  int port() const { return port_; }

  // Thread-safe, and cheap when nothing changes.
  void SetServing(bool serving);

  // Refuses new calls, cancels those still open after `grace`, and returns once every reactor is done.
  void Stop(absl::Duration grace);

 private:
  GrpcServer(std::unique_ptr<grpc::Server> server, int port) : server_(std::move(server)), port_(port) {}

  std::unique_ptr<grpc::Server> server_;
  int port_;
  std::mutex mutex_;
  bool serving_ = false;
};

// A channel to "host:port" that ignores proxy variables, reconnects quickly, notices a silent peer, and
// shares its connection with no other channel, so that a new channel never inherits an old one's back-off.
// Plaintext unless `cluster_tls` is enabled.
std::shared_ptr<grpc::Channel> NewChannel(const std::string& address, const TlsFiles& cluster_tls = {});

grpc::Status ToGrpcStatus(const absl::Status& status);
absl::Status FromGrpcStatus(const grpc::Status& status);

}  // namespace baton
