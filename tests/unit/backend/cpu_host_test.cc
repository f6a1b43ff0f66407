// What the CPU back end runs on: its threads, its memory and the host's limits.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/backend/cpu/arena.h"
#include "engine/backend/cpu/host_resources.h"
#include "engine/backend/cpu/thread_pool.h"
#include "tests/support/status_testing.h"

namespace baton::cpu {
namespace {

TEST(ThreadPoolTest, RunsEveryItemOnceBeforeItReturns) {
  for (const int threads : {1, 2, 9}) {
    ASSERT_OK_AND_ASSIGN(const auto pool, ThreadPool::Create(threads));
    for (int loop = 0; loop < 2000; ++loop) {
      const int items = loop * 7 % 40;
      std::vector<int> runs(items);
      pool->ForEach(items, [&](int item, int /*thread*/) { ++runs[item]; });
      pool->ForRanges(items, [&](int begin, int end) {
        for (int item = begin; item < end; ++item) runs[item] *= 3;
      });
      ASSERT_EQ(runs, std::vector(items, 3)) << threads << " threads";
    }
  }
}

// No item can end until all have begun, so this hangs unless every thread wakes.
TEST(ThreadPoolTest, WakesSleepingThreadsAndNumbersThem) {
  constexpr int kThreads = 4;
  ASSERT_OK_AND_ASSIGN(const auto pool, ThreadPool::Create(kThreads));
  for (int loop = 0; loop < 20; ++loop) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    std::latch all_begun(kThreads);
    std::vector<int> threads(kThreads);
    pool->ForEach(kThreads, [&](int item, int thread) {
      threads[item] = thread;
      all_begun.arrive_and_wait();
    });
    EXPECT_THAT(threads, testing::UnorderedElementsAre(0, 1, 2, 3));
  }
}

TEST(ThreadPoolTest, AStalledThreadHoldsUpOnlyItsOwnItem) {
  constexpr int kItems = 100;
  ASSERT_OK_AND_ASSIGN(const auto pool, ThreadPool::Create(2));
  std::latch others_done(kItems - 1);
  pool->ForEach(kItems,
                [&](int item, int /*thread*/) { item == 0 ? others_done.wait() : others_done.count_down(); });
}

TEST(ThreadPoolTest, NeedsAThread) { EXPECT_THAT(ThreadPool::Create(0), FailsWith("--threads is 0")); }

TEST(ArenaTest, UntouchedMemoryIsNotResidentButIsSpent) {
  Arena arena;
  const uint64_t bytes = arena.Use().available_bytes / 10 * 6;
  ASSERT_OK_AND_ASSIGN(char* memory, arena.Allocate<char>(bytes, "the first"));
  std::vector<unsigned char> is_resident(1000);
  ASSERT_EQ(mincore(memory, is_resident.size() * sysconf(_SC_PAGESIZE), is_resident.data()), 0);
  EXPECT_EQ(std::ranges::count(is_resident, 1), 0);
  EXPECT_THAT(arena.Allocate<char>(bytes, "the second"), FailsWith("not enough memory for the second"));
}

TEST(ArenaTest, FreeingSparesNeighboursAndLaterAllocationsAreZeroed) {
  for (const size_t bytes : {size_t{64}, size_t{100'032}, size_t{9} << 20}) {
    Arena arena;
    const auto allocate = [&] {
      char* memory = arena.Allocate<char>(bytes, "a test").value();
      EXPECT_EQ(std::count(memory, memory + bytes, 0), bytes);
      return std::fill_n(memory, bytes, 1) - bytes;
    };
    const char* const allocations[] = {allocate(), allocate(), allocate(), allocate()};
    arena.Free(allocations[1], bytes);
    arena.Free(allocations[3], bytes);
    EXPECT_EQ(arena.Use().own_bytes, 2 * bytes);
    allocate();
    for (const char* kept : {allocations[0], allocations[2]})
      EXPECT_EQ(std::count(kept, kept + bytes, 1), bytes);
  }
}

class HostResourcesTest : public testing::Test {
 protected:
  static constexpr uint64_t kGiB = uint64_t{1} << 30;

  void SetUp() override {
    Write("proc/meminfo", "MemTotal:       67108864 kB\nMemFree:  1024 kB\nMemAvailable:   33554432 kB\n");
  }
  void TearDown() override { std::filesystem::remove_all(root_); }

  template <typename... Pieces>
  void Write(const std::string& path, const Pieces&... text) {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << absl::StrCat(text...) << '\n';
  }

  void ExpectMemory(uint64_t total_gib, uint64_t available_gib) {
    const HostMemory memory = ReadHostMemory(root_);
    EXPECT_EQ(memory.total_bytes, total_gib * kGiB);
    EXPECT_EQ(memory.available_bytes, available_gib * kGiB);
  }

  const std::filesystem::path root_ = absl::StrCat(testing::TempDir(), "host_resources_", getpid());
  const int affinity_cores_ = UsableCores(root_);
};

TEST_F(HostResourcesTest, WithoutCgroups) {
  ExpectMemory(64, 32);
  EXPECT_GE(affinity_cores_, 1);
}

TEST_F(HostResourcesTest, Version2TakesTheTightestAncestor) {
  Write("proc/self/cgroup", "0::/pod/container");
  Write("sys/fs/cgroup/pod/container/memory.max", "max");
  Write("sys/fs/cgroup/pod/container/cpu.max", "max 100000");
  ExpectMemory(64, 32);
  EXPECT_EQ(UsableCores(root_), affinity_cores_);

  Write("sys/fs/cgroup/pod/memory.max", 8 * kGiB);
  Write("sys/fs/cgroup/pod/memory.current", 7 * kGiB);
  Write("sys/fs/cgroup/pod/memory.stat", "anon 1\ninactive_file ", 2 * kGiB, "\nactive_file ", kGiB);
  Write("sys/fs/cgroup/pod/cpu.max", "150000 100000");
  ExpectMemory(8, 4);
  EXPECT_EQ(UsableCores(root_), 1);
}

TEST_F(HostResourcesTest, Version1InAContainerThatSeesOnlyItsOwnCgroup) {
  Write("proc/self/cgroup", "5:cpuset:/\n4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712");
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  ExpectMemory(64, 32);
  EXPECT_EQ(UsableCores(root_), affinity_cores_);

  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", 4 * kGiB);
  Write("sys/fs/cgroup/memory/memory.usage_in_bytes", 2 * kGiB);
  Write("sys/fs/cgroup/memory/memory.stat", "inactive_file 5\ntotal_inactive_file ", kGiB);
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "25000");
  ExpectMemory(4, 3);
  EXPECT_EQ(UsableCores(root_), 1);
}

}  // namespace
}  // namespace baton::cpu
