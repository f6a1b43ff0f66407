#include "services/worker/worker.h"

#include <future>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "baton/cluster/v1/cluster.grpc.pb.h"
#include "services/common/grpc_server.h"
#include "services/common/net.h"
#include "services/common/stream.h"
#include "services/common/wire.h"
#include "services/worker/peer_links.h"
#include "tests/support/services/clients.h"
#include "tests/support/status_testing.h"
#include "tests/unit/worker/fake_engine.h"

namespace baton {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

constexpr WorkerRole kPrefill = WorkerRole::kPrefill;
constexpr WorkerRole kDecode = WorkerRole::kDecode;

// A real worker on loopback, around a fake engine.
struct TestWorker {
  explicit TestWorker(WorkerRole role, WorkerOptions options = {}) {
    options.engine.model = "tiny";
    worker = *Worker::Listen(role, options);
  }

  TestWorker& Load(const std::string& kv_dtype = "bf16") {
    EXPECT_OK(worker->Load([&](const EngineOptions& /*options*/, Engine::Listener* listener) {
      auto fake = std::make_unique<FakeEngine>(EngineInfo{.fingerprint = {{"kv_dtype", kv_dtype}},
                                                          .transport_address = absl::StrCat("ucx", port()),
                                                          .limits = {.vocab_size = 1000, .max_model_len = 99},
                                                          .num_blocks = 10},
                                               *listener);
      engine = fake.get();
      return fake;
    }));
    return *this;
  }

  int port() const { return worker->port(); }
  std::string Get(std::string_view path) const { return HttpGet(worker->metrics_port(), path); }
  bool Runs(int count) const {
    return Eventually([&] { return engine->Stats().running_sequences == count; });
  }
  bool HasNoPeers() const {
    return Eventually([&] { return engine->Peers().empty(); });
  }

  std::unique_ptr<Worker> worker;
  FakeEngine* engine = nullptr;
};

// A router's end of Attach.
struct TestRouter : StreamLog<wire::WorkerMessage> {
  explicit TestRouter(const TestWorker& worker) : address(Loopback(worker.port())) {
    wire::Worker::Stub stub(NewChannel(address));
    stream->Start([&](auto* context, auto* reactor) { stub.async()->Attach(context, reactor); }, Callbacks());
  }
  ~TestRouter() { stream->Close(absl::CancelledError()); }

  const wire::Identity& Identity() {
    if (identity.incarnation().empty()) identity = messages->Pop().identity();
    return identity;
  }

  // With `prefill`, the prompt goes to the worker that it is attached to.
  void Submit(uint64_t id, TokenId prompt, int max_tokens, TestRouter* prefill = nullptr) const {
    wire::RouterMessage message;
    wire::RouterMessage::Submit& submit = *message.add_submits();
    submit.set_id(id);
    *submit.mutable_request() = ToWire(Request{.prompt = {prompt}, .sampling = {.max_tokens = max_tokens}});
    if (prefill != nullptr) {
      submit.set_prefill_address(prefill->address);
      submit.set_prefill_incarnation(prefill->Identity().incarnation());
    }
    stream->Send(message);
  }

  void Cancel(uint64_t id, std::optional<int> choice = std::nullopt) const {
    wire::RouterMessage message;
    message.add_cancels()->set_id(id);
    if (choice) message.mutable_cancels(0)->set_choice_index(*choice);
    stream->Send(message);
  }

  wire::WorkerMessage Await(const std::function<bool(const wire::WorkerMessage&)>& wanted) const {
    wire::WorkerMessage message;
    EXPECT_TRUE(Eventually([&] { return wanted(message = messages->Pop()); }));
    return message;
  }

  // The next message that has outputs, as "id:token" for each, with "." after a finished request's.
  std::string NextStep() const {
    std::string text;
    const wire::WorkerMessage step = Await([](const auto& message) { return message.outputs_size() > 0; });
    for (const wire::RequestOutput& output : step.outputs()) {
      absl::StrAppend(&text, text.empty() ? "" : " ", output.id(), ":");
      for (const auto& choice : output.choices()) absl::StrAppend(&text, choice.tokens(0).token());
      absl::StrAppend(&text, output.prompt().remote() ? "(remote)" : "", output.error().message(),
                      output.finished() ? "." : "");
    }
    return text;
  }

  std::string address;
  wire::Identity identity;
  std::shared_ptr<ClientStream<wire::RouterMessage, wire::WorkerMessage>> stream =
      std::make_shared<ClientStream<wire::RouterMessage, wire::WorkerMessage>>();
};

// Runs a one-token request, stepping the engines until it is over.
std::string Serve(TestRouter& router, TestWorker& decode, TestRouter& to_prefill, TestWorker* prefill) {
  static uint64_t last_id = 0;
  router.Submit(++last_id, 10, 1, &to_prefill);
  EXPECT_TRUE(decode.Runs(1));
  EXPECT_TRUE(Eventually([&] {
    decode.engine->Step();
    if (prefill != nullptr) prefill->engine->Step();
    return decode.engine->Stats().running_sequences == 0;
  }));
  const std::string step = router.NextStep();
  return step.substr(step.find(':') + 1);
}

TEST(WorkerTest, IsAliveButUnreadyWhileLoading) {
  TestWorker decode(kDecode);
  EXPECT_THAT(decode.Get("/live"), StartsWith("HTTP/1.1 200"));
  EXPECT_THAT(decode.Get("/health"), StartsWith("HTTP/1.1 503"));
  EXPECT_THAT(decode.Get("/metrics"), HasSubstr("baton_build_info{version="));
  EXPECT_EQ(GrpcHealth(decode.port()), "NOT_SERVING");
  EXPECT_EQ(TestRouter(decode).closed->Pop(), absl::UnavailableError("the worker is loading its model"));

  decode.Load();
  EXPECT_THAT(decode.Get("/health"), StartsWith("HTTP/1.1 200"));
  EXPECT_EQ(GrpcHealth(decode.port()), "SERVING");
  EXPECT_THAT(decode.Get("/other"), StartsWith("HTTP/1.1 404"));
}

TEST(WorkerTest, StartUpErrorsNameTheirCause) {
  const TestWorker first(kDecode);
  EXPECT_THAT(Worker::Listen(kDecode, {.port = first.port()}), FailsWith("with --port"));
  EXPECT_THAT(Worker::Listen(kDecode, {.metrics_port = first.port()}), FailsWith("with --metrics-port"));
  EXPECT_THAT(first.worker->Load([](const auto&, auto*) { return absl::NotFoundError("no weights"); }),
              FailsWith("no weights"));
}

TEST(WorkerTest, ExportsEveryMetricFromReadiness) {
  const std::string metrics = TestWorker(kPrefill).Load().Get("/metrics");
  for (const char* line :
       {R"(baton_kv_blocks{state="free"} 10)", R"(baton_kv_blocks{state="cached"} 0)",
        R"(baton_kv_blocks{state="in_use"} 0)", R"(baton_computed_tokens_total{phase="prefill"} 0)",
        R"(baton_computed_tokens_total{phase="decode"} 0)", "baton_preemptions_total 0",
        "baton_queued_tokens 0", R"(baton_kv_transfer_bytes_total{direction="sent",path="none"} 0)",
        R"(baton_handoff_seconds_count{stage="transfer"} 0)"}) {
    EXPECT_THAT(metrics, HasSubstr(absl::StrCat("\n", line, "\n")));
  }
}

TEST(AttachTest, SpeaksFirstAndThenSendsHeartbeats) {
  TestWorker decode(kDecode);
  TestRouter router(decode.Load());
  EXPECT_EQ(router.Identity().role(), wire::ROLE_DECODE);
  EXPECT_EQ(router.Identity().model(), "tiny");
  EXPECT_EQ(router.Identity().max_model_len(), 99);
  EXPECT_EQ(router.Identity().fingerprint().at("kv_dtype"), "bf16");

  router.Submit(1, 10, 1);
  EXPECT_FALSE(router.Await([](const auto& m) { return m.load().blocks_in_use() == 1; }).has_identity());
}

TEST(AttachTest, EachRouterGetsOneMessagePerStepUnderItsOwnIds) {
  TestWorker decode(kDecode);
  const TestRouter a(decode.Load());
  const TestRouter b(decode);
  a.Submit(1, 100, 2);
  a.Submit(2, 200, 1);
  b.Submit(1, 300, 2);
  ASSERT_TRUE(decode.Runs(3));
  decode.engine->Step();
  decode.engine->Step();
  EXPECT_EQ(a.NextStep(), "1:101 2:201.");
  EXPECT_EQ(a.NextStep(), "1:102.");
  EXPECT_EQ(b.NextStep(), "1:301");
  EXPECT_EQ(b.NextStep(), "1:302.");
  for (int scrape = 0; scrape < 2; ++scrape) {
    EXPECT_THAT(decode.Get("/metrics"), HasSubstr("baton_computed_tokens_total{phase=\"decode\"} 5\n"));
  }
}

TEST(AttachTest, CancelsRequestsAndChoicesAndIgnoresUnknownIds) {
  TestWorker decode(kDecode);
  const TestRouter router(decode.Load());
  for (const int id : {1, 2, 3}) router.Submit(id, 100 * id, 9);
  ASSERT_TRUE(decode.Runs(3));
  router.Cancel(77);
  router.Cancel(2, /*choice=*/0);
  router.Cancel(1);
  ASSERT_TRUE(decode.Runs(2));
  decode.engine->Step();
  EXPECT_EQ(router.NextStep(), "2:. 3:301");
}

TEST(AttachTest, AStreamsEndCancelsOnlyItsOwnRequests) {
  TestWorker decode(kDecode);
  const TestRouter stays(decode.Load());
  stays.Submit(1, 100, 1);
  {
    const TestRouter leaves(decode);
    leaves.Submit(1, 200, 1);
    ASSERT_TRUE(decode.Runs(2));
  }
  ASSERT_TRUE(decode.Runs(1));
  decode.engine->Step();
  EXPECT_EQ(stays.NextStep(), "1:101.");
}

TEST(AttachTest, AReusedIdEndsTheStream) {
  TestWorker decode(kDecode);
  const TestRouter router(decode.Load());
  router.Submit(5, 100, 1);
  router.Submit(5, 200, 1);
  EXPECT_THAT(router.closed->Pop(), FailsWith("request id 5 is already in use"));
  EXPECT_TRUE(decode.Runs(0));
}

TEST(AttachTest, APrefillWorkerRefusesRequests) {
  TestWorker prefill(kPrefill);
  const TestRouter router(prefill.Load());
  router.Submit(4, 100, 1);
  EXPECT_EQ(router.NextStep(), "4:this is a prefill worker; send requests to a decode worker.");
}

TEST(WorkerTest, AStuckStepFailsProbesAndReleasesRequests) {
  TestWorker decode(kDecode);
  const TestRouter router(decode.Load());
  router.Submit(1, 100, 1);
  ASSERT_TRUE(decode.Runs(1));
  decode.engine->stuck = true;
  EXPECT_THAT(decode.Get("/live"), StartsWith("HTTP/1.1 503"));
  EXPECT_THAT(router.closed->Pop(), FailsWith("stuck"));
  EXPECT_TRUE(Eventually([&] { return GrpcHealth(decode.port()) == "NOT_SERVING"; }));
  EXPECT_THAT(TestRouter(decode).closed->Pop(), FailsWith("stuck"));

  decode.engine->stuck = false;
  EXPECT_TRUE(Eventually([&] { return GrpcHealth(decode.port()) == "SERVING"; }));
}

TEST(WorkerTest, DrainLetsRequestsFinish) {
  TestWorker decode(kDecode, {.drain_timeout_seconds = 600});
  const TestRouter router(decode.Load());
  router.Submit(1, 100, 1);
  ASSERT_TRUE(decode.Runs(1));
  auto drained = std::async(std::launch::async, [&] { return decode.worker->Drain(); });
  router.Await([](const auto& message) { return message.load().draining(); });
  EXPECT_EQ(GrpcHealth(decode.port()), "NOT_SERVING");
  EXPECT_THAT(decode.Get("/live"), StartsWith("HTTP/1.1 200"));
  router.Submit(2, 200, 1);
  EXPECT_TRUE(decode.Runs(2));

  decode.engine->Step();
  EXPECT_TRUE(drained.get());
  EXPECT_EQ(router.NextStep(), "1:101. 2:201.");
  EXPECT_EQ(router.closed->Pop(), absl::UnavailableError("the worker is shutting down"));
}

TEST(WorkerTest, DrainGivesUpAtItsTimeout) {
  TestWorker decode(kDecode, {.drain_timeout_seconds = 0.05});
  const TestRouter router(decode.Load());
  router.Submit(1, 100, 1);
  ASSERT_TRUE(decode.Runs(1));
  EXPECT_FALSE(decode.worker->Drain());
  EXPECT_TRUE(absl::IsUnavailable(router.closed->Pop()));
}

TEST(WorkerDeathTest, AFatalEngineErrorEndsTheProcess) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(TestWorker(kDecode).Load().engine->listener().OnFatalError(absl::InternalError("ECC error")),
              testing::ExitedWithCode(1), "the engine failed: ECC error");
}

class PairTest : public testing::Test {
 protected:
  TestWorker prefill_{kPrefill};
  TestWorker decode_{kDecode};
  TestRouter router_{decode_.Load()};
};

TEST_F(PairTest, OneLinkCarriesEveryHandoff) {
  TestRouter to_prefill(prefill_.Load());
  for (int i = 0; i < 2; ++i) EXPECT_EQ(Serve(router_, decode_, to_prefill, &prefill_), "11(remote).");
  EXPECT_EQ(decode_.engine->peers_added, 1);
  EXPECT_EQ(decode_.engine->sources_connected, 1);
  EXPECT_EQ(prefill_.engine->sources_connected, 0);
  EXPECT_EQ(decode_.engine->Peers().begin()->second, absl::StrCat("ucx", prefill_.port()));
  EXPECT_EQ(prefill_.engine->Peers().begin()->second, absl::StrCat("ucx", decode_.port()));

  const std::string metrics = decode_.Get("/metrics");
  EXPECT_THAT(metrics,
              HasSubstr("baton_kv_transfer_bytes_total{direction=\"received\",path=\"fake\"} 8192\n"));
  EXPECT_THAT(metrics, HasSubstr("baton_handoff_seconds_count{stage=\"prefill\"} 2\n"));
  EXPECT_THAT(metrics, HasSubstr("baton_paired_workers 1\n"));
  const wire::Load load = router_.messages->Pop().load();
  ASSERT_EQ(load.paths_size(), 1);
  EXPECT_EQ(load.paths(0).bytes(), 2 * FakeEngine::kHandoffBytes);

  decode_.worker.reset();
  EXPECT_TRUE(prefill_.HasNoPeers());
}

TEST_F(PairTest, MismatchedWorkersNeverPairAndAreNotRedialled) {
  TestRouter to_prefill(prefill_.Load("fp8"));
  testing::internal::CaptureStderr();
  for (int i = 0; i < 2; ++i) EXPECT_EQ(Serve(router_, decode_, to_prefill, &prefill_), "11.");
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              HasSubstr("kv_dtype is 'bf16' on the decode worker but 'fp8' on the prefill worker"));
  EXPECT_EQ(decode_.engine->peers_added, 1);
  EXPECT_EQ(decode_.engine->peers_connected + prefill_.engine->peers_connected, 0);
  EXPECT_TRUE(prefill_.HasNoPeers());
}

TEST_F(PairTest, ARestartOnTheSamePortIsANewPeer) {
  TestRouter to_old(prefill_.Load());
  EXPECT_EQ(Serve(router_, decode_, to_old, &prefill_), "11(remote).");
  const int port = prefill_.port();
  prefill_.worker.reset();
  ASSERT_TRUE(decode_.HasNoPeers());
  EXPECT_EQ(Serve(router_, decode_, to_old, nullptr), "11.");

  TestWorker restarted(kPrefill, {.port = port});
  TestRouter to_new(restarted.Load());
  EXPECT_EQ(Serve(router_, decode_, to_new, &restarted), "11(remote).");
}

TEST_F(PairTest, AStaleIncarnationOrAWrongRoleIsNotPaired) {
  TestRouter stale(prefill_.Load());
  stale.identity.set_incarnation("gone");
  EXPECT_EQ(Serve(router_, decode_, stale, &prefill_), "11.");
  TestRouter to_itself(decode_);
  EXPECT_EQ(Serve(router_, decode_, to_itself, nullptr), "11.");
  EXPECT_EQ(decode_.engine->peers_connected, 0);
}

TEST_F(PairTest, PairsAgainAfterTheEngineGaveUpOnAPeer) {
  TestRouter to_prefill(prefill_.Load());
  EXPECT_EQ(Serve(router_, decode_, to_prefill, &prefill_), "11(remote).");
  decode_.engine->listener().OnPeerFailed(decode_.engine->Peers().begin()->first,
                                          absl::InternalError("read"));
  EXPECT_TRUE(prefill_.HasNoPeers());
  EXPECT_TRUE(Eventually([&] { return Serve(router_, decode_, to_prefill, &prefill_) == "11(remote)."; }));
  EXPECT_EQ(decode_.engine->peers_added, 2);
}

TEST_F(PairTest, GivesUpOnAPeerThatNeverAnswersAndBacksOff) {
  ASSERT_OK_AND_ASSIGN(const auto frozen, Listen("127.0.0.1", 0, "--port"));
  const std::string address = Loopback(frozen.front().port());
  PeerLinks links(*decode_.engine, wire::Identity());
  const auto start = PeerLinks::Clock::now();
  EXPECT_TRUE(links.Dial(address, "a").has_value());
  links.Tick(start);
  EXPECT_EQ(decode_.engine->Peers().size(), 1);

  links.Tick(start + std::chrono::hours(1));
  EXPECT_TRUE(decode_.engine->Peers().empty());
  EXPECT_FALSE(links.Dial(address, "a").has_value());
  links.Tick(start + std::chrono::hours(2));
  EXPECT_TRUE(links.Dial(address, "a").has_value());
  links.CloseAll(absl::CancelledError());
  links.AwaitClosed();
}

}  // namespace
}  // namespace baton
