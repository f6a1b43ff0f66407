// The tests, the child process that they start, or with --measure a table of speeds.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "tests/unit/kv_transfer/node.h"

namespace baton {
namespace {

void Measure(const TransportSetup& setup, uint64_t range_bytes) {
  constexpr uint64_t kPulls = 200;
  constexpr PeerId kPeer{1};
  LocalNode reader(setup, /*seed=*/1);
  const RemoteNode source(setup, /*seed=*/2);
  reader.transport->Connect(kPeer, source.address());
  source.Connect(kPeer, reader.transport->Address());

  // In reverse order, so that none are merged.
  std::vector<ByteRange> ranges(kPoolBytes / range_bytes);
  for (uint64_t i = 0; i < ranges.size(); ++i) {
    ranges[i] = {i * range_bytes, (ranges.size() - 1 - i) * range_bytes, range_bytes};
  }
  const auto pull = [&](uint64_t first, uint64_t last) {
    for (uint64_t id = first; id <= last; ++id) {
      reader.transport->Pull(kPeer, PullId{id}, ranges);
      source.Serve(kPeer, PullId{id}, ranges);
    }
    const absl::StatusOr<std::string> path = reader.recorder.AwaitPulled(PullId{last});
    CHECK_OK(path.status());
    return *path;
  };

  pull(0, 0);
  const auto start = std::chrono::steady_clock::now();
  const std::string path = pull(1, kPulls);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  absl::PrintF("%-12s %-10s %5d KiB ranges %8.2f GB/s\n", setup.name, path, range_bytes >> 10,
               static_cast<double>(kPulls * ranges.size() * range_bytes) / elapsed.count() / 1e9);
}

int MeasureAll() {
  for (const TransportSetup& setup : AllSetups()) {
    if (setup.on_gpu && !HasGpu()) continue;
    for (const auto& [name, value] : setup.environment) setenv(name.c_str(), value.c_str(), 1);
    for (const uint64_t kibibytes : {32, 2048, 8192}) Measure(setup, kibibytes << 10);
    for (const auto& [name, value] : setup.environment) unsetenv(name.c_str());
  }
  return 0;
}

}  // namespace
}  // namespace baton

int main(int argc, char** argv) {
  if (argc == 4 && argv[1] == baton::kChildFlag) return baton::RunRemoteNode({argv + 2, 2});
  if (argc == 2 && argv[1] == std::string_view("--measure")) return baton::MeasureAll();
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}
