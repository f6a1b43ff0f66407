#include "tests/unit/kv_transfer/node.h"

#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <utility>

#include "absl/log/check.h"
#include "kv_transfer/nccl_transport.h"
#include "kv_transfer/ucx_transport.h"
#include "tests/unit/kv_transfer/fake_nccl.h"

#ifdef BATON_TEST_CUDA
#include <cuda_runtime_api.h>
#endif

namespace baton {
namespace {

constexpr std::chrono::seconds kPatience(60);

#ifdef BATON_TEST_CUDA
std::byte* AllocateOnGpu() {
  void* memory = nullptr;
  CHECK_EQ(cudaMalloc(&memory, kPoolBytes), cudaSuccess);
  return static_cast<std::byte*>(memory);
}

void FreeOnGpu(std::byte* memory) { CHECK_EQ(cudaFree(memory), cudaSuccess); }

void CopyPool(void* to, const void* from) {
  CHECK_EQ(cudaMemcpy(to, from, kPoolBytes, cudaMemcpyDefault), cudaSuccess);
  CHECK_EQ(cudaStreamSynchronize(nullptr), cudaSuccess);
}
#else
std::byte* AllocateOnGpu() { std::abort(); }
void FreeOnGpu(std::byte* /*memory*/) { std::abort(); }
void CopyPool(void* /*to*/, const void* /*from*/) { std::abort(); }
#endif

enum class Verb : uint8_t {
  kConnect,
  kDisconnect,
  kPull,
  kServe,
  kAwaitPulled,
  kAwaitServed,
  kForbidTracing,
  kReply
};

struct Header {
  Verb verb = Verb::kReply;
  PeerId peer{};
  PullId pull{};
};

struct Message {
  Header header;
  std::string payload;
};

// Sending to a dead child does nothing.
void Send(int socket, const Header& header, std::string_view payload = "") {
  std::string packet(reinterpret_cast<const char*>(&header), sizeof(header));
  packet += payload;
  send(socket, packet.data(), packet.size(), MSG_NOSIGNAL);
}

std::optional<Message> Receive(int socket) {
  std::string packet(size_t{64} << 10, '\0');
  const ssize_t size = recv(socket, packet.data(), packet.size(), 0);
  if (size <= 0) return std::nullopt;
  Message message{.payload = packet.substr(sizeof(Header), size - sizeof(Header))};
  std::memcpy(&message.header, packet.data(), sizeof(Header));
  return message;
}

std::string AwaitReply(int socket) {
  const std::optional<Message> reply = Receive(socket);
  CHECK(reply.has_value()) << "the child process has died";
  return reply->payload;
}

std::string_view Pack(std::span<const ByteRange> ranges) {
  return {reinterpret_cast<const char*>(ranges.data()), ranges.size_bytes()};
}

std::vector<ByteRange> Unpack(std::string_view payload) {
  std::vector<ByteRange> ranges(payload.size() / sizeof(ByteRange));
  payload.copy(reinterpret_cast<char*>(ranges.data()), payload.size());
  return ranges;
}

void Obey(const Message& message, LocalNode& node) {
  const auto [verb, peer, pull] = message.header;
  switch (verb) {
    case Verb::kConnect:
      return node.transport->Connect(peer, message.payload);
    case Verb::kDisconnect:
      return node.transport->Disconnect(peer);
    case Verb::kPull:
      return node.transport->Pull(peer, pull, Unpack(message.payload));
    case Verb::kServe:
      return node.transport->Serve(peer, pull, Unpack(message.payload));
    case Verb::kAwaitPulled:
      return Send(STDIN_FILENO, {}, node.recorder.AwaitPulled(pull).ok() ? "ok" : "failed");
    case Verb::kAwaitServed:
      node.recorder.AwaitServed(pull);
      return Send(STDIN_FILENO, {});
    case Verb::kForbidTracing:
      PCHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
      return Send(STDIN_FILENO, {});
    case Verb::kReply:
      return;
  }
}

absl::StatusOr<std::unique_ptr<Transport>> CreateOverFakeNccl(PoolMemory pool,
                                                              const TransportOptions& options,
                                                              Transport::Listener* listener) {
  return CreateNcclTransportOver(fake_nccl::Library(), pool, options, listener);
}

}  // namespace

const std::vector<TransportSetup>& AllSetups() {
  static const std::vector<TransportSetup> setups = {
      {"UcxHost", CreateUcxTransport, false, {}, "cma"},
      {"UcxHostTcp", CreateUcxTransport, false, {{"UCX_TLS", "tcp"}}, "tcp"},
      {"NcclFake", CreateOverFakeNccl, false, {}, "nccl"},
#ifdef BATON_TEST_CUDA
      {"Nccl", CreateNcclTransport, true, {}, "nccl"},
      {"UcxGpuGather", CreateUcxTransport, true, {}, "cuda_ipc"},
      {"UcxGpu", CreateUcxTransport, true, {}, "cuda_ipc", {.use_gather_kernel = false}},
      {"UcxGpuTcp", CreateUcxTransport, true, {{"UCX_TLS", "tcp,cuda_copy"}}, "tcp"},
#endif
  };
  return setups;
}

const TransportSetup& SetupNamed(std::string_view name) {
  const auto setup = std::ranges::find(AllSetups(), name, &TransportSetup::name);
  CHECK(setup != AllSetups().end()) << name;
  return *setup;
}

bool HasGpu() {
  int gpus = 0;
#ifdef BATON_TEST_CUDA
  if (cudaGetDeviceCount(&gpus) != cudaSuccess) return false;
#endif
  return gpus > 0;
}

Bytes RandomBytes(uint64_t seed) {
  Bytes bytes(kPoolBytes);
  uint8_t* const data = bytes.data();
  uint64_t state = seed;
  for (uint64_t offset = 0; offset < kPoolBytes; offset += sizeof(state)) {
    state = state * 0xd1342543de82ef95 + 1;
    const uint64_t word = state ^ (state >> 32);
    std::memcpy(data + offset, &word, sizeof(word));
  }
  return bytes;
}

TestPool::TestPool(bool on_gpu, uint64_t seed) : host_(on_gpu ? 0 : kPoolBytes) {
  std::byte* const data = on_gpu ? AllocateOnGpu() : reinterpret_cast<std::byte*>(host_.data());
  memory_ = {.bytes = {data, kPoolBytes}, .on_gpu = on_gpu};
  Write(RandomBytes(seed));
}

TestPool::~TestPool() {
  if (memory_.on_gpu) FreeOnGpu(memory_.bytes.data());
}

Bytes TestPool::Read() const {
  if (!memory_.on_gpu) return host_;
  Bytes bytes(kPoolBytes);
  CopyPool(bytes.data(), memory_.bytes.data());
  return bytes;
}

void TestPool::Write(const Bytes& bytes) {
  if (memory_.on_gpu) {
    CopyPool(memory_.bytes.data(), bytes.data());
  } else {
    std::memcpy(host_.data(), bytes.data(), kPoolBytes);
  }
}

void Recorder::OnPulled(PeerId /*peer*/, PullId pull, absl::StatusOr<std::string> path) {
  const std::scoped_lock lock(mutex_);
  CHECK(pulled_.emplace(pull, std::move(path)).second) << "a pull was reported twice";
  changed_.notify_all();
}

void Recorder::OnServed(PeerId peer, PullId pull) {
  const std::scoped_lock lock(mutex_);
  CHECK(served_.emplace(pull, peer).second) << "a serve was reported twice";
  changed_.notify_all();
}

absl::StatusOr<std::string> Recorder::AwaitPulled(PullId pull) {
  std::unique_lock lock(mutex_);
  CHECK(changed_.wait_for(lock, kPatience, [&] { return pulled_.contains(pull); })) << "a pull never ended";
  return pulled_.at(pull);
}

void Recorder::AwaitServed(PullId pull) {
  std::unique_lock lock(mutex_);
  CHECK(changed_.wait_for(lock, kPatience, [&] { return served_.contains(pull); })) << "a serve never ended";
}

size_t Recorder::pulls_ended() {
  const std::scoped_lock lock(mutex_);
  return pulled_.size();
}

size_t Recorder::serves_ended() {
  const std::scoped_lock lock(mutex_);
  return served_.size();
}

LocalNode::LocalNode(const TransportSetup& setup, uint64_t seed) : pool(setup.on_gpu, seed) {
  absl::StatusOr<std::unique_ptr<Transport>> created = setup.create(pool.memory(), setup.options, &recorder);
  CHECK_OK(created.status());
  transport = *std::move(created);
}

RemoteNode::RemoteNode(const TransportSetup& setup, uint64_t seed) {
  std::array<int, 2> sockets{};
  PCHECK(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets.data()) == 0);
  socket_ = sockets[0];
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, sockets[1], STDIN_FILENO);
  // UCX's sockets are not close-on-exec, and a child's copy would keep a closed connection open.
  for (int descriptor = STDERR_FILENO + 1; descriptor < 256; ++descriptor) {
    posix_spawn_file_actions_addclose(&actions, descriptor);
  }
  std::array<std::string, 4> words = {"/proc/self/exe", std::string(kChildFlag), setup.name,
                                      std::to_string(seed)};
  const std::array<char*, 5> arguments = {words[0].data(), words[1].data(), words[2].data(), words[3].data()};
  CHECK_EQ(posix_spawn(&pid_, arguments[0], &actions, nullptr, arguments.data(), environ), 0);
  posix_spawn_file_actions_destroy(&actions);
  close(sockets[1]);
  address_ = AwaitReply(socket_);
}

RemoteNode::~RemoteNode() {
  if (pid_ > 0) Kill();
  close(socket_);
}

void RemoteNode::Connect(PeerId peer, std::string_view address) const {
  Send(socket_, {Verb::kConnect, peer}, address);
}

void RemoteNode::Disconnect(PeerId peer) const { Send(socket_, {Verb::kDisconnect, peer}); }

void RemoteNode::Pull(PeerId peer, PullId pull, std::span<const ByteRange> ranges) const {
  Send(socket_, {Verb::kPull, peer, pull}, Pack(ranges));
}

void RemoteNode::Serve(PeerId peer, PullId pull, std::span<const ByteRange> ranges) const {
  Send(socket_, {Verb::kServe, peer, pull}, Pack(ranges));
}

bool RemoteNode::AwaitPulled(PullId pull) const {
  Send(socket_, {.verb = Verb::kAwaitPulled, .pull = pull});
  return AwaitReply(socket_) == "ok";
}

void RemoteNode::AwaitServed(PullId pull) const {
  Send(socket_, {.verb = Verb::kAwaitServed, .pull = pull});
  AwaitReply(socket_);
}

void RemoteNode::ForbidTracing() const {
  Send(socket_, {Verb::kForbidTracing});
  AwaitReply(socket_);
}

void RemoteNode::Freeze() const {
  PCHECK(kill(pid_, SIGSTOP) == 0);
  PCHECK(waitpid(pid_, nullptr, WUNTRACED) == pid_);
}

void RemoteNode::Thaw() const { PCHECK(kill(pid_, SIGCONT) == 0); }

void RemoteNode::Kill() {
  CHECK_GT(pid_, 0);
  PCHECK(kill(pid_, SIGKILL) == 0);
  int status = 0;
  PCHECK(waitpid(std::exchange(pid_, -1), &status, 0) > 0);
  EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
      << "the child had died by itself: " << status;
}

int RunRemoteNode(std::span<char*> arguments) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  LocalNode node(SetupNamed(arguments[0]), std::stoull(arguments[1]));
  Send(STDIN_FILENO, {}, node.transport->Address());
  while (const std::optional<Message> message = Receive(STDIN_FILENO)) Obey(*message, node);
  return 0;
}

}  // namespace baton
