// A whole router: its models' text, its workers and its two servers.
//
// A request crosses three kinds of thread:
//   I/O threads (HttpApi, GrpcApi)   check its key, and write its bytes
//   Generator's pool                 parses, renders and tokenizes it, and formats a plain reply
//   each Fleet's one thread          owns the Dispatcher and every Generation: places it, detokenizes, and
//                                    formats a stream's chunks
// Its log line and its spans are then written by threads of their own.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "services/common/router_flags.h"

namespace baton::router {

class Router {
 public:
  // Returns once the ports are open. Workers attach from then on, whenever they are ready.
  static absl::StatusOr<std::unique_ptr<Router>> Start(const RouterOptions& options);
  virtual ~Router() = default;

  virtual int http_port() const = 0;
  virtual int grpc_port() const = 0;

  // Turns unready, still takes requests for --drain-delay-seconds, and then gives those under way
  // --drain-timeout-seconds to finish.
  virtual void Drain() = 0;
};

}  // namespace baton::router
