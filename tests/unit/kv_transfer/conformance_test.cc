// What transport.h promises, for every transport and path, against a real second process.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <memory>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "tests/support/status_testing.h"
#include "tests/unit/kv_transfer/node.h"
#include "tests/unit/kv_transfer/process_probes.h"

namespace baton {
namespace {

using Ranges = std::vector<ByteRange>;

constexpr uint64_t kSourceSeed = 1;
constexpr uint64_t kReaderSeed = 2;
// Far more than fits in flight, and few enough that a frozen child's socket holds their announcements.
constexpr int kBacklog = 100;

Ranges WholePool() { return {{0, 0, kPoolBytes}}; }

// Pieces of a size that is no multiple of anything, each sent to a random place. Some places stay untouched.
Ranges ShuffledRanges(uint64_t piece_bytes) {
  std::vector<uint64_t> places(std::min<uint64_t>(kPoolBytes / piece_bytes, 1000));
  std::iota(places.begin(), places.end(), 0);
  std::mt19937 random(piece_bytes);
  std::ranges::shuffle(places, random);
  Ranges ranges;
  for (uint64_t i = 0; i + 1 < places.size(); ++i) {
    ranges.push_back({i * piece_bytes, places[i] * piece_bytes, piece_bytes});
  }
  std::ranges::shuffle(ranges, random);
  return ranges;
}

Bytes Copied(const Bytes& source, Bytes destination, const Ranges& ranges) {
  for (const ByteRange& range : ranges) {
    std::memcpy(&destination[range.destination_offset], &source[range.source_offset], range.bytes);
  }
  return destination;
}

class TransportTest : public testing::TestWithParam<std::string> {
 protected:
  static const TransportSetup& setup() { return SetupNamed(GetParam()); }

  void SetUp() override {
    if (setup().on_gpu && !HasGpu()) GTEST_SKIP() << "no GPU";
    for (const auto& [name, value] : setup().environment) setenv(name.c_str(), value.c_str(), 1);
    reader_ = std::make_unique<LocalNode>(setup(), kReaderSeed);
    source_ = std::make_unique<RemoteNode>(setup(), kSourceSeed);
  }

  void TearDown() override {
    for (const auto& [name, value] : setup().environment) unsetenv(name.c_str());
  }

  // Both sides connect, as workers do.
  PeerId Connect(const RemoteNode& source) {
    const PeerId peer{++ids_};
    reader_->transport->Connect(peer, source.address());
    source.Connect(peer, reader_->transport->Address());
    return peer;
  }

  void Disconnect(const RemoteNode& source, PeerId peer) {
    reader_->transport->Disconnect(peer);
    source.Disconnect(peer);
  }

  PullId StartPull(const RemoteNode& source, PeerId peer, const Ranges& ranges) {
    const PullId pull{++ids_};
    reader_->transport->Pull(peer, pull, ranges);
    source.Serve(peer, pull, ranges);
    return pull;
  }

  std::vector<PullId> StartBacklog(PeerId peer, const Ranges& ranges = WholePool()) {
    std::vector<PullId> pulls(kBacklog);
    for (PullId& pull : pulls) pull = StartPull(*source_, peer, ranges);
    return pulls;
  }

  absl::StatusOr<std::string> Await(PullId pull) { return reader_->recorder.AwaitPulled(pull); }

  absl::StatusOr<std::string> Pull(PeerId peer, const Ranges& ranges) {
    return Await(StartPull(*source_, peer, ranges));
  }

  testing::AssertionResult PoolIs(const Bytes& expected) const {
    const Bytes actual = reader_->pool.Read();
    if (std::memcmp(actual.data(), expected.data(), kPoolBytes) == 0) return testing::AssertionSuccess();
    return testing::AssertionFailure()
           << "the pool differs from byte " << std::ranges::mismatch(actual, expected).in1 - actual.begin();
  }

  void ExpectWorkingPeer(const RemoteNode& source, PeerId peer, uint64_t seed) {
    reader_->pool.Write(RandomBytes(kReaderSeed));
    ASSERT_OK_AND_ASSIGN(const std::string path, Await(StartPull(source, peer, WholePool())));
    EXPECT_EQ(path, setup().path == "cma" && !MayReadMemoryOf(source.pid()) ? "tcp" : setup().path);
    EXPECT_TRUE(PoolIs(RandomBytes(seed)));
  }

  uint64_t ids_ = 0;
  std::unique_ptr<LocalNode> reader_;
  std::unique_ptr<RemoteNode> source_;
};

TEST_P(TransportTest, ReadsTheWholePoolAndNamesThePath) {
  ExpectWorkingPeer(*source_, Connect(*source_), kSourceSeed);
  source_->AwaitServed(PullId{ids_});
}

TEST_P(TransportTest, PullsAfterBeingToldToExpectItAndListensOnlyOnLoopback) {
  const PeerId peer = Connect(*source_);
  reader_->transport->ExpectPulls(PeerId{999});
  for (int i = 0; i < 2; ++i) reader_->transport->ExpectPulls(peer);
  ExpectWorkingPeer(*source_, peer, kSourceSeed);
  const std::vector<sockaddr_in> addresses = ListeningAddresses();
  EXPECT_FALSE(addresses.empty());
  for (const sockaddr_in& address : addresses) {
    EXPECT_EQ(address.sin_family, AF_INET);
    EXPECT_EQ(ntohl(address.sin_addr.s_addr), INADDR_LOOPBACK);
  }
}

TEST_P(TransportTest, WritesShuffledRangesAndNothingElse) {
  const PeerId peer = Connect(*source_);
  const Bytes source = RandomBytes(kSourceSeed);
  const Bytes before = RandomBytes(kReaderSeed);
  for (const uint64_t piece_bytes : {1, 61, 32'771, 524'289, 2'500'001}) {
    reader_->pool.Write(before);
    const Ranges ranges = ShuffledRanges(piece_bytes);
    ASSERT_OK(Pull(peer, ranges));
    EXPECT_TRUE(PoolIs(Copied(source, before, ranges))) << piece_bytes;
  }
}

TEST_P(TransportTest, KeepsConcurrentPullsFromTwoPeersApart) {
  const RemoteNode other(setup(), /*seed=*/3);
  const PeerId first = Connect(*source_);
  const PeerId second = Connect(other);
  const Ranges ranges = ShuffledRanges(100'003);
  Ranges from_first;
  Ranges from_second;
  std::vector<PullId> pulls;
  for (size_t i = 0; i < ranges.size(); ++i) {
    (i % 2 == 0 ? from_first : from_second).push_back(ranges[i]);
    pulls.push_back(i % 2 == 0 ? StartPull(*source_, first, {ranges[i]})
                               : StartPull(other, second, {ranges[i]}));
  }
  for (const PullId pull : pulls) ASSERT_OK(Await(pull));
  const Bytes after_first = Copied(RandomBytes(kSourceSeed), RandomBytes(kReaderSeed), from_first);
  EXPECT_TRUE(PoolIs(Copied(RandomBytes(3), after_first, from_second)));
}

TEST_P(TransportTest, EndsAPullOfNothing) {
  const PeerId peer = Connect(*source_);
  EXPECT_OK(Pull(peer, {}));
  EXPECT_OK(Pull(peer, {{kPoolBytes, kPoolBytes, 0}}));
}

TEST_P(TransportTest, RefusesRangesOutsideEitherPoolAndGoesOn) {
  const PeerId peer = Connect(*source_);
  constexpr uint64_t kHuge = std::numeric_limits<uint64_t>::max();
  EXPECT_THAT(Pull(peer, {{0, 0, 64}, {kPoolBytes - 7, 64, 8}}), FailsWith("source pool"));
  EXPECT_THAT(Pull(peer, {{0, 0, 64}, {64, kPoolBytes - 7, 8}}), FailsWith("destination pool"));
  EXPECT_THAT(Pull(peer, {{kHuge, 0, 2}}), FailsWith("source pool"));
  EXPECT_THAT(Pull(peer, {{2, 2, kHuge}}), FailsWith("source pool"));
  EXPECT_TRUE(PoolIs(RandomBytes(kReaderSeed)));
  ExpectWorkingPeer(*source_, peer, kSourceSeed);
}

TEST_P(TransportTest, FailsPullsFromABadAddress) {
  const std::string good = source_->address();
  std::string flipped = good;
  flipped[good.size() / 2] ^= 1;
  for (const std::string& address : {std::string(), std::string("127.0.0.1:9000"), good.substr(0, 20),
                                     good.substr(0, good.size() - 1), good + "x", flipped}) {
    const PeerId peer{++ids_};
    reader_->transport->Connect(peer, address);
    EXPECT_THAT(Pull(peer, WholePool()), FailsWith("address"));
    reader_->transport->Disconnect(peer);
  }
}

TEST_P(TransportTest, FailsPullsFromAPeerThatIsNotConnected) {
  reader_->transport->Disconnect(PeerId{999});
  EXPECT_THAT(Pull(PeerId{999}, WholePool()), FailsWith("not connected"));
  const PeerId peer = Connect(*source_);
  Disconnect(*source_, peer);
  EXPECT_THAT(Pull(peer, WholePool()), FailsWith("not connected"));
}

TEST_P(TransportTest, FailsPullsFromAPeerThatDiedBeforeConnecting) {
  source_->Kill();
  EXPECT_THAT(Pull(Connect(*source_), WholePool()), FailsWith("peer"));
}

TEST_P(TransportTest, SurvivesASourceKilledMidPull) {
  const PeerId peer = Connect(*source_);
  const std::vector<PullId> pulls = StartBacklog(peer);
  ASSERT_OK(Await(pulls.front()));
  source_->Kill();
  for (const PullId pull : pulls) Await(pull).IgnoreError();
  // A mapping of GPU memory outlives its owner, so a few more pulls may succeed.
  EXPECT_TRUE(Eventually([&] { return !Pull(peer, WholePool()).ok(); }));
  Disconnect(*source_, peer);

  const RemoteNode replacement(setup(), /*seed=*/3);
  ExpectWorkingPeer(replacement, Connect(replacement), 3);
}

TEST_P(TransportTest, DisconnectEndsPullsFromAFrozenSourceForGood) {
  const PeerId peer = Connect(*source_);
  ASSERT_OK(Pull(peer, WholePool()));
  source_->Freeze();
  const std::vector<PullId> pulls = StartBacklog(peer);
  // The frozen peer holds up no other, and meanwhile its reads get under way.
  const RemoteNode other(setup(), /*seed=*/3);
  ASSERT_OK(Await(StartPull(other, Connect(other), {{0, 0, 1}})));
  reader_->transport->Disconnect(peer);
  for (const PullId pull : pulls) Await(pull).IgnoreError();

  // The source wakes with requests to answer, and nothing of that may reach the pool.
  const Bytes reused = RandomBytes(4);
  reader_->pool.Write(reused);
  source_->Thaw();
  source_->Disconnect(peer);
  const Ranges last_byte = {{0, kPoolBytes - 1, 1}};
  ASSERT_OK(Pull(Connect(*source_), last_byte));
  EXPECT_TRUE(PoolIs(Copied(RandomBytes(kSourceSeed), reused, last_byte)));
}

TEST_P(TransportTest, DisconnectEndsPullsFromASourceThatNeverAnswered) {
  source_->Freeze();
  const PeerId peer = Connect(*source_);
  const PullId pull = StartPull(*source_, peer, WholePool());
  reader_->transport->Disconnect(peer);
  EXPECT_THAT(Await(pull), FailsWith("disconnected"));
}

TEST_P(TransportTest, DisconnectMidPullLeavesAnotherConnectionToThatSourceWorking) {
  constexpr uint64_t kHalf = kPoolBytes / 2;
  const PeerId kept = Connect(*source_);
  for (int round = 0; round < 5; ++round) {
    const PeerId dropped = Connect(*source_);
    const std::vector<PullId> pulls = StartBacklog(dropped, {{0, 0, kHalf}});
    ASSERT_OK(Await(pulls.front()));
    const PullId beside = StartPull(*source_, kept, {{kHalf, kHalf, kHalf}});
    Disconnect(*source_, dropped);
    for (const PullId pull : pulls) Await(pull).IgnoreError();
    ASSERT_OK(Await(beside));
  }
  ExpectWorkingPeer(*source_, kept, kSourceSeed);
}

TEST_P(TransportTest, ASourceSurvivesReadersKilledMidPull) {
  // The roles are swapped: this process is the source.
  Transport& source = *reader_->transport;
  for (int round = 0; round < 3; ++round) {
    RemoteNode reader(setup(), /*seed=*/3);
    const PeerId peer = Connect(reader);
    const PullId first{ids_ + 1};
    for (int i = 0; i < kBacklog; ++i) {
      const PullId pull{++ids_};
      reader.Pull(peer, pull, WholePool());
      source.Serve(peer, pull, WholePool());
    }
    ASSERT_TRUE(reader.AwaitPulled(first));
    reader.Kill();
    source.Disconnect(peer);
    reader_->recorder.AwaitServed(PullId{ids_});
  }
  EXPECT_TRUE(PoolIs(RandomBytes(kReaderSeed)));
}

TEST_P(TransportTest, DestructionEndsEveryPull) {
  const PeerId peer = Connect(*source_);
  ASSERT_OK(Pull(peer, WholePool()));
  source_->Freeze();
  StartBacklog(peer);
  reader_->transport.reset();
  EXPECT_EQ(reader_->recorder.pulls_ended(), 1 + kBacklog);
}

TEST_P(TransportTest, ReconnectingLeavesNoDescriptorOnEitherSide) {
  const auto cycle = [this] {
    const PeerId peer = Connect(*source_);
    EXPECT_OK(Pull(peer, {{0, 0, 4096}}));
    Disconnect(*source_, peer);
  };
  cycle();
  const int own = OpenDescriptors(getpid());
  const int sources = OpenDescriptors(source_->pid());
  for (int round = 0; round < (setup().on_gpu ? 10 : 30); ++round) cycle();
  EXPECT_TRUE(Eventually([&] { return OpenDescriptors(getpid()) <= own; }));
  EXPECT_TRUE(Eventually([&] { return OpenDescriptors(source_->pid()) <= sources; }));
}

std::vector<std::string> SetupNames() {
  std::vector<std::string> names;
  for (const TransportSetup& setup : AllSetups()) names.push_back(setup.name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(All, TransportTest, testing::ValuesIn(SetupNames()),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace baton
