// What only the NCCL transport promises. Its peers are in this process, over the fake, so that a test can
// hold a kernel still.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "kv_transfer/nccl_library.h"
#include "kv_transfer/nccl_transport.h"
#include "kv_transfer/nccl_wire.h"
#include "tests/support/status_testing.h"
#include "tests/unit/kv_transfer/fake_nccl.h"
#include "tests/unit/kv_transfer/node.h"
#include "tests/unit/kv_transfer/process_probes.h"

namespace baton {
namespace {

using fake_nccl::Count;
using Ranges = std::vector<ByteRange>;

constexpr PeerId kPeer{1};
constexpr PeerId kOther{2};
constexpr double kShortPatience = 0.3;

Ranges FirstPage() { return {{0, 0, 4096}}; }

TransportSetup Fake(double patience_seconds = 600) {
  TransportSetup setup = SetupNamed("NcclFake");
  setup.options.patience_seconds = patience_seconds;
  return setup;
}

void StartPull(LocalNode& reader, LocalNode& source, PeerId peer, PullId pull, const Ranges& ranges) {
  reader.transport->Pull(peer, pull, ranges);
  source.transport->Serve(peer, pull, ranges);
}

// Leaves the pair with a communicator. Uses the peer's number, plus 100, as a pull's.
void Join(LocalNode& reader, LocalNode& source, PeerId peer) {
  reader.transport->Connect(peer, source.transport->Address());
  source.transport->Connect(peer, reader.transport->Address());
  const PullId pull{100 + static_cast<uint64_t>(peer)};
  StartPull(reader, source, peer, pull, {{0, 0, 1}});
  ASSERT_OK(reader.recorder.AwaitPulled(pull));
  source.recorder.AwaitServed(pull);
}

bool BothKernelsRun() {
  return Eventually([] { return Count().running_sends == 1 && Count().running_receives == 1; });
}

TEST(NcclTransport, JoinsOneCommunicatorWhenPullsAreExpected) {
  LocalNode reader(Fake(), 1);
  LocalNode source(Fake(), 2);
  reader.transport->Connect(kPeer, source.transport->Address());
  source.transport->Connect(kPeer, reader.transport->Address());
  reader.transport->ExpectPulls(kPeer);
  EXPECT_TRUE(Eventually([] { return Count().communicators == 2; }));  // Its two ends.
  StartPull(reader, source, kPeer, PullId{1}, FirstPage());
  ASSERT_OK(reader.recorder.AwaitPulled(PullId{1}));
  EXPECT_EQ(Count().communicators, 2);
  reader.transport->Disconnect(kPeer);
  EXPECT_TRUE(Eventually([] { return Count().communicators == 0; }));
}

TEST(NcclTransport, ReceivesNeighboursAsOne) {
  LocalNode reader(Fake(), 1);
  LocalNode source(Fake(), 2);
  Join(reader, source, kPeer);
  const int before = Count().posted_receives;
  StartPull(reader, source, kPeer, PullId{1}, {{64, 164, 64}, {1000, 0, 8}, {0, 100, 64}});
  ASSERT_OK(reader.recorder.AwaitPulled(PullId{1}));
  EXPECT_EQ(Count().posted_receives, before + 2);
}

TEST(NcclTransport, PostsNoReceiveBeforeTheSourceHasTheServe) {
  LocalNode reader(Fake(), 1);
  LocalNode source(Fake(), 2);
  LocalNode other(Fake(), 3);
  Join(reader, source, kPeer);
  const int before = Count().posted_receives;
  reader.transport->Pull(kPeer, PullId{1}, FirstPage());
  Join(reader, other, kOther);
  EXPECT_EQ(Count().posted_receives, before + 1);
  source.transport->Serve(kPeer, PullId{1}, FirstPage());
  EXPECT_OK(reader.recorder.AwaitPulled(PullId{1}));
}

TEST(NcclTransport, HoldsTheSourceUntilTheSendEndsAndHoldsUpNoOtherPeer) {
  LocalNode reader(Fake(), 1);
  LocalNode source(Fake(), 2);
  LocalNode other(Fake(), 3);
  Join(reader, source, kPeer);
  {
    fake_nccl::HeldSends held;
    StartPull(reader, source, kPeer, PullId{1}, FirstPage());
    ASSERT_TRUE(BothKernelsRun());
    held.AdmitLaterSends();
    Join(reader, other, kOther);
    EXPECT_EQ(source.recorder.serves_ended(), 1);
  }
  source.recorder.AwaitServed(PullId{1});
  EXPECT_OK(reader.recorder.AwaitPulled(PullId{1}));
}

TEST(NcclTransport, ReportsAnAbortedPullOnlyOnceItsKernelHasEnded) {
  LocalNode reader(Fake(), 1);
  LocalNode source(Fake(), 2);
  Join(reader, source, kPeer);
  const fake_nccl::HeldSends held;
  StartPull(reader, source, kPeer, PullId{1}, FirstPage());
  ASSERT_TRUE(BothKernelsRun());
  reader.transport->Disconnect(kPeer);
  EXPECT_THAT(reader.recorder.AwaitPulled(PullId{1}), FailsWith("disconnected"));
  EXPECT_EQ(Count().running_receives, 0);
}

TEST(NcclTransport, DoesNotTrustAReceiveWhoseSendWasAborted) {
  LocalNode reader(Fake(), 1);
  LocalNode source(Fake(), 2);
  Join(reader, source, kPeer);
  const fake_nccl::HeldSends held;
  StartPull(reader, source, kPeer, PullId{1}, FirstPage());
  ASSERT_TRUE(BothKernelsRun());
  fake_nccl::FailHeldSends();
  EXPECT_THAT(reader.recorder.AwaitPulled(PullId{1}), FailsWith("peer"));
  source.recorder.AwaitServed(PullId{1});
}

TEST(NcclTransport, LetsNoKernelWaitForEver) {
  for (const bool reader_gives_up : {true, false}) {
    LocalNode reader(reader_gives_up ? Fake(kShortPatience) : Fake(), 1);
    LocalNode source(reader_gives_up ? Fake() : Fake(kShortPatience), 2);
    Join(reader, source, kPeer);
    const fake_nccl::HeldSends held;
    StartPull(reader, source, kPeer, PullId{1}, FirstPage());
    EXPECT_THAT(reader.recorder.AwaitPulled(PullId{1}), FailsWith(reader_gives_up ? "waited" : "peer"));
    source.recorder.AwaitServed(PullId{1});
    EXPECT_TRUE(Eventually([] { return Count().communicators == 0; }));
  }
}

TEST(NcclTransport, GivesUpAServeThatTheReaderNeverAsksFor) {
  LocalNode reader(Fake(), 1);
  LocalNode source(Fake(kShortPatience), 2);
  Join(reader, source, kPeer);
  source.transport->Serve(kPeer, PullId{1}, FirstPage());
  source.recorder.AwaitServed(PullId{1});
  reader.transport->Pull(kPeer, PullId{1}, FirstPage());
  EXPECT_THAT(reader.recorder.AwaitPulled(PullId{1}), FailsWith("peer"));
}

TEST(NcclTransport, FreesAnIdleCommunicatorOnlyAfterAStuckKernel) {
  LocalNode reader(Fake(), 1);
  LocalNode source(Fake(), 2);
  const RemoteNode other(Fake(), 3);
  Join(reader, source, kPeer);
  reader.transport->Connect(kOther, other.address());
  other.Connect(kOther, reader.transport->Address());
  reader.transport->Pull(kOther, PullId{1}, FirstPage());
  other.Serve(kOther, PullId{1}, FirstPage());
  ASSERT_OK(reader.recorder.AwaitPulled(PullId{1}));

  const int before = Count().aborts_beside_kernels;
  {
    const fake_nccl::HeldSends held;
    StartPull(reader, source, kPeer, PullId{2}, FirstPage());
    ASSERT_TRUE(BothKernelsRun());
    reader.transport->Disconnect(kOther);
    // Time for an abort that should not come.
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    EXPECT_EQ(Count().aborts_beside_kernels, before);
  }
  EXPECT_OK(reader.recorder.AwaitPulled(PullId{2}));
  EXPECT_TRUE(Eventually([] { return Count().communicators == 2; }));
}

TEST(NcclTransport, SendsNothingIfTheTwoSidesDisagreeOnTheRanges) {
  LocalNode reader(Fake(), 1);
  LocalNode source(Fake(), 2);
  Join(reader, source, kPeer);
  const Bytes before = reader.pool.Read();
  reader.transport->Pull(kPeer, PullId{1}, FirstPage());
  source.transport->Serve(kPeer, PullId{1}, {{4096, 0, 4096}});
  EXPECT_THAT(reader.recorder.AwaitPulled(PullId{1}), FailsWith("peer"));
  source.recorder.AwaitServed(PullId{1});
  EXPECT_TRUE(reader.pool.Read() == before);
}

TEST(NcclTransport, RefusesTheAddressOfAnEarlierPoolBehindTheSamePort) {
  LocalNode reader(Fake(), 1);
  LocalNode source(Fake(), 2);
  ASSERT_OK_AND_ASSIGN(nccl::PoolAddress address, nccl::DecodeAddress(source.transport->Address()));
  address.token = nccl::Token{static_cast<uint64_t>(address.token) + 1};
  reader.transport->Connect(kPeer, nccl::EncodeAddress(address));
  source.transport->Connect(kPeer, reader.transport->Address());
  StartPull(reader, source, kPeer, PullId{1}, FirstPage());
  EXPECT_THAT(reader.recorder.AwaitPulled(PullId{1}), FailsWith("peer"));
}

TEST(NcclTransport, AndUcxRefuseEachOthersAddresses) {
  std::array nodes = {std::make_unique<LocalNode>(Fake(), 1),
                      std::make_unique<LocalNode>(SetupNamed("UcxHost"), 2)};
  for (const int side : {0, 1}) {
    nodes[side]->transport->Connect(kPeer, nodes[1 - side]->transport->Address());
    nodes[side]->transport->Pull(kPeer, PullId{1}, FirstPage());
    EXPECT_THAT(nodes[side]->recorder.AwaitPulled(PullId{1}), FailsWith("same --kv-transport"));
  }
}

TEST(NcclTransport, NeedsAPoolOnAGpu) {
  Recorder recorder;
  std::array<std::byte, 64> pool{};
  EXPECT_THAT(CreateNcclTransport({pool}, {}, &recorder), FailsWith("--device cuda"));
}

TEST(NcclLibrary, HasEveryFunctionWhereItIsInstalled) {
  const absl::StatusOr<nccl::Library> library = nccl::LoadLibrary();
  if (!library.ok()) {
    EXPECT_THAT(library, FailsWith("LD_LIBRARY_PATH"));
    GTEST_SKIP() << "no NCCL";
  }
  EXPECT_THAT(library->get_error_string(nccl::kInProgress), testing::HasSubstr("in progress"));
}

TEST(NcclEnvironment, KeepsALoopbackHostOffTheNetworkAndTellsSharersApart) {
  setenv("NCCL_SOCKET_IFNAME", "eth0", 1);
  ASSERT_OK(nccl::PrepareEnvironment({.host = "localhost", .shares_gpu = true}));
  EXPECT_STREQ(std::getenv("NCCL_SOCKET_IFNAME"), "lo");
  const std::string first = std::getenv("NCCL_HOSTID");
  ASSERT_OK(nccl::PrepareEnvironment({.shares_gpu = true}));
  EXPECT_NE(std::getenv("NCCL_HOSTID"), first);
  unsetenv("NCCL_HOSTID");
}

TEST(NcclEnvironment, RefusesSocketsWhereAFastPathIsRequired) {
  for (const char* name : {"NCCL_NET", "NCCL_HOSTID"}) unsetenv(name);
  EXPECT_THAT(nccl::PrepareEnvironment({.require_fast_path = true, .shares_gpu = true}),
              FailsWith("share a GPU"));
  EXPECT_OK(nccl::PrepareEnvironment({.require_fast_path = true}));
  const TransportOptions remote = {.host = "0.0.0.0", .require_fast_path = true};
  EXPECT_OK(nccl::PrepareEnvironment(remote));
  EXPECT_STREQ(std::getenv("NCCL_NET"), "IB");
  setenv("NCCL_NET", "Socket", 1);
  EXPECT_THAT(nccl::PrepareEnvironment(remote), FailsWith("NCCL_NET is Socket"));
  unsetenv("NCCL_NET");
}

}  // namespace
}  // namespace baton
