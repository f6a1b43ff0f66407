#include <memory>

#include "absl/log/log.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "services/common/flags.h"
#include "services/common/net.h"
#include "services/common/process.h"
#include "services/common/router_flags.h"
#include "services/router/router.h"

namespace baton::router {
namespace {

absl::Status Serve(const RouterOptions& options) {
  ABSL_RETURN_IF_ERROR(ClearReadyFile(options.ready_file));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Router> router, Router::Start(options));
  CatchStopSignals();
  LOG(INFO) << "serving " << absl::StrJoin(options.models, ", ")
            << (options.client_tls.enabled() ? " on https://" : " on http://")
            << JoinHostPort(options.host, router->http_port()) << ", and gRPC on "
            << JoinHostPort(options.host, router->grpc_port());
  ABSL_RETURN_IF_ERROR(WriteReadyFile(options.ready_file,
                                      {{"port", router->http_port()}, {"grpc_port", router->grpc_port()}}));

  WaitForStopSignal();
  LOG(INFO) << "draining";
  router->Drain();
  return absl::OkStatus();
}

}  // namespace
}  // namespace baton::router

int main(int argc, char** argv) {
  baton::InitProcess("router");
  baton::RouterOptions options;
  baton::FlagSet flags("baton-router",
                       "Serves the HTTP and gRPC APIs in front of prefill and decode workers.");
  baton::AddRouterFlags(flags, options);
  flags.ParseOrExit(argc, argv);
  if (const absl::Status status = baton::router::Serve(options); !status.ok()) baton::ExitWithError(status);
  return 0;
}
