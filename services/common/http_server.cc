#include "services/common/http_server.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <chrono>
#include <cstdint>
#include <exception>
#include <list>
#include <thread>

#include "absl/container/flat_hash_set.h"
#include "absl/log/log.h"
#include "absl/strings/match.h"
#include "base/numbers.h"
#include "base/status.h"
#include "services/common/http_outbox.h"
#include "services/common/net.h"
#include "services/common/tls_session.h"
#include "services/common/tls_watcher.h"

namespace baton {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;
// Naming the executor spares each operation a virtual call, and the compiler much work.
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<asio::ip::tcp, Executor>;
using Acceptor = asio::basic_socket_acceptor<asio::ip::tcp, Executor>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor>;

constexpr uint32_t kMaxHeadBytes = 32 << 10;
constexpr Clock::time_point kNever = Clock::time_point::max();
// Closing a socket that has unread input resets it, which can destroy a reply that the client has yet to
// read.
constexpr absl::Duration kLinger = absl::Seconds(2);
constexpr absl::Duration kAcceptPause = absl::Milliseconds(50);

Clock::time_point After(absl::Duration duration) {
  return Clock::now() + absl::ToChronoNanoseconds(std::min(duration, absl::Hours(24 * 365)));
}

class Connection;

// What connections share with their server. Only its thread touches this.
struct Shared {
  HttpServerOptions options;
  HttpHandler handler;
  const TlsWatcher* tls = nullptr;
  HttpResponse unanswered;
  absl::flat_hash_set<std::shared_ptr<Connection>> connections;
  bool stopping = false;

  HttpResponse Error(int status, std::string_view message) const {
    if (options.format_error) return options.format_error(status, message);
    return {.status = status, .content_type = "text/plain", .body = absl::StrCat(message, "\n")};
  }
};

// Serves one request at a time. A read is pending even while a reply is awaited: that is how a disconnect
// shows.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Socket socket, Shared& shared) : socket_(std::move(socket)), shared_(shared) {}

  void Start() {
    error_code ignored;
    socket_.set_option(asio::ip::tcp::no_delay(true), ignored);
    read_deadline_ = After(shared_.options.idle_timeout);
    if (shared_.tls != nullptr) {
      const bool local =
          socket_.remote_endpoint(ignored).address() == socket_.local_endpoint(ignored).address();
      tls_ = std::make_unique<TlsSession>(*shared_.tls->Current(), local);
      handshake_deadline_ = After(shared_.options.read_timeout);
    }
    if (shared_.connections.size() > shared_.options.max_connections) {
      Reject(503, absl::StrCat("the server is at its limit of ", shared_.options.max_connections,
                               " connections; try again later"));
    }
    Read();
  }

  void CheckDeadlines(Clock::time_point now) {
    if (now >= write_deadline_) return Close();
    if (Handshaking() && (now >= handshake_deadline_ || shared_.stopping)) return Close();
    if (now >= read_deadline_ && phase_ == Phase::kReceiving) {
      return Reject(
          408, absl::StrCat("the request stalled for ", absl::FormatDuration(shared_.options.read_timeout)));
    }
    if (now >= read_deadline_ || (shared_.stopping && phase_ == Phase::kIdle)) Close();
  }

  void Close() {
    if (!socket_.is_open()) return;
    const auto self = shared_from_this();
    error_code ignored;
    if (tls_ && phase_ == Phase::kIdle && writing_.empty()) {
      const std::string goodbye = tls_->Finish();  // A courtesy, which is not worth waiting for.
      send(socket_.native_handle(), goodbye.data(), goodbye.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    }
    socket_.close(ignored);
    shared_.connections.erase(self);
    if (const auto outbox = std::exchange(outbox_, nullptr)) outbox->Disconnect();
  }

 private:
  enum class Phase : uint8_t { kIdle, kReceiving, kAnswering, kClosing };

  bool Handshaking() const { return tls_ && !tls_->established(); }

  void Read() {
    // Requests sent ahead of their turn wait in the kernel once we hold a head's worth.
    const bool full = phase_ == Phase::kAnswering && input_.size() > kMaxHeadBytes;
    if (reading_ || full || !socket_.is_open()) return;
    reading_ = true;
    socket_.async_read_some(
        asio::buffer(read_buffer_),
        [self = shared_from_this()](error_code error, size_t size) { self->OnRead(error, size); });
  }

  void OnRead(error_code error, size_t size) {
    reading_ = false;
    if (error || !socket_.is_open()) return Close();
    if (tls_) {
      Decrypt({read_buffer_.data(), size});
    } else if (phase_ != Phase::kClosing) {
      input_.append(read_buffer_.data(), size);
    }
    if (!socket_.is_open()) return;
    Parse();
    Read();
  }

  void Decrypt(std::string_view bytes) {
    const absl::Status status = tls_->Receive(bytes, input_);
    if (phase_ == Phase::kClosing) input_.clear();
    if (status.ok()) return Pump();
    if (tls_->established()) return Close();

    // No request has been read, so the last words may go out bare: TLS's alert, or an answer in plain HTTP.
    queued_ = std::exchange(tls_, nullptr)->Send();
    if (absl::IsInvalidArgument(status)) {
      return Reject(400, "this port speaks HTTPS but got plain HTTP; use an https:// address");
    }
    error_code ignored;
    LOG_EVERY_N_SEC(WARNING, 10) << "a TLS handshake with " << socket_.remote_endpoint(ignored).address()
                                 << " failed: " << status.message();
    phase_ = Phase::kClosing;
    read_deadline_ = kNever;
    Pump();
  }

  void Parse() {
    if (phase_ == Phase::kIdle) BeginRequest();
    while (phase_ == Phase::kReceiving && !input_.empty()) {
      const bool had_head = parser_->is_header_done();
      if (had_head) read_deadline_ = After(shared_.options.read_timeout);
      error_code error;
      input_.erase(0, parser_->put(asio::buffer(input_), error));
      if (error == http::error::need_more && input_.size() <= kMaxHeadBytes) return;
      if (error) return RejectMalformed(error);
      if (parser_->is_done()) return Dispatch();
      if (!had_head && absl::EqualsIgnoreCase(parser_->get()[http::field::expect], "100-continue")) {
        Send("HTTP/1.1 100 Continue\r\n\r\n");
      }
    }
  }

  void BeginRequest() {
    input_.erase(0,
                 input_.find_first_not_of("\r\n"));  // Some clients end a body with an uncounted line break.
    if (input_.empty()) return;
    phase_ = Phase::kReceiving;
    read_deadline_ = After(shared_.options.read_timeout);
    parser_ = std::make_unique<http::request_parser<http::string_body>>();
    parser_->header_limit(kMaxHeadBytes);
    parser_->body_limit(shared_.options.max_body_bytes);
  }

  HttpRequest TakeRequest(HttpFraming& framing) {
    auto& message = parser_->get();
    framing = {.head_only = message.method() == http::verb::head,
               .chunked = message.version() >= 11,
               .keep_alive = parser_->keep_alive() && !shared_.stopping};
    const std::string_view target = message.target();
    const size_t mark = std::min(target.find('?'), target.size());
    HttpRequest request{.method = framing.head_only ? "GET" : std::string(message.method_string()),
                        .path = std::string(target.substr(0, mark)),
                        .query = std::string(target.substr(std::min(mark + 1, target.size()))),
                        .body = std::move(message.body())};
    for (const auto& field : message) request.headers.emplace_back(field.name_string(), field.value());
    parser_.reset();
    return request;
  }

  void Dispatch() {
    HttpFraming framing;
    HttpRequest request = TakeRequest(framing);
    phase_ = Phase::kAnswering;
    read_deadline_ = kNever;
    auto wake = [executor = socket_.get_executor(), weak = weak_from_this()] {
      asio::post(executor, [weak] {
        if (const auto self = weak.lock()) self->Pump();
      });
    };
    outbox_ = std::make_shared<HttpOutbox>(framing, shared_.options.max_unsent_bytes, std::move(wake));
    try {
      shared_.handler(std::move(request), HttpOutbox::NewResponder(outbox_, shared_.unanswered));
    } catch (const std::exception& error) {
      LOG(ERROR) << "an HTTP handler threw: " << error.what();
    }
  }

  void RejectMalformed(error_code error) {
    if (error == http::error::body_limit) {
      Reject(413, absl::StrCat("the request's body is larger than the limit of ",
                               HumanBytes(shared_.options.max_body_bytes), "; send less"));
    } else if (error == http::error::header_limit || error == http::error::need_more) {
      Reject(431,
             absl::StrCat("the request's headers are larger than the limit of ", HumanBytes(kMaxHeadBytes)));
    } else {
      Reject(400, absl::StrCat("the request is not valid HTTP/1.1: ", error.message()));
    }
  }

  void Reject(int status, std::string_view message) {
    phase_ = Phase::kClosing;
    read_deadline_ = kNever;
    parser_.reset();
    Send(SerializeResponse(shared_.Error(status, message), {.keep_alive = false}));
  }

  void Send(std::string_view bytes) {
    queued_ += bytes;
    Pump();
  }

  // Starts the next write, or moves on once there is nothing left to write.
  void Pump() {
    if (outbox_ && outbox_->Broken()) return Close();
    if (!writing_.empty() || !socket_.is_open()) return;
    if (Handshaking()) {
      writing_ = tls_->Send();
      if (!writing_.empty()) Write(0);
      return;
    }
    writing_ = std::exchange(queued_, {});
    if (writing_.empty() && outbox_) {
      HttpOutbox::Batch batch = outbox_->Take();
      writing_ = std::move(batch.bytes);
      keep_alive_ = batch.keep_alive;
      if (batch.last) outbox_.reset();
    }
    if (tls_) writing_ = tls_->Send(writing_);
    if (!writing_.empty()) return Write(0);
    if (phase_ == Phase::kAnswering && !outbox_) EndRequest();
    if (phase_ == Phase::kClosing && read_deadline_ == kNever) Linger();
  }

  void Write(size_t offset) {
    write_deadline_ = After(shared_.options.idle_timeout);
    socket_.async_write_some(asio::buffer(writing_) + offset,
                             [self = shared_from_this(), offset](error_code error, size_t size) {
                               self->OnWritten(error, offset + size);
                             });
  }

  void OnWritten(error_code error, size_t offset) {
    if (error || !socket_.is_open()) return Close();
    if (offset < writing_.size()) return Write(offset);
    writing_.clear();
    write_deadline_ = kNever;
    Pump();
  }

  void EndRequest() {
    phase_ = keep_alive_ ? Phase::kIdle : Phase::kClosing;
    if (keep_alive_) read_deadline_ = After(shared_.options.idle_timeout);
    Parse();
    Read();
  }

  void Linger() {
    if (tls_) return Send(std::exchange(tls_, nullptr)->Finish());  // Pump comes back here afterwards.
    error_code ignored;
    socket_.shutdown(Socket::shutdown_send, ignored);
    read_deadline_ = After(kLinger);
  }

  Socket socket_;
  Shared& shared_;
  Phase phase_ = Phase::kIdle;

  std::unique_ptr<TlsSession> tls_;  // Null in plaintext, and once it has nothing more to say.
  Clock::time_point handshake_deadline_ = kNever;

  std::array<char, 16 << 10> read_buffer_;
  bool reading_ = false;
  std::string input_;
  std::unique_ptr<http::request_parser<http::string_body>> parser_;
  Clock::time_point read_deadline_ = kNever;

  std::shared_ptr<HttpOutbox> outbox_;  // Until the reply's last bytes have been taken.
  std::string queued_;                  // The connection's own replies.
  std::string writing_;
  bool keep_alive_ = true;
  Clock::time_point write_deadline_ = kNever;
};

class Server final : public HttpServer {
 public:
  Server(HttpServerOptions options, HttpHandler handler, const TlsWatcher* tls,
         std::vector<ListeningSocket> sockets)
      : port_(sockets.front().port()),
        shared_{.options = std::move(options), .handler = std::move(handler), .tls = tls} {
    shared_.unanswered = shared_.Error(500, "the server dropped the request without an answer");
    for (ListeningSocket& socket : sockets) {
      const auto protocol = socket.ipv6() ? asio::ip::tcp::v6() : asio::ip::tcp::v4();
      const Executor executor = io_.get_executor();
      Accept(listeners_.emplace_back(Acceptor(executor, protocol, socket.Release()), Timer(executor)));
    }
    Sweep();
    thread_ = std::thread([this] { io_.run(); });
  }

  ~Server() override { Stop(absl::ZeroDuration()); }

  int port() const override { return port_; }

  void Stop(absl::Duration grace) override {
    if (!thread_.joinable()) return;
    asio::post(io_, [this, grace] {
      shared_.stopping = true;
      stop_deadline_ = After(grace);
      error_code ignored;
      for (Listener& listener : listeners_) listener.acceptor.close(ignored);
      sweep_timer_.cancel();
    });
    thread_.join();
  }

 private:
  struct Listener {
    Acceptor acceptor;
    Timer pause;
  };

  void Accept(Listener& listener) {
    if (shared_.stopping) return;
    listener.acceptor.async_accept([this, &listener](error_code error, Socket socket) {
      if (shared_.stopping) return;
      if (error) return PauseAccepting(listener, error);
      const auto connection = std::make_shared<Connection>(std::move(socket), shared_);
      shared_.connections.insert(connection);
      connection->Start();
      Accept(listener);
    });
  }

  // When descriptors run out the client stays in the backlog, so trying again at once would spin.
  void PauseAccepting(Listener& listener, error_code error) {
    LOG_EVERY_N_SEC(WARNING, 10) << "cannot accept a connection on port " << port_ << ": " << error.message();
    listener.pause.expires_at(After(kAcceptPause));
    listener.pause.async_wait([this, &listener](error_code /*error*/) { Accept(listener); });
  }

  // One timer for all deadlines: setting a connection's own on every write would cost more than this loop.
  void Sweep() {
    const Clock::time_point now = Clock::now();
    for (const auto& connection : std::vector(shared_.connections.begin(), shared_.connections.end())) {
      now >= stop_deadline_ ? connection->Close() : connection->CheckDeadlines(now);
    }
    if (shared_.stopping && shared_.connections.empty()) return;
    const HttpServerOptions& options = shared_.options;
    const absl::Duration period = std::min({options.read_timeout, options.idle_timeout, kLinger}) / 4;
    sweep_timer_.expires_at(After(shared_.stopping ? absl::Milliseconds(10) : period));
    sweep_timer_.async_wait([this](error_code /*error*/) { Sweep(); });
  }

  const int port_;
  asio::io_context io_{1};
  Shared shared_;
  std::list<Listener> listeners_;
  Timer sweep_timer_{io_.get_executor()};
  Clock::time_point stop_deadline_ = kNever;
  std::thread thread_;
};

}  // namespace

std::optional<std::string_view> HttpRequest::Header(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (absl::EqualsIgnoreCase(key, name)) return value;
  }
  return std::nullopt;
}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(HttpServerOptions options,
                                                              HttpHandler handler) {
  ABSL_ASSIGN_OR_RETURN(std::vector<ListeningSocket> sockets,
                        Listen(options.host, options.port, options.port_flag));
  const TlsWatcher* tls = nullptr;
  if (options.tls.enabled()) {
    ABSL_ASSIGN_OR_RETURN(tls, TlsWatcher::For(options.tls));
  }
  try {
    return std::make_unique<Server>(std::move(options), std::move(handler), tls, std::move(sockets));
  } catch (const std::exception& error) {
    return absl::ResourceExhaustedError(absl::StrCat("cannot start the HTTP server: ", error.what()));
  }
}

}  // namespace baton
