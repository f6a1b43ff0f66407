#include "services/bench_transfer/measure.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "kv_transfer/gpu_context.h"
#include "kv_transfer/mapped_pool.h"
#include "kv_transfer/transports.h"
#include "services/bench_transfer/pool.h"
#include "services/bench_transfer/source.h"

namespace baton::bench {
namespace {

using Clock = std::chrono::steady_clock;
// Moves the prompt that many times, and returns when the last one had arrived.
using Move = absl::FunctionRef<absl::StatusOr<Clock::time_point>(int prompts)>;

constexpr std::chrono::seconds kPullTimeout(120);

class Arrivals final : public Transport::Listener {
 public:
  absl::StatusOr<Clock::time_point> Await(uint64_t pulls) {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, kPullTimeout, [&] { return ended_ >= pulls; })) {
      return absl::DeadlineExceededError(absl::StrCat("a pull took over ", kPullTimeout.count(), " s"));
    }
    ABSL_RETURN_IF_ERROR(error_);
    return last_;
  }

  // Once every pull has been awaited.
  const std::string& path() const { return path_; }

 private:
  void OnPulled(PeerId /*peer*/, PullId /*pull*/, absl::StatusOr<std::string> path) override {
    const std::scoped_lock lock(mutex_);
    last_ = Clock::now();
    ++ended_;
    error_.Update(path.status());
    if (path.ok()) path_ = *std::move(path);
    changed_.notify_one();
  }

  void OnServed(PeerId /*peer*/, PullId /*pull*/) override {}

  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t ended_ = 0;
  Clock::time_point last_;
  absl::Status error_;
  std::string path_;
};

// Of as many rounds as start within `seconds`, and at least one.
absl::StatusOr<double> MedianSeconds(Move move, int prompts, double seconds) {
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  std::vector<double> rounds;
  do {
    const Clock::time_point start = Clock::now();
    ABSL_ASSIGN_OR_RETURN(const Clock::time_point end, move(prompts));
    rounds.push_back(std::chrono::duration<double>(end - start).count());
  } while (Clock::now() < deadline);
  std::ranges::sort(rounds);
  return rounds[rounds.size() / 2];
}

absl::StatusOr<Figures> Time(Move move, Pool& destination, std::span<const ByteRange> ranges,
                             const Workload& workload) {
  Figures figures;
  ABSL_RETURN_IF_ERROR(destination.Clear());  // This also faults host pages in.
  ABSL_ASSIGN_OR_RETURN(figures.first_seconds, MedianSeconds(move, 1, 0));
  ABSL_ASSIGN_OR_RETURN(figures.alone_seconds, MedianSeconds(move, 1, workload.seconds));
  ABSL_RETURN_IF_ERROR(destination.Clear());
  ABSL_ASSIGN_OR_RETURN(const double queued_seconds, MedianSeconds(move, kQueuedPrompts, workload.seconds));
  figures.bytes_per_second = static_cast<double>(workload.bytes()) * kQueuedPrompts / queued_seconds;
  ABSL_RETURN_IF_ERROR(destination.Verify(ranges));
  return figures;
}

absl::StatusOr<Figures> MeasureCopy(const Row& row, const Workload& workload, Pool& destination) {
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Pool> source, Pool::Allocate(workload, row.on_gpu));
  ABSL_RETURN_IF_ERROR(source->Fill());
  const auto copy = [&](int prompts) -> absl::StatusOr<Clock::time_point> {
    ABSL_RETURN_IF_ERROR(destination.CopyFrom(*source, prompts));
    return Clock::now();
  };
  const ByteRange everything{.bytes = workload.bytes()};
  return Time(copy, destination, {&everything, 1}, workload);
}

absl::StatusOr<Figures> MeasurePulls(const Row& row, const Workload& workload, Pool& destination) {
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Source> source, Source::Start(row, workload));
  Arrivals arrivals;
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Transport> transport,
                        CreateRowTransport(row, destination, &arrivals));
  ABSL_ASSIGN_OR_RETURN(std::string address, source->Connect(transport->Address()));
  transport->Connect(kPeer, std::move(address));

  const std::vector<ByteRange> ranges = ShuffledBlocks(workload);
  uint64_t pulls = 0;
  const auto pull = [&](int prompts) {
    for (int i = 0; i < prompts; ++i) {
      transport->Pull(kPeer, PullId{++pulls}, ranges);
      source->Announce(PullId{pulls});
    }
    return arrivals.Await(pulls);
  };
  ABSL_ASSIGN_OR_RETURN(Figures figures, Time(pull, destination, ranges, workload));
  figures.path = arrivals.path();
  return figures;
}

}  // namespace

absl::Status CheckAvailable(const Row& row, const Workload& workload) {
  if (!row.on_gpu) return absl::OkStatus();
  // Kept, so that the GPU is opened once and not for every row.
  static const auto* const gpu = new auto(GpuContext::MakeCurrent(workload.gpu_index));
  ABSL_RETURN_IF_ERROR(WithContext(gpu->status(), absl::StrCat("there is no GPU ", workload.gpu_index)));
  if (row.gather && !HasGatherKernel()) {
    return absl::FailedPreconditionError("this build has no kernels; build with `./dev build --cuda`");
  }
  return row.transport.empty() ? absl::OkStatus() : CheckTransport(row.transport, row.on_gpu);
}

absl::StatusOr<Figures> Measure(const Row& row, const Workload& workload) {
  constexpr const char* kVariable = "UCX_TLS";
  const char* const given = std::getenv(kVariable);
  const absl::Cleanup restore = [before = given ? std::optional<std::string>(given) : std::nullopt] {
    before ? setenv(kVariable, before->c_str(), /*overwrite=*/1) : unsetenv(kVariable);
  };
  if (row.ucx_tls != nullptr) setenv(kVariable, row.ucx_tls, /*overwrite=*/1);

  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Pool> destination, Pool::Allocate(workload, row.on_gpu));
  return row.transport.empty() ? MeasureCopy(row, workload, *destination)
                               : MeasurePulls(row, workload, *destination);
}

}  // namespace baton::bench
