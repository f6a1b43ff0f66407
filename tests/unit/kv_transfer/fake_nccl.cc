#include "tests/unit/kv_transfer/fake_nccl.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "absl/log/check.h"

namespace baton::fake_nccl {
namespace {

using nccl::kInProgress;
using nccl::kSuccess;
using nccl::Result;

constexpr Result kRemoteError = 6;
constexpr int kRubbish = 0xbd;

struct Process {
  std::mutex driver;
  std::atomic<int> ids, communicators, running_sends, running_receives, posted_receives,
      aborts_beside_kernels;
  std::atomic<bool> holding_new_sends, holding_sends, failing_held_sends;
} process;

void Nap() { std::this_thread::sleep_for(std::chrono::microseconds(500)); }

class FakeStream final : public nccl::Stream {
 public:
  ~FakeStream() override { CHECK(!busy); }

  void* handle() const override { return const_cast<FakeStream*>(this); }
  absl::Status Bind() const override { return absl::OkStatus(); }

  absl::Status Await() const override {
    {
      const std::scoped_lock lock(process.driver);
    }
    while (busy) Nap();
    return absl::OkStatus();
  }

  std::atomic<bool> busy = false;
};

struct Operation {
  bool is_send;
  char* bytes;
  uint64_t count;
};

class Communicator {
 public:
  Communicator(int ranks, const nccl::UniqueId& id, int rank) : alone_(ranks == 1) {
    ++process.communicators;
    thread_ = std::jthread([=, this] {
      if (!alone_) Meet(id, rank);
      state = kSuccess;
    });
  }

  ~Communicator() {
    const bool idle = !in_group_;
    aborted_ = true;
    thread_.join();
    const std::scoped_lock lock(process.driver);
    if (idle && process.running_sends + process.running_receives > 0) ++process.aborts_beside_kernels;
    while (process.running_sends + process.running_receives > 0) Nap();
    close(socket_);
    --process.communicators;
  }

  void Launch(std::vector<Operation> operations, FakeStream* stream) {
    state = kInProgress;
    in_group_ = true;
    thread_ = std::jthread([this, operations = std::move(operations), stream] {
      std::atomic<int>& running = operations[0].is_send ? process.running_sends : process.running_receives;
      const bool held = operations[0].is_send && process.holding_new_sends;
      Nap();
      {
        const std::scoped_lock lock(process.driver);
        ++running;
        stream->busy = true;
      }
      state = kSuccess;
      while (held && process.holding_sends && !aborted_) {
        if (process.failing_held_sends) state = kRemoteError;
        Nap();
      }
      for (const Operation& operation : operations) Run(operation);
      --running;
      in_group_ = false;
      stream->busy = false;
    });
  }

  std::atomic<Result> state = kInProgress;

 private:
  // The id is the name of an abstract socket.
  void Meet(const nccl::UniqueId& id, int rank) {
    sockaddr_un name{.sun_family = AF_UNIX};
    std::memcpy(name.sun_path + 1, id.data(), sizeof(name.sun_path) - 1);
    const auto* address = reinterpret_cast<const sockaddr*>(&name);
    const int own = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (rank == 1) {
      socket_ = own;
      while (!aborted_ && connect(own, address, sizeof(name)) != 0) Nap();
      return;
    }
    PCHECK(bind(own, address, sizeof(name)) == 0 && listen(own, 1) == 0);
    while (!aborted_ && (socket_ = accept4(own, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)) < 0) Nap();
    close(own);
  }

  void Run(const Operation& operation) {
    if (alone_) return;
    std::vector<char> rubbish(aborted_ && operation.is_send ? operation.count : 0,
                              static_cast<char>(kRubbish));
    uint64_t count = operation.count;
    if (Move(operation.is_send, reinterpret_cast<char*>(&count), sizeof(count))) {
      CHECK_EQ(count, operation.count) << "a receive does not match its send";
      if (Move(operation.is_send, rubbish.empty() ? operation.bytes : rubbish.data(), count)) {
        // Time for the receiver to believe it.
        if (!rubbish.empty()) std::this_thread::sleep_for(std::chrono::milliseconds(50));
        return;
      }
    }
    if (operation.is_send) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    std::memset(operation.bytes, kRubbish, operation.count);
  }

  bool Move(bool is_send, char* bytes, uint64_t count) {
    while (count > 0) {
      if (aborted_ && !is_send) return false;
      const ssize_t moved =
          is_send ? send(socket_, bytes, count, MSG_NOSIGNAL) : recv(socket_, bytes, count, 0);
      if (moved > 0) {
        bytes += moved;
        count -= moved;
      } else if (aborted_) {
        return false;
      } else if (moved < 0 && errno == EAGAIN) {
        pollfd ready{.fd = socket_, .events = static_cast<short>(is_send ? POLLOUT : POLLIN)};
        poll(&ready, 1, /*timeout=*/1);
      } else {
        Nap();
      }
    }
    return true;
  }

  const bool alone_;
  int socket_ = -1;
  std::atomic<bool> in_group_ = false;
  std::atomic<bool> aborted_ = false;
  std::jthread thread_;
};

struct Group {
  bool open = false;
  Communicator* communicator = nullptr;
  FakeStream* stream = nullptr;
  std::vector<Operation> operations;
};
thread_local Group group;

Result GetUniqueId(nccl::UniqueId* id) {
  *id = {};
  std::snprintf(id->data(), id->size(), "baton-fake-nccl-%d-%d", getpid(), ++process.ids);
  return kSuccess;
}

Result InitRank(void** communicator, int ranks, nccl::UniqueId id, int rank, nccl::Config* config) {
  CHECK_EQ(config->blocking, 0);
  *communicator = new Communicator(ranks, id, rank);
  return kInProgress;
}

Result GetAsyncError(void* communicator, Result* state) {
  *state = static_cast<Communicator*>(communicator)->state;
  return kSuccess;
}

Result Abort(void* communicator) {
  delete static_cast<Communicator*>(communicator);
  return kSuccess;
}

Result GroupStart() {
  CHECK(!std::exchange(group.open, true));
  return kSuccess;
}

Result GroupEnd() {
  Group ended = std::exchange(group, {});
  ended.communicator->Launch(std::move(ended.operations), ended.stream);
  return kInProgress;
}

Result Post(const Operation& operation, void* communicator, void* stream) {
  group.communicator = static_cast<Communicator*>(communicator);
  group.stream = static_cast<FakeStream*>(stream);
  CHECK(group.open && group.communicator->state == kSuccess);
  group.operations.push_back(operation);
  return kSuccess;
}

Result Send(const void* bytes, size_t count, int /*type*/, int /*rank*/, void* communicator, void* stream) {
  return Post({true, static_cast<char*>(const_cast<void*>(bytes)), count}, communicator, stream);
}

Result Receive(void* bytes, size_t count, int /*type*/, int /*rank*/, void* communicator, void* stream) {
  if (count > 0) ++process.posted_receives;
  return Post({false, static_cast<char*>(bytes), count}, communicator, stream);
}

}  // namespace

const nccl::Library& Library() {
  static const nccl::Library library = {
      .get_unique_id = GetUniqueId,
      .init_rank = InitRank,
      .get_async_error = GetAsyncError,
      .abort = Abort,
      .group_start = GroupStart,
      .group_end = GroupEnd,
      .send = Send,
      .receive = Receive,
      .get_error_string = [](Result /*result*/) { return "remote error"; },
      .get_last_error = [](void* /*communicator*/) { return ""; },
      .open_stream = [](int /*gpu_index*/) -> absl::StatusOr<std::unique_ptr<nccl::Stream>> {
        return std::make_unique<FakeStream>();
      }};
  return library;
}

Counts Count() {
  return {process.communicators, process.running_sends, process.running_receives, process.posted_receives,
          process.aborts_beside_kernels};
}

HeldSends::HeldSends() { process.holding_new_sends = process.holding_sends = true; }
HeldSends::~HeldSends() {
  process.holding_new_sends = process.holding_sends = process.failing_held_sends = false;
}
void HeldSends::AdmitLaterSends() { process.holding_new_sends = false; }
void FailHeldSends() { process.failing_held_sends = true; }

}  // namespace baton::fake_nccl
