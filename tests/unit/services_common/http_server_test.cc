#include "services/common/http_server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <fstream>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "services/common/net.h"
#include "tests/support/services/clients.h"
#include "tests/support/status_testing.h"

namespace baton {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

constexpr std::string_view kHeld = "GET /held HTTP/1.1\r\n\r\n";
constexpr std::string_view kEndOfHead = "\r\n\r\n";

// Echoes requests as "<method path query body>", apart from /held, which the test answers itself.
class HttpServerTest : public testing::Test {
 protected:
  void Start(HttpServerOptions options = {}) {
    options.format_error = [](int status, std::string_view message) {
      return HttpResponse{.status = status, .body = absl::StrCat("{", message, "}")};
    };
    server_ = *HttpServer::Start(options, [this](const HttpRequest& request, auto responder) {
      if (request.path == "/held") return held_.Push(std::move(responder));
      responder->Reply({.body = absl::StrCat("<", request.method, " ", request.path, " ", request.query, " ",
                                             request.body, ">"),
                        .headers = {{"X-Echo", std::string(request.Header("x-ECHO").value_or("none"))}}});
    });
    port_ = server_->port();
  }

  std::string Exchange(std::string_view request) const {
    RawClient client(port_);
    client.Send(request);
    return client.ReadToEnd();
  }

  Inbox<std::shared_ptr<HttpResponder>> held_;
  std::unique_ptr<HttpServer> server_;
  int port_ = 0;
};

TEST_F(HttpServerTest, AnswersPipelinedRequestsInOrderOnOneConnection) {
  Start();
  RawClient client(port_);
  client.Send(
      absl::StrCat(kHeld, "POST /a?x=1 HTTP/1.1\r\nX-Echo: hi\r\nContent-Length: 2\r\n\r\nab\r\n",
                   "POST /b HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nc\r\n1\r\nd\r\n0\r\n\r\n"));
  held_.Pop()->Reply({.status = 404, .body = "<first>"});
  EXPECT_EQ(client.ReadThrough(">"),
            "HTTP/1.1 404 Not Found\r\nContent-Length: 7\r\nConnection: keep-alive\r\n\r\n<first>");
  const std::string second = client.ReadThrough(">");
  EXPECT_THAT(second, HasSubstr("X-Echo: hi\r\n"));
  EXPECT_THAT(second, EndsWith("<POST /a x=1 ab>"));
  EXPECT_THAT(client.ReadThrough(">"), EndsWith("<POST /b  cd>"));
}

TEST_F(HttpServerTest, TakesARequestByteByByteAndALargeBody) {
  Start();
  RawClient client(port_);
  const std::string body(3'000'000, 'x');
  for (const char c :
       std::string("PUT /a HTTP/1.1\r\nConnection: close\r\nContent-Length: 3000000\r\n\r\n")) {
    client.Send({&c, 1});
  }
  client.Send(body);
  EXPECT_TRUE(client.ReadToEnd().ends_with("<PUT /a  " + body + ">"));
}

TEST_F(HttpServerTest, HeadHasTheLengthButNoBody) {
  Start();
  const std::string reply = Exchange("HEAD /a HTTP/1.1\r\nConnection: close\r\n\r\n");
  EXPECT_THAT(reply, HasSubstr("Content-Length: 10\r\n"));
  EXPECT_THAT(reply, EndsWith(kEndOfHead));
}

TEST_F(HttpServerTest, InvitesABodyThatFitsAndRefusesOneThatDoesNot) {
  Start({.max_body_bytes = 4});
  RawClient client(port_);
  client.Send("POST /a HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n");
  EXPECT_EQ(client.ReadThrough(kEndOfHead), "HTTP/1.1 100 Continue\r\n\r\n");
  client.Send("abcd");
  EXPECT_THAT(client.ReadThrough(">"), EndsWith("abcd>"));

  client.Send("POST /a HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n");
  const std::string reply = client.ReadToEnd();
  EXPECT_THAT(reply, StartsWith("HTTP/1.1 413"));
  EXPECT_THAT(reply, HasSubstr("{the request's body is larger than the limit"));
}

TEST_F(HttpServerTest, RefusalsReachAClientThatIsStillSending) {
  Start({.max_body_bytes = 4});
  const std::string filler(200'000, 'x');
  EXPECT_THAT(Exchange("POST /a HTTP/1.1\r\nContent-Length: 200000\r\n\r\n" + filler),
              StartsWith("HTTP/1.1 413"));
  EXPECT_THAT(Exchange("POST /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nabcde\r\n"),
              StartsWith("HTTP/1.1 413"));
  EXPECT_THAT(Exchange("GET /a HTTP/1.1\r\nX: " + filler), StartsWith("HTTP/1.1 431"));
  EXPECT_THAT(Exchange("\x16\x03\x01 not http\r\n\r\n"), StartsWith("HTTP/1.1 400"));
}

TEST_F(HttpServerTest, StreamsChunksAndThenServesTheNextRequest) {
  Start();
  RawClient client(port_);
  client.Send(kHeld);
  const auto responder = held_.Pop();
  responder->StartStream({.headers = {{"X-Id", "a\r\nInjected: b"}}});
  EXPECT_EQ(client.ReadThrough(kEndOfHead),
            "HTTP/1.1 200 OK\r\nX-Id: aInjected: b\r\nTransfer-Encoding: chunked\r\nConnection: "
            "keep-alive\r\n\r\n");
  responder->Write("");
  responder->Write("0123456789.");
  EXPECT_EQ(client.ReadThrough(".\r\n"), "b\r\n0123456789.\r\n");
  responder->Finish();
  responder->Write("late");
  EXPECT_EQ(client.ReadThrough(kEndOfHead), "0\r\n\r\n");
  client.Send("GET /next HTTP/1.1\r\n\r\n");
  EXPECT_THAT(client.ReadThrough(">"), StartsWith("HTTP/1.1 200"));
}

TEST_F(HttpServerTest, StreamsEveryPieceInOrderToAnHttp10Client) {
  Start();
  RawClient client(port_);
  client.Send("GET /held HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
  const auto responder = held_.Pop();
  responder->StartStream({});
  std::string expected = "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n";
  for (int i = 0; i < 20'000; ++i) {
    responder->Write(absl::StrCat(i, ","));
    absl::StrAppend(&expected, i, ",");
  }
  responder->Finish();
  EXPECT_TRUE(client.ReadToEnd() == expected);
}

TEST_F(HttpServerTest, ReportsADisconnectWhileAPlainReplyIsAwaited) {
  Start();
  RawClient client(port_);
  client.Send(kHeld);
  const auto responder = held_.Pop();
  Inbox<int> calls;
  responder->OnDisconnect([&] { calls.Push(1); });
  client.Close();
  EXPECT_EQ(calls.Pop(), 1);

  responder->Reply({});
  responder->OnDisconnect([&] { calls.Push(2); });
  EXPECT_EQ(calls.Pop(), 2);
}

TEST_F(HttpServerTest, ADroppedResponderNeverLooksLikeSuccess) {
  Start();
  RawClient client(port_);
  client.Send(absl::StrCat(kHeld, kHeld));
  held_.Pop();
  EXPECT_THAT(client.ReadThrough("}"), StartsWith("HTTP/1.1 500"));
  held_.Pop()->StartStream({.body = "half"});
  EXPECT_FALSE(client.ReadToEnd().ends_with("0\r\n\r\n"));
}

TEST_F(HttpServerTest, DropsAClientThatStopsReadingAndServesOthers) {
  Start({.max_unsent_bytes = 1 << 20});
  const RawClient stalled(port_);
  stalled.Send(kHeld);
  const auto responder = held_.Pop();
  std::atomic<bool> dropped = false;
  responder->OnDisconnect([&] { dropped = true; });
  responder->StartStream({});
  EXPECT_TRUE(Eventually([&] {
    responder->Write(std::string(1 << 19, 'x'));
    EXPECT_THAT(HttpGet(port_, "/other"), StartsWith("HTTP/1.1 200"));
    return dropped.load();
  }));
}

TEST_F(HttpServerTest, TimesOutSilentClientsButNotSlowHandlers) {
  Start({.read_timeout = absl::Milliseconds(300), .idle_timeout = absl::Seconds(1)});
  RawClient waiting(port_);
  waiting.Send(kHeld);
  const auto responder = held_.Pop();
  EXPECT_THAT(Exchange("GET /a HTT"), StartsWith("HTTP/1.1 408"));
  EXPECT_THAT(Exchange("POST /a HTTP/1.1\r\nContent-Length: 2\r\n\r\na"), StartsWith("HTTP/1.1 408"));
  EXPECT_EQ(Exchange(""), "");
  responder->Reply({.body = "<late>"});
  EXPECT_THAT(waiting.ReadThrough(">"), EndsWith("<late>"));
}

TEST_F(HttpServerTest, TurnsAwayConnectionsBeyondTheLimit) {
  Start({.max_connections = 1});
  RawClient first(port_);
  EXPECT_THAT(HttpGet(port_, "/a"), HasSubstr("limit of 1 connections"));
  first.Close();
  EXPECT_TRUE(Eventually([&] { return HttpGet(port_, "/a").starts_with("HTTP/1.1 200"); }));
}

TEST_F(HttpServerTest, AcceptsAgainAfterRunningOutOfDescriptors) {
  Start();
  rlimit original{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &original), 0);
  const int lowest_free = dup(STDERR_FILENO);
  close(lowest_free);
  const rlimit one_more{.rlim_cur = static_cast<rlim_t>(lowest_free) + 1, .rlim_max = original.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &one_more), 0);
  RawClient client(port_);
  client.Send(kHeld);
  std::this_thread::sleep_for(std::chrono::milliseconds(200));
  EXPECT_TRUE(held_.Empty());

  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &original), 0);
  held_.Pop()->Reply({.body = "<ok>"});
  EXPECT_THAT(client.ReadThrough(">"), EndsWith("<ok>"));
}

TEST_F(HttpServerTest, StopClosesIdleConnectionsAndLetsRequestsFinish) {
  Start();
  RawClient idle(port_);
  RawClient busy(port_);
  busy.Send(kHeld);
  const auto responder = held_.Pop();
  const std::jthread stopper([&] { server_->Stop(absl::InfiniteDuration()); });
  EXPECT_EQ(idle.ReadToEnd(), "");
  responder->Reply({.body = "<done>"});
  EXPECT_THAT(busy.ReadToEnd(), EndsWith("<done>"));
}

TEST_F(HttpServerTest, AResponderMayOutliveTheServer) {
  Start();
  const RawClient client(port_);
  client.Send(kHeld);
  const auto responder = held_.Pop();
  bool disconnected = false;
  responder->OnDisconnect([&] { disconnected = true; });
  server_.reset();
  EXPECT_TRUE(disconnected);
  responder->StartStream({});
  responder->Write("nobody hears this");
}

TEST_F(HttpServerTest, ListensOnANameAndExplainsABusyPort) {
  Start({.host = "localhost"});
  EXPECT_THAT(HttpGet(port_, "/a"), StartsWith("HTTP/1.1 200"));
  const auto second = HttpServer::Start({.port = port_, .port_flag = "--metrics-port"}, nullptr);
  EXPECT_THAT(second, FailsWith(absl::StrCat("port ", port_, " is already in use")));
  EXPECT_THAT(second, FailsWith("--metrics-port"));
}

TEST(ListenTest, QueuesAsManyConnectionsAsTheKernelAllows) {
  uint32_t limit = 0;
  if (!(std::ifstream("/proc/sys/net/core/somaxconn") >> limit)) GTEST_SKIP() << "the limit cannot be read";
  const std::vector<ListeningSocket> sockets = Listen("127.0.0.1", 0, "--port").value();
  tcp_info info{};
  socklen_t size = sizeof(info);
  ASSERT_EQ(getsockopt(sockets.front().descriptor(), IPPROTO_TCP, TCP_INFO, &info, &size), 0);
  // Of a listening socket, this field is the backlog.
  EXPECT_EQ(info.tcpi_sacked, std::min(limit, 65535U));
}

TEST(JoinHostPortTest, BracketsIpv6AddressesOnce) {
  EXPECT_EQ(JoinHostPort("localhost", 80), "localhost:80");
  EXPECT_EQ(JoinHostPort("::1", 80), "[::1]:80");
  EXPECT_EQ(JoinHostPort("[::1]", 80), "[::1]:80");
}

}  // namespace
}  // namespace baton
