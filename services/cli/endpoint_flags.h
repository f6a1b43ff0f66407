// The flags that name a running router.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "services/cli/http_client.h"
#include "services/common/flags.h"
#include "services/common/router_flags.h"
#include "services/common/tls_files.h"

namespace baton::cli {

class EndpointFlags {
 public:
  // Adds --url, --api-key and the caller's TLS flags.
  explicit EndpointFlags(FlagSet& flags);
  EndpointFlags(const EndpointFlags&) = delete;
  EndpointFlags& operator=(const EndpointFlags&) = delete;

  // After the parse.
  absl::StatusOr<Endpoint> Read() const;

 private:
  RouterOptions router_;
  std::string url_;
  TlsFiles tls_;
};

}  // namespace baton::cli
