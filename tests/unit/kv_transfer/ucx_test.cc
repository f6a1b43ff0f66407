// What only the UCX transport promises, and the helpers that it is made of.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <string>
#include <thread>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "kv_transfer/ranges.h"
#include "kv_transfer/ucx_transport.h"
#include "kv_transfer/ucx_wire.h"
#include "kv_transfer/ucx_worker.h"
#include "tests/support/status_testing.h"
#include "tests/unit/kv_transfer/node.h"
#include "tests/unit/kv_transfer/process_probes.h"

namespace baton {
namespace {

using Ranges = std::vector<ByteRange>;

const TransportSetup& Host() { return SetupNamed("UcxHost"); }

absl::StatusOr<std::string> PullAll(LocalNode& reader, const std::string& address) {
  reader.transport->Connect(PeerId{1}, address);
  reader.transport->Pull(PeerId{1}, PullId{1}, {{0, 0, kPoolBytes}});
  return reader.recorder.AwaitPulled(PullId{1});
}

TEST(MergeNeighbours, JoinsOnlyRangesThatTouchOnBothSides) {
  EXPECT_EQ(MergeNeighbours({{20, 120, 10}, {0, 100, 10}, {15, 0, 0}, {10, 110, 10}}),
            Ranges({{0, 100, 30}}));
  for (const Ranges& apart : {Ranges{{0, 0, 10}, {10, 11, 10}}, Ranges{{0, 0, 10}, {11, 10, 10}},
                              Ranges{{0, 10, 10}, {10, 0, 10}}}) {
    EXPECT_EQ(MergeNeighbours(apart), apart);
  }
}

TEST(PathInDescription, NamesTheTransportWithoutItsDriverOrDevice) {
  using ucx::PathInDescription;
  EXPECT_EQ(PathInDescription("{} get into cuda/GPU0 length 64 zero-copy cuda_ipc/cuda 9.1 MB/s"),
            "cuda_ipc");
  EXPECT_EQ(PathInDescription("get into host length 64 zero-copy 50% on rc_mlx5/mlx5_0:1/path0 and"), "rc");
  EXPECT_EQ(PathInDescription("get into cuda/GPU0 length 64 stub protocol 0.0 MB/s"), "unknown");
}

TEST(UcxTransport, FallsBackToTcpWhereCmaIsForbidden) {
  const RemoteNode source(Host(), 1);
  source.ForbidTracing();
  // Root may trace anything. Capabilities belong to a thread, and the transport's inherits these.
  std::jthread([&source] {
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    std::array<__user_cap_data_struct, 2> none{};
    ASSERT_EQ(syscall(SYS_capset, &header, none.data()), 0);
    if (MayReadMemoryOf(source.pid())) GTEST_SKIP() << "this kernel does not restrict CMA";
    LocalNode reader(Host(), 2);
    ASSERT_OK_AND_ASSIGN(const std::string path, PullAll(reader, source.address()));
    EXPECT_EQ(path, "tcp");
    EXPECT_TRUE(reader.pool.Read() == RandomBytes(1));
  }).join();
}

TEST(UcxTransport, RefusesTheAddressOfAnEarlierPoolBehindTheSamePort) {
  const RemoteNode source(Host(), 1);
  LocalNode reader(Host(), 2);
  ASSERT_OK_AND_ASSIGN(ucx::PoolAddress address, ucx::DecodeAddress(source.address()));
  ++address.token;
  EXPECT_THAT(PullAll(reader, ucx::EncodeAddress(address)), FailsWith("earlier process"));
  EXPECT_TRUE(reader.pool.Read() == RandomBytes(2));
}

TEST(UcxTransport, SleepsWhenIdle) {
  const RemoteNode source(Host(), 1);
  LocalNode reader(Host(), 2);
  ASSERT_OK(PullAll(reader, source.address()));
  for (const pid_t pid : {getpid(), source.pid()}) {
    clockid_t clock{};
    ASSERT_EQ(clock_getcpuclockid(pid, &clock), 0);
    const auto cpu_nanoseconds = [clock] {
      timespec time{};
      clock_gettime(clock, &time);
      return time.tv_sec * 1'000'000'000 + time.tv_nsec;
    };
    // A thread that polls would use the whole pause, and this one's own sleep uses a few microseconds.
    EXPECT_TRUE(Eventually([&] {
      const int64_t before = cpu_nanoseconds();
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      return cpu_nanoseconds() - before < 300'000;
    }));
  }
}

TEST(UcxTransport, LeavesALazyPoolUntouched) {
  constexpr size_t kBytes = size_t{4} << 30;
  void* memory =
      mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  const absl::Cleanup unmap = [memory] { munmap(memory, kBytes); };
  Recorder recorder;
  const auto transport =
      CreateUcxTransport({{static_cast<std::byte*>(memory), kBytes}}, {.host = "localhost"}, &recorder);
  ASSERT_OK(transport);
  std::vector<unsigned char> resident(kBytes / getpagesize());
  ASSERT_EQ(mincore(memory, kBytes, resident.data()), 0);
  EXPECT_EQ(std::ranges::count_if(resident, [](unsigned char page) { return (page & 1) != 0; }), 0);
}

TEST(UcxTransport, OpensItsEndpointWhenPullsAreExpected) {
  const RemoteNode source(Host(), 1);
  LocalNode reader(Host(), 2);
  const int before = OpenDescriptors(source.pid());
  reader.transport->Connect(PeerId{1}, source.address());
  reader.transport->ExpectPulls(PeerId{1});
  EXPECT_TRUE(Eventually([&] { return OpenDescriptors(source.pid()) > before; }));
}

TEST(UcxTransport, MovesNothingOverTcpIfEitherSideRequiresAFastPath) {
  TransportSetup strict = Host();
  strict.options.require_fast_path = true;
  LocalNode fast(strict, 1);
  const LocalNode fast_source(strict, 3);
  setenv("UCX_TLS", "tcp", 1);
  LocalNode slow(Host(), 2);
  EXPECT_THAT(CreateUcxTransport(slow.pool.memory(), strict.options, &slow.recorder), FailsWith("only tcp"));
  unsetenv("UCX_TLS");
  EXPECT_THAT(PullAll(fast, slow.transport->Address()), FailsWith("which --kv-require-fast-path refuses"));
  EXPECT_THAT(PullAll(slow, fast_source.transport->Address()), FailsWith("which the peer refuses"));
  EXPECT_TRUE(fast.pool.Read() == RandomBytes(1) && slow.pool.Read() == RandomBytes(2));
}

TEST(UcxTransport, HandlesNoSignal) {
  const LocalNode node(Host(), 1);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM, SIGALRM, SIGSEGV, SIGBUS, SIGILL, SIGFPE}) {
    struct sigaction action{};
    ASSERT_EQ(sigaction(signal, nullptr, &action), 0);
    EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) << signal;
  }
}

TEST(UcxTransport, NamesWhatKeepsItFromStarting) {
  Recorder recorder;
  EXPECT_THAT(CreateUcxTransport({}, {}, &recorder), FailsWith("pool"));
  std::array<std::byte, 64> pool{};
  EXPECT_THAT(CreateUcxTransport({pool, /*on_gpu=*/true, /*gpu_index=*/999}, {}, &recorder),
              FailsWith("CUDA"));
  setenv("UCX_TLS", "pigeon", 1);
  EXPECT_THAT(CreateUcxTransport({pool}, {}, &recorder), FailsWith("UCX_TLS"));
  unsetenv("UCX_TLS");
}

}  // namespace
}  // namespace baton

// AddressSanitizer's own handlers would fail HandlesNoSignal.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __asan_default_options() { return "handle_segv=0:handle_sigbus=0:handle_sigfpe=0"; }
