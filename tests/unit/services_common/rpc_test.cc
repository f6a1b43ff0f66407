// The wire format, the gRPC server and streams.
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/message_differencer.h>

#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "baton/cluster/v1/cluster.grpc.pb.h"
#include "services/common/grpc_server.h"
#include "services/common/stream.h"
#include "services/common/wire.h"
#include "tests/support/services/clients.h"
#include "tests/support/status_testing.h"

namespace baton {
namespace {

using wire::PeerMessage;

template <typename Message>
Message FromText(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

void ExpectEqual(const google::protobuf::Message& actual, const google::protobuf::Message& expected) {
  EXPECT_TRUE(google::protobuf::util::MessageDifferencer::Equals(actual, expected))
      << actual.DebugString() << "differs from\n"
      << expected.DebugString();
}

// Every field has its own value, so one that is dropped or swapped in either direction shows.
constexpr char kRequest[] = R"(
  prompt: [1, 2, 3] priority: -4 cache_salt: "\xff\0salt" choices { index: 5 generated: [6, 7] } choices {}
  adapter: "digest"
  sampling {
    temperature: 0.1 top_k: 8 top_p: 0.2 min_p: 0.3 repetition_penalty: 1.4 frequency_penalty: 0.5
    presence_penalty: 0.6 seed: 18446744073709551615 min_tokens: 9 max_tokens: 10 stop_token_ids: [11, 12]
    logit_bias { key: 15 value: -1 } logit_bias { key: 13 value: 2 } logit_bias { key: 14 value: 3 }
    logprobs: 0 prompt_logprobs: 16
  })";
constexpr char kReport[] = R"(
  cached_tokens: 1 queue_seconds: 0.25 remote: true
  logprobs { logprob: -inf rank: 2 top_tokens: [3, 4] top_logprobs: [-0.1, -0.2] })";

TEST(WireTest, RequestsRoundTrip) {
  const auto message = FromText<wire::Request>(kRequest);
  const Request request = FromWire(message);
  ExpectEqual(ToWire(request), message);
  EXPECT_EQ(request.sampling.logit_bias,
            (std::vector<std::pair<TokenId, float>>{{13, 2}, {14, 3}, {15, -1}}));
  EXPECT_EQ(request.sampling.logprobs, 0);
  EXPECT_EQ(FromWire(ToWire(Request{})).sampling.logprobs, std::nullopt);
}

TEST(WireTest, OutputsRoundTrip) {
  for (const std::string& text : {std::string("id: 1"), absl::StrCat("id: 2 prompt {", kReport, R"(}
          transfer { bytes: 5000000000 path: "cma" seconds: 0.5 }
          choices { index: 1 tokens { token: 6 } tokens { token: 7 logprobs { rank: 1 } } }
          choices { index: 2 finish_reason: FINISH_REASON_STOP }
          choices { index: 3 finish_reason: FINISH_REASON_LENGTH }
          finished: true error { code: 8 message: "full" })")}) {
    const auto message = FromText<wire::RequestOutput>(text);
    ExpectEqual(ToWire(FromWire(message)), message);
  }
}

TEST(WireTest, EveryHandoffMessageRoundTrips) {
  const std::vector<std::string> bodies = {
      absl::StrCat("start {", kRequest, "}"),
      "pull { pull: 1 ranges { source_offset: 5000000000 destination_offset: 3 bytes: 4 } }",
      "release { bytes: 1 path: 'tcp' }",
      "cancel {}",
      "heartbeat {}",
      "blocks { blocks { group: 1 index: 2 offset: 5000000000 } }",
      absl::StrCat("done { report {", kReport, "} first_tokens { token: 5 } }"),
      "released { held: true }",
      "failed { code: 3 message: 'no' }",
  };
  ASSERT_EQ(bodies.size(), std::variant_size_v<decltype(HandoffMessage::body)>);
  for (size_t kind = 0; kind < bodies.size(); ++kind) {
    const auto message = FromText<PeerMessage>("handoff_id: 77 " + bodies[kind]);
    ASSERT_OK_AND_ASSIGN(const HandoffMessage handoff, FromWire(message));
    EXPECT_EQ(handoff.body.index(), kind);
    ExpectEqual(ToWire(handoff), message);
  }
  EXPECT_THAT(FromWire(PeerMessage()), FailsWith("does not know"));
  EXPECT_THAT(FromWire(FromText<PeerMessage>("hello {}")), FailsWith("hello"));
}

TEST(WireTest, AnErrorNeedNotBeUtf8) {
  const absl::Status status = absl::InternalError("half \xe2\x82");
  wire::Status parsed;
  ASSERT_TRUE(parsed.ParseFromString(ToWire(status).SerializeAsString()));
  EXPECT_EQ(FromWire(parsed), status);
}

PeerMessage Numbered(uint64_t number, size_t padding = 0) {
  PeerMessage message;
  message.set_handoff_id(number);
  message.mutable_release()->set_path(std::string(padding, 'x'));
  return message;
}

class StreamTest : public testing::Test, public wire::Worker::CallbackService {
 protected:
  using Client = ClientStream<PeerMessage, PeerMessage>;

  void SetUp() override { server_ = *GrpcServer::Start({.health_names = {"named"}}, {this}); }

  grpc::ServerBidiReactor<PeerMessage, PeerMessage>* Pair(grpc::CallbackServerContext* context) override {
    const auto stream = std::make_shared<ServerStream<PeerMessage, PeerMessage>>(context, server_limit_);
    accepted_.Push(stream);
    return stream->Start(at_server_.Callbacks());
  }

  std::shared_ptr<Client> Dial(std::shared_ptr<Client> client = std::make_shared<Client>()) {
    wire::Worker::Stub stub(NewChannel(Loopback(server_->port())));
    client->Start([&](auto* context, auto* reactor) { stub.async()->Pair(context, reactor); },
                  at_client_.Callbacks());
    return client;
  }

  size_t server_limit_ = kDefaultMaxUnsentBytes;
  StreamLog<PeerMessage> at_client_;
  StreamLog<PeerMessage> at_server_;
  Inbox<std::shared_ptr<Stream<PeerMessage>>> accepted_;
  std::unique_ptr<GrpcServer> server_;
};

TEST_F(StreamTest, KeepsEachSendersOrder) {
  constexpr uint64_t kEach = 300;
  const auto client = Dial();
  std::vector<std::jthread> senders;
  senders.reserve(3);
  for (uint64_t sender = 0; sender < 3; ++sender) {
    senders.emplace_back([&client, sender] {
      for (uint64_t i = 0; i < kEach; ++i) client->Send(Numbered(sender * kEach + i));
    });
  }
  std::vector<uint64_t> next(3);
  for (uint64_t i = 0; i < 3 * kEach; ++i) {
    const uint64_t number = at_server_.messages->Pop().handoff_id();
    ASSERT_EQ(number % kEach, next[number / kEach]++);
  }
}

TEST_F(StreamTest, AServersCloseComesAfterItsMessagesHoweverLarge) {
  Dial();
  const auto stream = accepted_.Pop();
  for (uint64_t i = 0; i < 3; ++i) stream->Send(Numbered(i, 5 << 20));
  stream->Close(absl::FailedPreconditionError("why"));
  EXPECT_FALSE(stream->Send(Numbered(3)));

  EXPECT_EQ(at_client_.closed->Pop(), absl::FailedPreconditionError("why"));
  for (uint64_t i = 0; i < 3; ++i) EXPECT_EQ(at_client_.messages->Pop().handoff_id(), i);
  EXPECT_TRUE(at_client_.messages->Empty());
  EXPECT_EQ(at_server_.closed->Pop(), absl::FailedPreconditionError("why"));
}

TEST_F(StreamTest, AClientsCloseEndsBothSides) {
  const auto client = Dial();
  const auto stream = accepted_.Pop();
  client->Close(absl::AbortedError("enough"));
  EXPECT_EQ(at_client_.closed->Pop(), absl::AbortedError("enough"));
  EXPECT_TRUE(absl::IsCancelled(at_server_.closed->Pop()));
  EXPECT_FALSE(stream->Send(Numbered(1)));
}

TEST_F(StreamTest, MayBeClosedBeforeItStarts) {
  const auto client = std::make_shared<Client>();
  client->Send(Numbered(1));
  client->Close(absl::AbortedError("never mind"));
  Dial(client);
  EXPECT_EQ(at_client_.closed->Pop(), absl::AbortedError("never mind"));
}

TEST_F(StreamTest, EndsWhenTheServerStopsOrIsAbsent) {
  Dial();
  accepted_.Pop();
  server_->Stop(absl::ZeroDuration());
  EXPECT_FALSE(at_server_.closed->Empty());
  EXPECT_FALSE(at_client_.closed->Pop().ok());
  Dial()->Send(Numbered(1));
  EXPECT_TRUE(absl::IsUnavailable(at_client_.closed->Pop()));
}

TEST_F(StreamTest, DropsAPeerThatStopsReading) {
  server_limit_ = 1 << 20;
  grpc::ClientContext context;
  const auto never_read = wire::Worker::Stub(NewChannel(Loopback(server_->port()))).Pair(&context);
  const auto stream = accepted_.Pop();
  EXPECT_TRUE(Eventually([&] { return !stream->Send(Numbered(0, 1 << 19)); }));
  EXPECT_TRUE(absl::IsResourceExhausted(at_server_.closed->Pop()));
}

TEST_F(StreamTest, TheServerReportsHealthAndKeepsItsPortToItself) {
  const int port = server_->port();
  EXPECT_EQ(GrpcHealth(port), "NOT_SERVING");
  EXPECT_EQ(GrpcHealth(port, "named"), "NOT_SERVING");
  server_->SetServing(true);
  EXPECT_EQ(GrpcHealth(port), "SERVING");
  EXPECT_EQ(GrpcHealth(port, "named"), "SERVING");
  const auto second = GrpcServer::Start({.port = port, .port_flag = "--grpc-port"}, {});
  EXPECT_THAT(second, FailsWith(absl::StrCat("port ", port, " is already in use")));
  EXPECT_THAT(second, FailsWith("--grpc-port"));
}

}  // namespace
}  // namespace baton
