#include "kv_transfer/nccl_communicator.h"

#include <chrono>
#include <deque>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "kv_transfer/patience.h"
#include "kv_transfer/ranges.h"

namespace baton::nccl {
namespace {

// The multiprocessors that a transfer may take from the steps.
constexpr int kMaxThreadBlocks = 8;
// A group is small enough to end well within a peer's timeout on any network, and to fit the queue of NCCL's
// proxy thread: a launch that waits for room there cannot be aborted.
constexpr uint64_t kMaxGroupBytes = uint64_t{128} << 20;
constexpr size_t kMaxGroupRanges = 64;
constexpr double kJoinSeconds = 30;

constexpr std::chrono::microseconds kCallPoll{50};
constexpr std::chrono::milliseconds kKernelPoll{2};

std::vector<ByteRange> TakeGroup(std::deque<ByteRange>& ranges) {
  std::vector<ByteRange> group;
  for (uint64_t room = kMaxGroupBytes; room > 0 && !ranges.empty() && group.size() < kMaxGroupRanges;) {
    room -= group.emplace_back(TakeFront(ranges, room)).bytes;
  }
  return group;
}

// `watch`, with a limit.
auto Within(double seconds, std::string_view awaited, Communicator::Watch watch) {
  return [watch, patience = Patience(seconds, awaited)]() mutable -> absl::Status {
    ABSL_RETURN_IF_ERROR(watch());
    return patience.Check();
  };
}

}  // namespace

uint64_t KernelLedger::Add() {
  const std::scoped_lock lock(mutex_);
  running_.insert(++added_);
  return added_;
}

void KernelLedger::Remove(uint64_t kernel) {
  const std::scoped_lock lock(mutex_);
  running_.erase(kernel);
  removed_.notify_all();
}

void KernelLedger::AwaitEarlier() {
  std::unique_lock lock(mutex_);
  removed_.wait(lock, [this, last = added_] { return running_.empty() || *running_.begin() > last; });
}

Communicator::~Communicator() {
  // With no kernel of its own to end, the abort can wait for a moment at which it blocks nobody. It is an
  // abort even now, because ncclCommDestroy may wait for the peer.
  if (handle_ != nullptr) {
    device_.kernels.AwaitEarlier();
    StartAbort();
  }
  if (aborted_.valid()) aborted_.wait();
}

absl::Status Communicator::Rehearse(Device& device) {
  Communicator alone(device, Role::kSource);
  const auto unwatched = [] { return absl::OkStatus(); };
  auto watch = Within(4 * kJoinSeconds, "NCCL to load", unwatched);
  ABSL_ASSIGN_OR_RETURN(const UniqueId id, alone.NewId());
  ABSL_RETURN_IF_ERROR(alone.Initialise(id, /*ranks=*/1, watch));
  const auto to_itself = [&]() -> absl::Status {
    // No byte moves, but NCCL launches its kernel only if the addresses differ.
    std::byte* const pool = device.pool.bytes.data();
    void* const stream = alone.stream_->handle();
    ABSL_RETURN_IF_ERROR(
        alone.ToStatus(device.library.send(pool, 0, kByteType, 0, alone.handle_, stream), "send"));
    return alone.ToStatus(device.library.receive(pool + 1, 0, kByteType, 0, alone.handle_, stream),
                          "receive");
  };
  return alone.Run(to_itself, watch);
}

absl::StatusOr<UniqueId> Communicator::NewId() const {
  UniqueId id{};
  ABSL_RETURN_IF_ERROR(ToStatus(device_.library.get_unique_id(&id), "listen for the peer"));
  return id;
}

absl::Status Communicator::Join(const UniqueId& id, Watch watch) {
  auto limited = Within(kJoinSeconds, "the peer to join a communicator", watch);
  ABSL_RETURN_IF_ERROR(Initialise(id, /*ranks=*/2, limited));
  return Run([this] { return Post({}); }, limited);
}

absl::Status Communicator::Move(std::span<const ByteRange> ranges, Watch watch) {
  std::deque<ByteRange> left(ranges.begin(), ranges.end());
  while (!left.empty()) {
    const auto post_group = [&]() -> absl::Status {
      for (const ByteRange& range : TakeGroup(left)) ABSL_RETURN_IF_ERROR(Post(range));
      return absl::OkStatus();
    };
    auto limited = Within(device_.patience_seconds, "the peer's half of a transfer", watch);
    ABSL_RETURN_IF_ERROR(Run(post_group, limited));
  }
  return absl::OkStatus();
}

absl::Status Communicator::Initialise(const UniqueId& id, int ranks, Watch watch) {
  constexpr std::string_view kAction = "make a communicator";
  ABSL_ASSIGN_OR_RETURN(stream_, device_.library.open_stream(device_.pool.gpu_index));
  Config config{.blocking = 0, .max_ctas = kMaxThreadBlocks};
  ABSL_RETURN_IF_ERROR(
      ToStatus(device_.library.init_rank(&handle_, ranks, id, static_cast<int>(role_), &config), kAction));
  return Settle(kAction, watch);
}

absl::Status Communicator::Post(const ByteRange& range) {
  const Library& library = device_.library;
  std::byte* const pool = device_.pool.bytes.data();
  if (role_ == Role::kSource) {
    return ToStatus(library.send(pool + range.source_offset, range.bytes, kByteType,
                                 static_cast<int>(Role::kReader), handle_, stream_->handle()),
                    "send");
  }
  return ToStatus(library.receive(pool + range.destination_offset, range.bytes, kByteType,
                                  static_cast<int>(Role::kSource), handle_, stream_->handle()),
                  "receive");
}

absl::Status Communicator::Run(Calls calls, Watch watch) {
  constexpr std::string_view kAction = "start a transfer";
  ABSL_RETURN_IF_ERROR(ToStatus(device_.library.group_start(), kAction));
  const absl::Cleanup remove = [this, kernel = device_.kernels.Add()] { device_.kernels.Remove(kernel); };
  absl::Status status = calls();
  status.Update(ToStatus(device_.library.group_end(), kAction));
  if (status.ok()) status = Settle(kAction, watch);
  if (status.ok()) return AwaitKernel(watch);

  // NCCL's thread may yet launch the kernel, and only the end of the abort shows that it no longer can.
  StartAbort();
  aborted_.wait();
  stream_->Await().IgnoreError();
  return status;
}

absl::Status Communicator::AwaitKernel(Watch watch) {
  std::future<absl::Status> ended = std::async(std::launch::async, [this]() -> absl::Status {
    ABSL_RETURN_IF_ERROR(stream_->Bind());
    return stream_->Await();
  });
  absl::Status status;
  while (status.ok() && ended.wait_for(kKernelPoll) != std::future_status::ready) {
    status = watch();
    status.Update(ToStatus(State(), "finish a transfer"));
  }
  // The kernel sees the abort at once, though it may still write its ranges on the way out.
  if (!status.ok()) StartAbort();
  status.Update(ended.get());
  return status.ok() ? ToStatus(State(), "finish a transfer") : status;
}

absl::Status Communicator::Settle(std::string_view action, Watch watch) {
  while (true) {
    if (const Result state = State(); state != kInProgress) return ToStatus(state, action);
    ABSL_RETURN_IF_ERROR(watch());
    std::this_thread::sleep_for(kCallPoll);
  }
}

Result Communicator::State() const {
  Result state = kSuccess;
  const Result asked = device_.library.get_async_error(handle_, &state);
  return asked == kSuccess ? state : asked;
}

void Communicator::StartAbort() {
  // On a thread of its own, because it ends the kernel first and then waits half a second for NCCL's threads.
  aborted_ = std::async(std::launch::async, [this, handle = std::exchange(handle_, nullptr)] {
    stream_->Bind().IgnoreError();  // NCCL would open a context on GPU 0.
    device_.library.abort(handle);
  });
}

absl::Status Communicator::ToStatus(Result result, std::string_view action) const {
  if (result == kSuccess || result == kInProgress) return absl::OkStatus();
  const std::string warning = device_.library.get_last_error(nullptr);
  const std::string message = absl::StrCat("NCCL cannot ", action, ": ",
                                           device_.library.get_error_string(result), " (", warning, ")");
  if (!absl::StrContains(warning, "Duplicate GPU")) return absl::UnavailableError(message);
  return absl::FailedPreconditionError(
      absl::StrCat(message, "; start workers that share a GPU with --colocated-workers"));
}

}  // namespace baton::nccl
