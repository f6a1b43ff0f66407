#include "services/bench_transfer/source.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/memory/memory.h"
#include "base/status.h"
#include "kv_transfer/transports.h"

namespace baton::bench {
namespace {

// The two talk in packets, over the source's standard input: each one's address, and then pulls' numbers.
void Send(int socket, std::string_view packet) { send(socket, packet.data(), packet.size(), MSG_NOSIGNAL); }

std::optional<std::string> Receive(int socket) {
  std::string packet(size_t{64} << 10, '\0');
  const ssize_t size = recv(socket, packet.data(), packet.size(), 0);
  if (size <= 0) return std::nullopt;
  packet.resize(size);
  return packet;
}

class Deaf final : public Transport::Listener {
  void OnPulled(PeerId /*peer*/, PullId /*pull*/, absl::StatusOr<std::string> /*path*/) override {}
  void OnServed(PeerId /*peer*/, PullId /*pull*/) override {}
};

}  // namespace

absl::StatusOr<std::unique_ptr<Transport>> CreateRowTransport(const Row& row, const Pool& pool,
                                                              Transport::Listener* listener) {
  return CreateTransport(row.transport, pool.memory(),
                         {.shares_gpu = true, .patience_seconds = 30, .use_gather_kernel = row.gather},
                         listener);
}

absl::StatusOr<std::unique_ptr<Source>> Source::Start(const Row& row, const Workload& workload) {
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets.data()) != 0) {
    return absl::ErrnoToStatus(errno, "cannot open a socket to the second process");
  }
  std::vector<std::string> words = {
      "baton-bench-transfer", absl::StrCat(kFlag, "=", row.name), absl::StrCat("--blocks=", workload.blocks),
      absl::StrCat("--block-bytes=", workload.block_bytes), absl::StrCat("--gpu=", workload.gpu_index)};
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, sockets[1], STDIN_FILENO);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, "/proc/self/exe", &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(sockets[1]);
  if (error == 0) return absl::WrapUnique(new Source(pid, sockets[0]));
  close(sockets[0]);
  return absl::ErrnoToStatus(error, "cannot start the second process");
}

Source::~Source() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  close(socket_);
}

absl::StatusOr<std::string> Source::Connect(std::string_view reader_address) const {
  Send(socket_, reader_address);
  if (std::optional<std::string> address = Receive(socket_)) return *address;
  return absl::AbortedError("the second process has ended; see its message above");
}

void Source::Announce(PullId pull) const { Send(socket_, absl::StrCat(static_cast<uint64_t>(pull))); }

absl::Status Source::Run(const Row& row, const Workload& workload) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Pool> pool, Pool::Allocate(workload, row.on_gpu));
  ABSL_RETURN_IF_ERROR(pool->Fill());
  Deaf listener;
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Transport> transport,
                        CreateRowTransport(row, *pool, &listener));
  const std::optional<std::string> reader = Receive(STDIN_FILENO);
  if (!reader) return InvalidArgument(kFlag, " is for the benchmark's own use");
  transport->Connect(kPeer, *reader);
  Send(STDIN_FILENO, transport->Address());

  const std::vector<ByteRange> ranges = ShuffledBlocks(workload);
  while (const std::optional<std::string> pull = Receive(STDIN_FILENO)) {
    transport->Serve(kPeer, PullId{std::stoull(*pull)}, ranges);
  }
  return absl::OkStatus();
}

}  // namespace baton::bench
