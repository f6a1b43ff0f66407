// What TLS could break in the HTTP server's loop. tests/e2e/test_security.py covers certificates.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "services/common/http_server.h"
#include "tests/support/services/clients.h"

namespace baton {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

constexpr std::string_view kHeld = "GET /held HTTP/1.1\r\n\r\n";

void WriteCertificateAndKey(const std::string& path) {
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(EVP_EC_gen("P-256"), EVP_PKEY_free);
  const std::unique_ptr<X509, decltype(&X509_free)> certificate(X509_new(), X509_free);
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), -3600);
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 3600);
  X509_set_pubkey(certificate.get(), key.get());
  CHECK_GT(X509_sign(certificate.get(), key.get(), EVP_sha256()), 0);
  const std::unique_ptr<BIO, decltype(&BIO_free)> file(BIO_new_file(path.c_str(), "w"), BIO_free);
  CHECK(PEM_write_bio_X509(file.get(), certificate.get()));
  CHECK(PEM_write_bio_PrivateKey(file.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr));
}

// Blocks, and trusts any server.
class TlsClient {
 public:
  explicit TlsClient(int port) {
    BIO_set_conn_hostname(stream_.get(), Loopback(port).c_str());
    EXPECT_EQ(BIO_do_handshake(stream_.get()), 1);
  }

  void Send(std::string_view bytes) {
    EXPECT_EQ(BIO_write(stream_.get(), bytes.data(), static_cast<int>(bytes.size())), bytes.size());
  }

  // Until what has come ends with `end`, or the connection does.
  std::string Read(std::string_view end = {}) {
    std::string text;
    std::array<char, 1 << 14> buffer;
    while (end.empty() || !text.ends_with(end)) {
      const int size = BIO_read(stream_.get(), buffer.data(), end.empty() ? buffer.size() : 1);
      if (size <= 0) break;
      text.append(buffer.data(), size);
    }
    return text;
  }

  bool HeardGoodbye() const { return (SSL_get_shutdown(ssl()) & SSL_RECEIVED_SHUTDOWN) != 0; }
  // Leaves the socket open.
  void SayGoodbye() { SSL_shutdown(ssl()); }
  int descriptor() const { return SSL_get_fd(ssl()); }

 private:
  SSL* ssl() const {
    SSL* ssl = nullptr;
    BIO_get_ssl(stream_.get(), &ssl);
    return ssl;
  }

  std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context_{SSL_CTX_new(TLS_client_method()), SSL_CTX_free};
  std::unique_ptr<BIO, decltype(&BIO_free_all)> stream_{BIO_new_ssl_connect(context_.get()), BIO_free_all};
};

// Echoes a body as "<body>", apart from /held, which the test answers itself.
class HttpsServerTest : public testing::Test {
 protected:
  void Start(HttpServerOptions options = {}) {
    std::signal(SIGPIPE, SIG_IGN);  // For the client's writes.
    const std::string pem = absl::StrCat(testing::TempDir(), "baton-https-", getpid(), ".pem");
    WriteCertificateAndKey(pem);
    options.tls = {.certificate = pem, .key = pem};
    server_ = *HttpServer::Start(options, [this](const HttpRequest& request, auto responder) {
      if (request.path == "/held") return held_.Push(std::move(responder));
      responder->Reply({.body = absl::StrCat("<", request.body, ">")});
    });
    std::filesystem::remove(pem);
    port_ = server_->port();
  }

  // The server's end of a request that `client` sends now.
  std::shared_ptr<HttpResponder> Hold(TlsClient& client, std::string_view request = kHeld) {
    client.Send(request);
    return held_.Pop();
  }

  Inbox<std::shared_ptr<HttpResponder>> held_;
  std::unique_ptr<HttpServer> server_;
  int port_ = 0;
};

TEST_F(HttpsServerTest, AnswersPipelinedRequestsOfManyRecords) {
  Start();
  TlsClient client(port_);
  std::string body;
  for (int i = 0; i < 300'000; ++i) absl::StrAppend(&body, i, ",");
  client.Send(absl::StrCat("POST /a HTTP/1.1\r\nContent-Length: ", body.size(), "\r\n\r\n", body,
                           "POST /b HTTP/1.1\r\nConnection: close\r\nContent-Length: 1\r\n\r\nb"));
  const std::string replies = client.Read();
  EXPECT_NE(replies.find("<" + body + ">HTTP/1.1 200"), std::string::npos);
  EXPECT_TRUE(replies.ends_with("<b>"));
}

TEST_F(HttpsServerTest, SendsEachPieceAtOnceAndMarksTheEnd) {
  Start();
  TlsClient client(port_);
  const auto responder = Hold(client, "GET /held HTTP/1.0\r\n\r\n");
  responder->StartStream({.body = "first."});
  EXPECT_THAT(client.Read("first."), StartsWith("HTTP/1.1 200"));
  responder->Write("second.");
  EXPECT_EQ(client.Read("."), "second.");
  responder->Finish();
  EXPECT_EQ(client.Read(), "");
  EXPECT_TRUE(client.HeardGoodbye());
}

TEST_F(HttpsServerTest, ABrokenStreamDoesNotLookComplete) {
  Start();
  TlsClient client(port_);
  Hold(client, "GET /held HTTP/1.0\r\n\r\n")->StartStream({.body = "half"});
  client.Read();
  EXPECT_FALSE(client.HeardGoodbye());
}

TEST_F(HttpsServerTest, ReportsEveryKindOfDisconnect) {
  Start();
  const std::function<void(TlsClient&)> endings[] = {
      [](TlsClient& client) { client.SayGoodbye(); },
      [](TlsClient& client) { shutdown(client.descriptor(), SHUT_RDWR); },
      [](TlsClient& client) { EXPECT_EQ(write(client.descriptor(), "not a record", 12), 12); }};
  for (const auto& end : endings) {
    TlsClient client(port_);
    const auto responder = Hold(client);
    const auto calls = std::make_shared<Inbox<bool>>();
    responder->OnDisconnect([calls] { calls->Push(true); });
    end(client);
    EXPECT_TRUE(calls->Pop());
  }
}

TEST_F(HttpsServerTest, DropsAClientThatStopsReading) {
  Start({.max_unsent_bytes = 1 << 20});
  TlsClient stalled(port_);
  const auto responder = Hold(stalled);
  std::atomic<bool> dropped = false;
  responder->OnDisconnect([&] { dropped = true; });
  responder->StartStream({});
  EXPECT_TRUE(Eventually([&] {
    responder->Write(std::string(1 << 19, 'x'));
    return dropped.load();
  }));
}

TEST_F(HttpsServerTest, TimesOutAHandshake) {
  Start({.read_timeout = absl::Milliseconds(100), .idle_timeout = absl::InfiniteDuration()});
  RawClient silent(port_);
  RawClient halfway(port_);
  halfway.Send("\x16\x03\x01");
  EXPECT_EQ(silent.ReadToEnd(), "");
  EXPECT_EQ(halfway.ReadToEnd(), "");
}

TEST_F(HttpsServerTest, TellsAPlainClientToUseHttps) {
  Start();
  const std::string reply = HttpGet(port_, "/a");
  EXPECT_THAT(reply, StartsWith("HTTP/1.1 400"));
  EXPECT_THAT(reply, HasSubstr("use an https:// address"));
}

TEST_F(HttpsServerTest, TurnsAwayConnectionsBeyondTheLimitInsideTls) {
  Start({.max_connections = 1});
  const TlsClient first(port_);
  EXPECT_THAT(TlsClient(port_).Read(), HasSubstr("limit of 1 connections"));
}

TEST_F(HttpsServerTest, StopClosesHandshakesAndIdleConnectionsAndLetsRequestsFinish) {
  Start({.read_timeout = absl::InfiniteDuration()});
  RawClient handshaking(port_);
  TlsClient idle(port_);
  idle.Send("GET /a HTTP/1.1\r\n\r\n");
  idle.Read("<>");
  TlsClient busy(port_);
  const auto responder = Hold(busy);
  const std::jthread stopper([&] { server_->Stop(absl::InfiniteDuration()); });
  EXPECT_EQ(handshaking.ReadToEnd(), "");
  EXPECT_EQ(idle.Read(), "");
  responder->Reply({.body = "<done>"});
  EXPECT_THAT(busy.Read(), EndsWith("<done>"));
}

}  // namespace
}  // namespace baton
