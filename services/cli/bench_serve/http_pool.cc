#include "services/cli/bench_serve/http_pool.h"

#include <algorithm>
#include <boost/asio/connect.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <chrono>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "engine/hub/settings.h"
#include "services/common/tls_flags.h"

namespace baton::bench {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

// Without the type-erased executor of tcp::socket, which adds work to each read.
using Socket = asio::basic_stream_socket<tcp, asio::io_context::executor_type>;

constexpr size_t kReadBytes = 16 << 10;
constexpr int kMaxHeadBytes = 64 << 10;
constexpr int kEventsBetweenSends = 8;

// A Beast body that keeps nothing, and hands each piece on.
struct ForwardedBody {
  using value_type = std::function<void(std::string_view)>;

  class reader {
   public:
    template <typename Head>
    reader(Head& /*head*/, value_type& on_piece) : on_piece_(on_piece) {}

    static void init(const boost::optional<uint64_t>& /*length*/, error_code& error) { error = {}; }
    static void finish(error_code& error) { error = {}; }

    size_t put(const asio::const_buffer& piece, error_code& error) {
      error = {};
      on_piece_({static_cast<const char*>(piece.data()), piece.size()});
      return piece.size();
    }

   private:
    value_type& on_piece_;
  };
};

struct Exchange {
  size_t id = 0;
  std::string bytes;
  std::unique_ptr<ResponseHandler> handler;  // Null once it has ended or been cancelled.
};

struct Connection {
  explicit Connection(asio::io_context& io) : socket(io) {}

  // Calls `function` with whichever stream carries the bytes.
  template <typename Function>
  void WithStream(Function function) {
    tls ? function(*tls) : function(socket);
  }

  int http_status() const { return static_cast<int>(parser->get().result_int()); }

  Socket socket;
  std::optional<asio::ssl::stream<Socket&>> tls;
  boost::beast::flat_buffer buffer;
  std::optional<http::response_parser<ForwardedBody>> parser;
  Exchange exchange;
  bool reused = false;
};

// A connection has one operation pending, whose callback keeps it alive.
using ConnectionPtr = std::shared_ptr<Connection>;

class AsioPool final : public HttpPool {
 public:
  AsioPool(const Address& address, const KeyValues& headers) : address_(address) {
    KeyValues all = headers;
    for (const auto& fallback : KeyValues{{"host", address.HostAndPort()},
                                          {"user-agent", "baton-bench"},
                                          {"accept-encoding", "identity"},
                                          {"content-type", "application/json"}}) {
      if (std::ranges::find(all, fallback.first, &KeyValues::value_type::first) == all.end()) {
        all.push_back(fallback);
      }
    }
    for (const auto& [name, value] : all) absl::StrAppend(&header_lines_, name, ": ", value, "\r\n");
  }

  absl::Status Resolve() {
    error_code error;
    for (const auto& entry : tcp::resolver(io_).resolve(address_.host, absl::StrCat(address_.port), error)) {
      endpoints_.push_back(entry.endpoint());
    }
    if (!error) return absl::OkStatus();
    return absl::UnavailableError(absl::StrCat("cannot resolve ", address_.host, ": ", error.message()));
  }

  // OpenSSL's own choice of authorities is a path on the machine that built it, so trust what downloads
  // trust.
  absl::Status UseTls(const TlsFiles& files, bool verify_certificate) {
    tls_context_.emplace(asio::ssl::context::tls_client);
    error_code error;
    if (files.enabled()) {
      tls_context_->use_certificate_chain_file(files.certificate, error);
      if (!error) tls_context_->use_private_key_file(files.key, asio::ssl::context::pem, error);
      if (error)
        return InvalidArgument("cannot use --client-cert ", files.certificate, ": ", error.message());
    }
    if (!verify_certificate) return absl::OkStatus();
    tls_context_->set_verify_mode(asio::ssl::verify_peer);
    tls_context_->set_verify_callback(asio::ssl::host_name_verification(address_.host));
    if (!files.authorities.empty()) return Trust(files.authorities);
    ABSL_ASSIGN_OR_RETURN(const hub::Settings settings, hub::Settings::FromEnvironment());
    tls_context_->set_default_verify_paths(error);
    if (!settings.ca_folder.empty()) tls_context_->add_verify_path(settings.ca_folder, error);
    return settings.ca_file.empty() ? absl::OkStatus() : Trust(settings.ca_file);
  }

  void Start(size_t id, std::string_view route, std::string_view json_body,
             std::unique_ptr<ResponseHandler> handler) override {
    const bool post = !json_body.empty();
    Exchange exchange{
        id,
        absl::StrCat(post ? "POST " : "GET ", address_.prefix, route, " HTTP/1.1\r\n", header_lines_,
                     post ? absl::StrCat("content-length: ", json_body.size(), "\r\n") : "", "\r\n",
                     json_body),
        std::move(handler)};
    if (idle_.empty()) return Connect(std::move(exchange));
    const ConnectionPtr connection = std::move(idle_.back());
    idle_.pop_back();
    Assign(connection, std::move(exchange));
    Write(connection);
  }

  void Cancel(size_t id) override {
    const auto entry = busy_.extract(id);
    if (!entry) return;
    entry.mapped()->exchange.handler.reset();
    error_code ignored;
    entry.mapped()->socket.close(ignored);
  }

  void Poll(double deadline) override {
    if (deadline <= MonotonicSeconds()) {
      for (int i = 0; i < kEventsBetweenSends && io_.poll_one() > 0;) ++i;
      return;
    }
    // A timer, because Asio rounds the timeout of a wait up to a millisecond.
    if (std::exchange(timer_deadline_, deadline) != deadline) {
      timer_.expires_after(std::chrono::ceil<std::chrono::nanoseconds>(
          std::chrono::duration<double>(deadline - MonotonicSeconds())));
      timer_.async_wait([this](const error_code& cancelled) {
        if (!cancelled) timer_deadline_ = 0;
      });
    }
    io_.run_one();
  }

 private:
  absl::Status Trust(const std::string& file) {
    error_code error;
    tls_context_->load_verify_file(file, error);
    if (!error) return absl::OkStatus();
    return InvalidArgument("cannot read the certificates in ", file, ": ", error.message());
  }

  void Assign(const ConnectionPtr& connection, Exchange exchange) {
    busy_[exchange.id] = connection;
    connection->exchange = std::move(exchange);
    ExpectResponse(*connection);
  }

  static void ExpectResponse(Connection& connection) {
    auto& parser = connection.parser.emplace();
    parser.eager(true);
    parser.header_limit(kMaxHeadBytes);
    parser.body_limit(boost::none);
    parser.get().body() = [&connection](std::string_view piece) {
      connection.exchange.handler->OnBody(connection.http_status(), piece);
    };
  }

  void Connect(Exchange exchange) {
    const auto connection = std::make_shared<Connection>(io_);
    Assign(connection, std::move(exchange));
    // Given a list, Asio reports a lack of descriptors as a cancelled connection.
    if (endpoints_.size() == 1) {
      connection->socket.async_connect(
          endpoints_.front(), [this, connection](const error_code& error) { OnConnect(connection, error); });
      return;
    }
    asio::async_connect(connection->socket, endpoints_,
                        [this, connection](const error_code& error, const tcp::endpoint& endpoint) {
                          if (!error) endpoints_ = {endpoint};
                          OnConnect(connection, error);
                        });
  }

  void OnConnect(const ConnectionPtr& connection, error_code error) {
    if (!connection->exchange.handler) return;
    if (error) {
      const char* const hint = error == asio::error::no_descriptors ? "; raise `ulimit -n`" : "";
      return End(connection, absl::UnavailableError(absl::StrCat("cannot connect to ", address_.HostAndPort(),
                                                                 ": ", error.message(), hint)));
    }
    connection->socket.set_option(tcp::no_delay(true), error);
    tls_context_ ? Handshake(connection) : Write(connection);
  }

  void Handshake(const ConnectionPtr& connection) {
    auto& tls = connection->tls.emplace(connection->socket, *tls_context_);
    error_code is_name;
    asio::ip::make_address(address_.host, is_name);
    if (is_name) SSL_set_tlsext_host_name(tls.native_handle(), address_.host.c_str());
    tls.async_handshake(asio::ssl::stream_base::client, [this, connection](const error_code& error) {
      if (!connection->exchange.handler) return;
      if (!error) return Write(connection);
      const bool distrusted = SSL_get_verify_result(connection->tls->native_handle()) != X509_V_OK;
      const char* const advice =
          distrusted ? "; name its authority in --ca-cert or SSL_CERT_FILE, or pass --insecure"
                     : "; check --url";
      End(connection,
          absl::FailedPreconditionError(absl::StrCat("the TLS handshake failed: ", error.message(), advice)));
    });
  }

  void Write(const ConnectionPtr& connection) {
    connection->WithStream([&](auto& stream) {
      // A server that refuses a request may answer and close before it has read it all, so a write that
      // fails is followed by a read too.
      asio::async_write(stream, asio::buffer(connection->exchange.bytes),
                        [this, connection](const error_code& /*error*/, size_t /*bytes*/) {
                          if (connection->exchange.handler) Read(connection);
                        });
    });
  }

  void Read(const ConnectionPtr& connection) {
    connection->WithStream([&](auto& stream) {
      stream.async_read_some(connection->buffer.prepare(kReadBytes),
                             [this, connection](const error_code& error, size_t bytes) {
                               if (!connection->exchange.handler) return;
                               connection->buffer.commit(bytes);
                               error ? OnClose(connection, error) : Parse(connection);
                             });
    });
  }

  void Parse(const ConnectionPtr& connection) {
    // With an answer under way, the request will not be sent again.
    if (!connection->exchange.bytes.empty()) std::string().swap(connection->exchange.bytes);
    while (connection->buffer.size() > 0) {
      auto& parser = *connection->parser;
      error_code error;
      connection->buffer.consume(parser.put(connection->buffer.data(), error));
      if (error == http::error::need_more) break;
      if (error) {
        return End(connection, absl::FailedPreconditionError(absl::StrCat(
                                   "the reply is not HTTP/1.1 (", error.message(), "); check --url")));
      }
      if (!parser.is_done()) continue;
      if (connection->http_status() >= 200) {
        if (parser.keep_alive() && connection->buffer.size() == 0) idle_.push_back(connection);
        connection->reused = true;
        return End(connection, absl::OkStatus());
      }
      ExpectResponse(*connection);  // That one was only informational.
    }
    Read(connection);
  }

  void OnClose(const ConnectionPtr& connection, const error_code& error) {
    auto& parser = *connection->parser;
    // Servers close connections that have been idle, and that is no fault of the next request.
    if (connection->reused && !connection->exchange.bytes.empty()) {
      return Connect(std::move(connection->exchange));
    }
    // In TLS 1.3, a client learns that its certificate was refused only when it reads.
    if (const std::string_view advice = AdviceOnTlsAlert(error.message()); !advice.empty()) {
      return End(connection, absl::FailedPreconditionError(absl::StrCat(error.message(), advice)));
    }
    const bool orderly = error == asio::error::eof || error == asio::ssl::error::stream_truncated;
    if (orderly && parser.is_header_done() && parser.need_eof()) return End(connection, absl::OkStatus());
    End(connection,
        absl::UnavailableError(absl::StrCat(
            orderly ? "the server closed the connection" : "the connection broke (" + error.message() + ")",
            parser.is_header_done() ? " in the middle of its reply" : " before any reply")));
  }

  void End(const ConnectionPtr& connection, const absl::Status& status) {
    const Exchange exchange = std::exchange(connection->exchange, {});
    busy_.erase(exchange.id);
    exchange.handler->OnEnd(connection->parser->is_header_done() ? connection->http_status() : 0, status);
  }

  const Address address_;
  std::string header_lines_;
  std::vector<tcp::endpoint> endpoints_;  // Only the one that works, once that is known.
  std::optional<asio::ssl::context> tls_context_;

  asio::io_context io_{BOOST_ASIO_CONCURRENCY_HINT_UNSAFE};
  const asio::executor_work_guard<asio::io_context::executor_type> keep_running_{io_.get_executor()};
  asio::steady_timer timer_{io_};
  double timer_deadline_ = 0;

  absl::flat_hash_map<size_t, ConnectionPtr> busy_;
  std::vector<ConnectionPtr> idle_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpPool>> HttpPool::Create(const Address& address, const KeyValues& headers,
                                                           const TlsFiles& tls, bool verify_certificate) {
  auto pool = std::make_unique<AsioPool>(address, headers);
  ABSL_RETURN_IF_ERROR(pool->Resolve());
  if (address.scheme == "https") {
    ABSL_RETURN_IF_ERROR(pool->UseTls(tls, verify_certificate));
  }
  return pool;
}

}  // namespace baton::bench
