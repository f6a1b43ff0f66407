// Any number of HTTP/1.1 requests to one server, on one thread, over connections that are kept and reused.
// It uses no proxy, which would become part of what is measured.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "services/cli/bench_serve/address.h"
#include "services/cli/bench_serve/client.h"
#include "services/common/tls_files.h"

namespace baton::bench {

// Called only from within Poll.
class ResponseHandler {
 public:
  virtual ~ResponseHandler() = default;

  virtual void OnBody(int http_status, std::string_view piece) = 0;
  // The last call. `http_status` is 0 if no head came.
  virtual void OnEnd(int http_status, const absl::Status& transport) = 0;
};

class HttpPool {
 public:
  // Resolves the host. `headers` go with every request.
  static absl::StatusOr<std::unique_ptr<HttpPool>> Create(const Address& address, const KeyValues& headers,
                                                          const TlsFiles& tls, bool verify_certificate);
  virtual ~HttpPool() = default;

  // A POST, or a GET if `json_body` is empty. `route` follows the address's prefix.
  virtual void Start(size_t id, std::string_view route, std::string_view json_body,
                     std::unique_ptr<ResponseHandler> handler) = 0;
  // These two are as in Client.
  virtual void Cancel(size_t id) = 0;
  virtual void Poll(double deadline) = 0;
};

}  // namespace baton::bench
