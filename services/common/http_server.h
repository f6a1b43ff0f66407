// An asynchronous HTTP/1.1 server. One thread does all of its I/O; replies may come from any thread.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "services/common/tls_files.h"

namespace baton {

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  std::string method;  // HEAD arrives as GET, and the server leaves out the reply's body.
  std::string path;    // Without the query, and not percent-decoded.
  std::string query;
  HttpHeaders headers;
  std::string body;

  // The first header of this name, in any case.
  std::optional<std::string_view> Header(std::string_view name) const;
};

struct HttpResponse {
  int status = 200;
  std::string content_type;
  std::string body;
  HttpHeaders headers;  // The server adds those that frame the body and keep the connection.
};

// The way to answer one request: either Reply, or StartStream, any number of Writes and Finish. Every method
// is thread-safe, never blocks, and does nothing once the client or the server has gone. Dropping the last
// reference answers 500 if nothing has been sent, and breaks off an unfinished stream.
class HttpResponder {
 public:
  virtual ~HttpResponder() = default;

  virtual void Reply(HttpResponse response) = 0;

  // `head.body`, if any, is the first piece.
  virtual void StartStream(HttpResponse head) = 0;
  // Pieces that arrive while the socket is busy go out together.
  virtual void Write(std::string_view piece) = 0;
  virtual void Finish() = 0;

  // `callback` runs once if the connection ends before Reply or Finish: on the server's thread, or inside
  // this call if it has already ended. Otherwise it is destroyed by Reply or Finish.
  virtual void OnDisconnect(absl::AnyInvocable<void()> callback) = 0;
};

// Runs on the server's thread, so it must hand slow work to another.
using HttpHandler = std::function<void(HttpRequest, std::shared_ptr<HttpResponder>)>;

struct HttpServerOptions {
  std::string host = "127.0.0.1";    // An IPv4 or IPv6 address, or a name.
  int port = 0;                      // 0 lets the system pick.
  std::string port_flag = "--port";  // Named in errors.
  TlsFiles tls;

  size_t max_body_bytes = size_t{64} << 20;
  // A stream whose client has fallen this far behind is dropped.
  size_t max_unsent_bytes = size_t{16} << 20;
  size_t max_connections = 16384;
  // For a request's whole head, and for each further piece of its body.
  absl::Duration read_timeout = absl::Seconds(30);
  // Between requests, and for a client that accepts no bytes. Waiting for the handler has no limit.
  absl::Duration idle_timeout = absl::Seconds(120);

  // Formats the errors that the server raises itself: 400, 408, 413, 431, 500 and 503. Plain text if unset.
  std::function<HttpResponse(int status, std::string_view message)> format_error;
};

class HttpServer {
 public:
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(HttpServerOptions options, HttpHandler handler);
  // Stops with no grace.
  virtual ~HttpServer() = default;

  virtual int port() const = 0;

  // Stops accepting, lets requests under way finish for up to `grace`, and disconnects the rest. No callback
  // runs after it returns. Must not be called from one.
  virtual void Stop(absl::Duration grace) = 0;
};

}  // namespace baton
